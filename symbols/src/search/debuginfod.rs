//! Downloads debug files, binaries and sources by build-id. The network is used only if servers are configured.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Candidate, open_regular};
use crate::digest::Digest;
use crate::store::{Kind, Store};

const MISS_LIFETIME: Duration = Duration::from_mins(10);
/// A server that sent the wrong file may have been put right by then.
const DOWNLOAD_LIFETIME: Duration = Duration::from_hours(24);
/// A server that did not answer is left alone for this long, so that it delays one binary and not each.
const REST: Duration = Duration::from_mins(5);

pub(crate) struct Debuginfod {
    servers: Vec<Server>,
    largest_file: u64,
    longest_time: Option<Duration>,
    agent: OnceLock<ureq::Agent>,
}

struct Server {
    url: String,
    failure: Mutex<Option<(Instant, String)>>,
}

impl Debuginfod {
    /// `DEBUGINFOD_URLS` also holds policies for signatures, such as `ima:enforcing` on Fedora.
    pub(crate) fn urls_from_environment() -> Vec<String> {
        let words = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        words
            .split_whitespace()
            .filter(|word| !word.starts_with("ima:"))
            .map(String::from)
            .collect()
    }

    pub(crate) fn new(urls: &[String]) -> Self {
        // The variables and their units are those of the elfutils client, where 0 is no limit.
        let limit = |variable, default| {
            let given = env::var(variable).ok().and_then(|text| text.trim().parse::<u64>().ok());
            Some(given.unwrap_or(default)).filter(|&limit| limit > 0)
        };
        let server = |url: &String| Server { url: url.clone(), failure: Mutex::default() };
        Self {
            servers: urls.iter().map(server).collect(),
            largest_file: limit("DEBUGINFOD_MAXSIZE", 1 << 30).unwrap_or(u64::MAX),
            longest_time: limit("DEBUGINFOD_MAXTIME", 90).map(Duration::from_secs),
            agent: OnceLock::new(),
        }
    }

    pub(super) fn is_configured(&self) -> bool {
        !self.servers.is_empty()
    }

    /// The servers' failures, up to the first server that has the file. `kind` is the end of its URL.
    pub(crate) fn find(&self, build_id: &str, kind: &str, store: &Store) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for server in &self.servers {
            let url = format!("{}/buildid/{build_id}/{kind}", server.url.trim_end_matches('/'));
            let Some(file) = self.ask(server, &url, store).transpose() else { continue };
            let is_found = file.is_ok();
            candidates.push(Candidate { path: without_password(&url), file });
            if is_found {
                break;
            }
        }
        candidates
    }

    fn ask(&self, server: &Server, url: &str, store: &Store) -> Result<Option<File>, String> {
        if let Some(path) = url.strip_prefix("file://") {
            return match open_regular(None, path.as_ref()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                opened => opened.map(Some).map_err(|error| error.to_string()),
            };
        }
        let name = Digest::of(&url);
        let recent = |kind, lifetime| {
            let file = open_regular(None, &store.path(kind, name)).ok()?;
            (file.metadata().ok()?.modified().ok()?.elapsed().ok()? < lifetime).then_some(file)
        };
        if let Some(file) = recent(Kind::Download, DOWNLOAD_LIFETIME) {
            return Ok(Some(file));
        }
        if let Some(miss) = recent(Kind::Miss, MISS_LIFETIME) {
            let reason = io::read_to_string(miss.take(1024)).unwrap_or_default();
            return if reason.is_empty() { Ok(None) } else { Err(reason) };
        }
        let remember_miss = |reason: &str| {
            let _ = store.write_atomically(Kind::Miss, name, |mut file| {
                io::Write::write_all(&mut file, reason.as_bytes())
            });
        };
        let mut body = match self.request(server, url)? {
            Ok(body) => body,
            Err(404) => {
                remember_miss("");
                return Ok(None);
            }
            // debuginfod answers 503 for any trouble with one file, and may well have the others.
            Err(status) => {
                let reason = format!("the server failed: http status: {status}");
                remember_miss(&reason);
                return Err(reason);
            }
        };
        let download = store.write_atomically(Kind::Download, name, |mut file| {
            if body.content_length().is_some_and(|length| length > self.largest_file)
                || io::copy(
                    &mut body.as_reader().take(self.largest_file.saturating_add(1)),
                    &mut file,
                )? > self.largest_file
            {
                return Err(io::Error::other(format!(
                    "it is larger than DEBUGINFOD_MAXSIZE, {} bytes",
                    self.largest_file
                )));
            }
            Ok(())
        });
        download
            .map(Some)
            .map_err(|error| format!("cannot download it: {error}"))
            .inspect_err(|reason| remember_miss(reason))
    }

    /// The file or an HTTP status, unless the server did not answer.
    fn request(&self, server: &Server, url: &str) -> Result<Result<ureq::Body, u16>, String> {
        let failure = || server.failure.lock();
        if let Some((_, reason)) = failure().as_ref().filter(|(time, _)| time.elapsed() < REST) {
            return Err(reason.clone());
        }
        let mut request = self.agent.get_or_init(|| agent(self.longest_time)).get(url);
        for (name, value) in extra_headers()?.lines().filter_map(|line| line.split_once(':')) {
            if !name.trim().starts_with('#') {
                request = request.header(name.trim(), value.trim());
            }
        }
        match request.call() {
            Ok(response) => Ok(Ok(response.into_body())),
            Err(ureq::Error::StatusCode(status)) => Ok(Err(status)),
            Err(error) => {
                let reason = format!("the server failed: {error}");
                *failure() = Some((Instant::now(), reason.clone()));
                Err(reason)
            }
        }
    }
}

/// Lines of `NAME: VALUE`. It is read each time, since it may hold a token that is renewed.
fn extra_headers() -> Result<String, String> {
    let Some(path) = env::var_os("DEBUGINFOD_HEADERS_FILE").filter(|it| !it.is_empty()) else {
        return Ok(String::new());
    };
    fs::read_to_string(path)
        .map_err(|error| format!("cannot read DEBUGINFOD_HEADERS_FILE: {error}"))
}

fn agent(longest_time: Option<Duration>) -> ureq::Agent {
    let config = ureq::Agent::config_builder()
        .user_agent(concat!("profd/", env!("CARGO_PKG_VERSION")))
        .max_idle_connections(0)
        .timeout_connect(Some(Duration::from_secs(5)))
        .timeout_global(longest_time);
    #[cfg(target_os = "linux")]
    #[allow(deprecated, reason = "the other provider takes minutes to compile")]
    let config = {
        use ureq::tls::{Certificate, RootCerts, TlsConfig};
        let roots = rustls_native_certs::load_native_certs().certs;
        let roots: Vec<_> =
            roots.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&roots))
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        config.tls_config(tls.build())
    };
    config.build().new_agent()
}

fn without_password(url: &str) -> String {
    match (url.split_once("://"), url.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, rest))) => format!("{scheme}://{rest}"),
        _ => url.into(),
    }
}
