//! `profctl web`.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, anyhow, bail};
use profd_profile::{Direction, Frames, Key, Matcher, Naming, Operator, Profile};
use profd_query::{Files, Query, Scan, Store, time, time_of};
use profd_rpc::{
    client::blocking,
    problems::Problems,
    server::{Address, Listener, Protection, Protocol},
    tls::TlsFiles,
};
use profd_web::{About, SavedFiles};

use crate::{
    console::{self, UsageError},
    daemon::{Connection, Reach},
    input::InputOptions,
    interrupts::Interrupts,
    selection::Selection,
    view::ViewOptions,
};

/// Serve a web page with a timeline, flame graphs and comparisons
///
/// It shows a daemon's history, that of many hosts, or files. The first line of stdout is its URL,
/// whose token admits whoever has it. If no daemon is running, profctl samples by itself, which needs root.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo profctl web
  profctl web profile.pb.gz
  profctl web --targets-file hosts.txt --comm nginx
  profctl web --listen 127.0.0.1:8080     Then, from a laptop: ssh -L 8080:127.0.0.1:8080 HOST")]
pub(crate) struct Web {
    /// Saved profiles, which are added up
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where the page is served; port 0 is any free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
    listen: std::net::SocketAddr,
    /// Serve it over TLS, with this certificate
    #[arg(long, value_name = "FILE", requires = "listen_tls_key")]
    listen_tls_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "listen_tls_cert")]
    listen_tls_key: Option<PathBuf>,
    /// Let in only browsers with a certificate from one of these CAs
    #[arg(long, value_name = "FILE", requires = "listen_tls_cert")]
    listen_tls_client_ca: Option<PathBuf>,
    /// Serve on an address other than loopback without mutual TLS
    #[arg(long)]
    insecure: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    view: ViewOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    connection: Connection,
}

/// Files that are read on other threads, so that one slow answer holds up no other.
struct Opened(Files);

impl Store for Opened {
    fn scan<T: Send + 'static>(
        &self,
        query: Query,
        read: Arc<impl Fn(&mut dyn Scan, &Query) -> profd_query::Result<T> + Send + Sync + 'static>,
    ) -> impl Future<Output = profd_query::Result<T>> + Send {
        let files = self.0.clone();
        blocking(move || files.read(&query, &*read))
    }
}

impl Web {
    /// `connection_flags` are repeated in the commands that the page shows.
    pub(crate) async fn run(self, connection_flags: String) -> Result<()> {
        let (address, state) = (Address::Tcp(self.listen), self.state()?);
        if self.view.limit.is_some() {
            console::note("note: --limit applies to printed tables, and not to the page");
        }
        let tls = TlsFiles {
            certificate: self.listen_tls_cert.clone(),
            key: self.listen_tls_key.clone(),
            authorities: self.listen_tls_client_ca.clone(),
        };
        // The token stands in for the check of the user, since under sudo the browser is another's.
        let may_be_open = self.insecure || self.listen.ip().to_canonical().is_loopback();
        if !may_be_open && tls.authorities.is_none() {
            bail!(UsageError(format!(
                "{address} is not a loopback address; use an SSH tunnel, or give --listen-tls-cert, --listen-tls-key and --listen-tls-client-ca, or else --insecure"
            )));
        }
        let protection = Protection::new(&tls, may_be_open, [&address])?;
        let listener = Listener::bind(&address, Protocol::Http)
            .await
            .map_err(|it| anyhow!(it.to_string().replace("--http-listen", "--listen")))?;
        let routes = if self.files.is_empty() {
            let daemon = self.connection.connect_or_embed(&self.input.cache_dir, None).await?;
            let name = daemon.origin(&<_>::default(), &<_>::default()).await.host;
            let about = About { name, arguments: connection_flags, files: None };
            match daemon.reach {
                Reach::One(client) => profd_web::routes(client, about),
                Reach::Many(hosts) => profd_web::routes(hosts, about),
            }
        } else {
            let (files, about) = self.open()?;
            profd_web::routes(Opened(Files(files.into())), about)
        };

        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| anyhow!("cannot make a token: {error}"))?;
        let (token, mut interrupts) = (hex::encode(secret), Interrupts::catch()?);
        let scheme = if tls.certificate.is_some() { "https" } else { "http" };
        console::print(format!("{scheme}://{}/?token={token}{state}\n", listener.address()?))?;
        console::note("Serving the page until Ctrl-C...");
        let routes = profd_web::with_token(routes, &token).into();
        tokio::select! {
            served = listener.serve(routes, protection, Problems::default(), std::future::pending()) => served,
            _ = interrupts.next() => Ok(()),
        }
    }

    fn open(&self) -> Result<(Vec<Profile>, About)> {
        let files = self.input.read_all(&self.files, self.selection.profile_type())?;
        let files =
            files.into_iter().map(|it| self.input.symbolize(it)).collect::<Result<Vec<_>>>()?;
        let paths: Vec<_> = self.files.iter().map(|it| it.to_string_lossy()).collect();
        let held = SavedFiles {
            time: time::hull(files.iter().filter_map(time_of)),
            profile_type: files[0].measure().profile_type(),
        };
        let arguments = format!(" {}", shlex::try_join(paths.iter().map(|it| &**it))?);
        Ok((files, About { name: paths.join(", "), arguments, files: Some(held) }))
    }

    /// The options, as the end of the page's URL.
    fn state(&self) -> Result<String> {
        let (view, mut state) =
            (self.view.shown(), form_urlencoded::Serializer::new(String::new()));
        state.extend_pairs(self.selection.profile_type().map(|it| ("type", it.name())));
        state.extend_pairs(
            self.selection
                .criteria()?
                .selector
                .matchers()
                .iter()
                .map(|it| ("where", condition(it))),
        );
        for (name, patterns) in [
            ("focus", &view.stacks.focus),
            ("ignore", &view.stacks.ignore),
            ("exclude", &view.exclude),
        ] {
            state.extend_pairs(patterns.iter().map(|it| (name, it.to_string())));
        }
        let (has_lines, is_table) = (
            view.naming == Naming::Lines || self.view.sort.contains(&Key::Line),
            self.view.children || !self.view.sort.is_empty(),
        );
        let flags = [
            ("all_frames", view.frames == Frames::All),
            ("lines", has_lines),
            ("hide_kernel", view.hide_kernel),
        ];
        state.extend_pairs(flags.into_iter().filter(|it| it.1).map(|it| (it.0, "1")));
        state.extend_pairs(
            is_table
                .then_some(("view", "table"))
                .into_iter()
                .chain(self.view.children.then_some(("sort", "total"))),
        );
        state.extend_pairs(self.view.labels().next().map(|label| ("by", label)));
        if let Some((function, direction)) = self.view.calls() {
            state.append_pair("function", function).append_pair(
                "graph",
                if direction == Direction::Callers { "callers" } else { "callees" },
            );
        }
        Ok(Some(state.finish())
            .filter(|it| !it.is_empty())
            .map(|it| format!("#{it}"))
            .unwrap_or_default())
    }
}

/// As `--where` takes it, which has no lists of values.
fn condition(matcher: &Matcher) -> String {
    match matcher.values() {
        values @ [_, _, ..] if matcher.operator() == Operator::Equal => {
            format!(
                "{}=~{}",
                matcher.label(),
                values.iter().map(|it| regex::escape(it)).collect::<Vec<_>>().join("|")
            )
        }
        _ => matcher.to_string(),
    }
}
