//! ClickHouse: its tables, and the way to them.

mod expiry;
mod rollups;
pub(crate) mod rows;
mod schema;
pub(crate) mod sql;

use std::{num::NonZero, sync::Arc, time::Duration};

use anyhow::Context;
use clickhouse::{Client, RowOwned, RowRead, RowWrite};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use profd_query::ErrorKind;
use profd_rpc::client::root_cause;
use tokio::time::timeout;
use tonic::transport::Uri;

pub(crate) use self::{
    rollups::{LENGTHS, Plan, SliceTotals},
    rows::id_of,
    schema::Table,
};
use crate::time::{self, DAY, Seconds};

const TIMEOUT: Duration = Duration::from_mins(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// ClickHouse closes idle connections after 3 s.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SQL_BYTES: usize = 16 << 20;
/// A larger answer waits for its end in a file.
const BUFFER_BYTES: usize = 32 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Each is given to the servers that know it. Others would refuse the request.
const NEWER_SETTINGS: [(&str, &str); 3] = [
    // A row in `windows` must never land before its samples, whatever the user's profile says.
    ("async_insert", "0"),
    // By default, a day of over 50 GB cannot be dropped.
    ("max_partition_size_to_drop", "0"),
    // Where one address leads to several replicas, a query must see the inserts before it.
    ("select_sequential_consistency", "1"),
];

#[derive(Clone, clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// ClickHouse's HTTP address; with --cluster, that of each shard, of which the first is asked
    #[arg(long, env = "PROFD_FLEET_CLICKHOUSE", value_name = "URL", value_delimiter = ',')]
    #[arg(default_value = "http://127.0.0.1:8123", value_parser = parse_url)]
    clickhouse: Vec<String>,
    /// Spread the data over this cluster of ClickHouse's configuration
    #[arg(long, env = "PROFD_FLEET_CLUSTER", value_name = "NAME", value_parser = sql::parse_name)]
    cluster: Option<String>,
    /// The database, which is created if need be
    #[arg(long, env = "PROFD_FLEET_DATABASE", value_name = "NAME", value_parser = sql::parse_name)]
    #[arg(default_value = "profd")]
    database: String,
    /// The user in ClickHouse
    #[arg(long, env = "PROFD_FLEET_CLICKHOUSE_USER", value_name = "NAME")]
    clickhouse_user: Option<String>,
    /// Its password; other users can read a flag, so prefer the variable
    #[arg(
        long,
        env = "PROFD_FLEET_CLICKHOUSE_PASSWORD",
        value_name = "TEXT",
        hide_env_values = true
    )]
    clickhouse_password: Option<String>,
    /// How many whole days are kept before today, in UTC
    #[arg(long, env = "PROFD_FLEET_HISTORY_DAYS", value_name = "DAYS", default_value = "14")]
    history_days: NonZero<u16>,
}

