//! Downloads debug files by build-id. The network is used only if servers are configured.

use std::fs::File;
use std::io::{self, Read};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::{Candidate, open_regular};
use crate::digest::Digest;
use crate::store::{Kind, Store};

const MISS_LIFETIME: Duration = Duration::from_mins(10);
/// A server that sent the wrong file may have been put right by then.
const DOWNLOAD_LIFETIME: Duration = Duration::from_hours(24);
/// A server that failed is left alone for this long, so that it delays one binary and not each.
const REST: Duration = Duration::from_mins(5);

pub(crate) struct Debuginfod {
    servers: Vec<Server>,
    largest_file: u64,
    longest_time: Duration,
    agent: OnceLock<ureq::Agent>,
}

struct Server {
    url: String,
    failure: Mutex<Option<(Instant, String)>>,
}

impl Debuginfod {
    pub(crate) fn new(urls: Vec<String>) -> Self {
        // The variables and their units are those of the elfutils client.
        let limit = |variable| {
            std::env::var(variable).ok()?.trim().parse::<u64>().ok().filter(|&limit| limit > 0)
        };
        Self {
            servers: urls
                .into_iter()
                .map(|url| Server { url, failure: Mutex::default() })
                .collect(),
            largest_file: limit("DEBUGINFOD_MAXSIZE").unwrap_or(1 << 30),
            longest_time: Duration::from_secs(limit("DEBUGINFOD_MAXTIME").unwrap_or(90)),
            agent: OnceLock::new(),
        }
    }

    pub(super) fn is_configured(&self) -> bool {
        !self.servers.is_empty()
    }

    /// The servers' failures, up to the first server that has the file.
    pub(super) fn find(&self, build_id: &str, store: &Store) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for server in &self.servers {
            let url = format!("{}/buildid/{build_id}/debuginfo", server.url.trim_end_matches('/'));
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
        let Some(mut body) = self.request(server, url)? else {
            remember_miss("");
            return Ok(None);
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

    fn request(&self, server: &Server, url: &str) -> Result<Option<ureq::Body>, String> {
        let failure = || server.failure.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, reason)) = failure().as_ref().filter(|(time, _)| time.elapsed() < REST) {
            return Err(reason.clone());
        }
        match self.agent.get_or_init(|| agent(self.longest_time)).get(url).call() {
            Ok(response) => Ok(Some(response.into_body())),
            Err(ureq::Error::StatusCode(404)) => Ok(None),
            Err(error) => {
                let reason = format!("the server failed: {error}");
                *failure() = Some((Instant::now(), reason.clone()));
                Err(reason)
            }
        }
    }
}

fn agent(longest_time: Duration) -> ureq::Agent {
    let config = ureq::Agent::config_builder()
        .user_agent(concat!("profd/", env!("CARGO_PKG_VERSION")))
        .max_idle_connections(0)
        .timeout_connect(Some(Duration::from_secs(5)))
        .timeout_global(Some(longest_time));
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