fn parse_url(text: &str) -> Result<String, &'static str> {
    let is_valid = |uri: Uri| {
        matches!(uri.scheme_str(), Some("http" | "https")) && !uri.to_string().contains(['@', '?'])
    };
    let url = text.trim().parse().is_ok_and(is_valid).then(|| text.trim().to_owned());
    url.ok_or("expected http://HOST:PORT or https://HOST:PORT, without a user or parameters")
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("ClickHouse cannot be reached: {0}")]
    Unreachable(String),
    /// Its messages can quote a whole query.
    #[error("ClickHouse failed: {0:.600}")]
    Failed(String),
    #[error("the answer is too large; {0}")]
    TooLarge(&'static str),
    #[error(transparent)]
    Query(#[from] profd_query::Error),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl From<clickhouse::error::Error> for Error {
    fn from(error: clickhouse::error::Error) -> Self {
        match error {
            clickhouse::error::Error::Network(_) => {
                Self::Unreachable(root_cause(&error).to_string())
            }
            clickhouse::error::Error::BadResponse(text) => Self::Failed(text.trim().to_owned()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<Error> for profd_query::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Query(error) => error,
            Error::TooLarge(_) => ErrorKind::Exhausted.because(error.to_string()),
            _ => ErrorKind::Unavailable.because(error.to_string()),
        }
    }
}

/// One server.
#[derive(Clone)]
pub(crate) struct Server {
    url: String,
    client: Client,
}

async fn with_timeout<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::Unreachable(format!("no answer within {TIMEOUT:?}"));
    timeout(TIMEOUT, call).await.map_err(late)?
}

impl Server {
    fn new(url: &str, options: &Options) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.enforce_http(false);
        let mut pool = legacy::Client::builder(TokioExecutor::new());
        pool.pool_idle_timeout(IDLE_TIMEOUT);
        let mut client = if url.to_lowercase().starts_with("https") {
            let tls = hyper_rustls::HttpsConnectorBuilder::new()
                .with_provider_and_native_roots(profd_rpc::tls::provider());
            let tls = tls.context("cannot read the system's CA certificates")?;
            Client::with_http_client(
                pool.build(tls.https_only().enable_http1().wrap_connector(tcp)),
            )
        } else {
            Client::with_http_client(pool.build(tcp))
        };
        if let Some(user) = &options.clickhouse_user {
            client = client.with_user(user);
        }
        if let Some(password) = &options.clickhouse_password {
            client = client.with_password(password);
        }
        let client = client
            .with_url(url)
            .with_validation(false)
            // A shard that is down must fail a query, and an insert must be there once it returns.
            .with_setting("skip_unavailable_shards", "0")
            .with_setting("insert_distributed_sync", "1")
            // Otherwise an error in the middle of an answer comes with the status 200.
            .with_setting("wait_end_of_query", "1")
            .with_setting("buffer_size", BUFFER_BYTES.to_string())
            .with_setting("max_execution_time", TIMEOUT.as_secs().to_string())
            .with_setting("max_query_size", MAX_SQL_BYTES.to_string());
        Ok(Self { url: url.to_owned(), client })
    }

    /// Waits until it can be reached, and gives it the settings that it knows.
    async fn connect(url: &str, options: &Options) -> anyhow::Result<Self> {
        let mut server = Self::new(url, options)?;
        let names = NEWER_SETTINGS.map(|(name, _)| name).join("', '");
        let sql = format!("SELECT name FROM system.settings WHERE name IN ('{names}')");
        let known = server.until_reachable(async || Ok(server.all::<String>(&sql).await?)).await?;
        for (name, value) in NEWER_SETTINGS {
            if known.iter().any(|it| it == name) {
                server.client = server.client.with_setting(name, value);
            }
        }
        Ok(server)
    }

    /// Tries again for as long as the server cannot be reached.
    async fn until_reachable<T>(
        &self,
        call: impl AsyncFn() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut has_warned = false;
        loop {
            match call().await {
                Err(error) if matches!(error.downcast_ref(), Some(Error::Unreachable(_))) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("waiting for {}: {error}", self.url);
                    }
                    tokio::time::sleep(RETRY_AFTER).await;
                }
                outcome => return outcome.with_context(|| format!("cannot use {}", self.url)),
            }
        }
    }

    pub(crate) async fn execute(&self, sql: &str) -> Result<()> {
        with_timeout(async { Ok(self.client.query_raw(sql).execute().await?) }).await
    }

    /// Rows are not checked against `Row`, so every number that is selected has to be a `UInt64`.
    pub(crate) async fn each<Row: RowOwned + RowRead>(
        &self,
        sql: &str,
        mut take: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        if sql.len() >= MAX_SQL_BYTES {
            return Err(Error::TooLarge("a regular expression matches too many values"));
        }
        with_timeout(async {
            let mut rows = self.client.query_raw(sql).fetch::<Row>()?;
            while let Some(row) = rows.next().await? {
                take(row)?;
            }
            Ok(())
        })
        .await
    }

    /// For a query whose rows are few by its nature.
    pub(crate) async fn all<Row: RowOwned + RowRead>(&self, sql: &str) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        let keep = |row| {
            rows.push(row);
            Ok(())
        };
        self.each(sql, keep).await?;
        Ok(rows)
    }
}

/// All servers. Clones share their connections.
#[derive(Clone)]
pub(crate) struct Store {
    servers: Arc<[Server]>,
    options: Arc<Options>,
}

impl Store {
    /// Waits until every server is there, and brings its tables up to date.
    pub(crate) async fn open(options: &Options) -> anyhow::Result<Self> {
        let mut servers = Vec::new();
        for url in &options.clickhouse {
            servers.push(Server::connect(url, options).await?);
        }
        let store = Self { servers: servers.into(), options: Arc::new(options.clone()) };
        store.prepare().await?;
        Ok(store)
    }

    /// The one that spreads queries and inserts over the others.
    pub(crate) fn server(&self) -> &Server {
        &self.servers[0]
    }

    pub(crate) async fn insert<Row: RowOwned + RowWrite>(
        &self,
        table: Table,
        rows: Vec<Row>,
    ) -> Result<()> {
        with_timeout(async {
            let mut insert =
                self.server().client.insert_unescaped::<Row>(&self.name(table)).await?;
            for row in rows {
                insert.write(&row).await?;
            }
            Ok(insert.end().await?)
        })
        .await
    }

    /// The same for all collectors that share the database. It fails unless every shard answers.
    pub(crate) async fn id(&self) -> Result<u64> {
        let sql = format!("SELECT min(store_id) FROM {}", self.name(Table::Versions));
        Ok(self.server().all(&sql).await?.pop().unwrap_or(0))
    }

    /// When each server started, on its own clock. It is off by a second at most.
    pub(crate) async fn starts(&self) -> Result<Vec<Seconds>> {
        let mut starts = Vec::new();
        for server in self.servers.iter() {
            starts.extend(
                server.all::<Seconds>("SELECT toUInt64(toUInt64(now()) - uptime())").await?,
            );
        }
        Ok(starts)
    }

    /// Whether a dictionary has this entry.
    pub(crate) async fn has(&self, table: Table, id: u64) -> Result<bool> {
        let sql = format!("SELECT id FROM {} WHERE id = {id} LIMIT 1", self.name(table));
        Ok(!self.server().all::<u64>(&sql).await?.is_empty())
    }

    /// Where the kept time begins.
    pub(crate) fn oldest_kept(&self) -> Seconds {
        let days = Seconds::from(self.options.history_days.get());
        time::floor(time::now(), DAY).saturating_sub(days * DAY)
    }
}
