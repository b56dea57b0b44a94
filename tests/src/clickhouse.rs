//! Real ClickHouse servers on loopback, and `profd-fleet` before them.

use std::{
    fmt::Write,
    fs,
    net::{Ipv4Addr, TcpListener, TcpStream},
    process::{self, Command},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use tempfile::TempDir;

use crate::{Running, built, curl, eventually, tool};

const USERS: &str = "<yandex><profiles><default/></profiles><quotas><default/></quotas>
    <users><default><password/><profile>default</profile><quota>default</quota>
    <networks><ip>127.0.0.1</ip></networks></default></users></yandex>";

/// For a server that cannot choose its own. It lies below those that the kernel hands out.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    eventually("a free port", || {
        let port = 20_000 + (process::id() * 101 + NEXT.fetch_add(1, Relaxed)) % 12_000;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.try_into().ok()?)).ok()?;
        Some(listener.local_addr().ok()?.port())
    })
}

/// The cluster `test`, of two shards. Each partition is over its size limit for dropping.
pub struct ClickHouse {
    shards: [Shard; 2],
    directory: TempDir,
}

struct Shard {
    http_port: u16,
    native_port: u16,
    process: Option<Running>,
}

impl ClickHouse {
    /// `None`, with the reason printed, if it is not installed.
    pub fn start() -> Option<Self> {
        tool("clickhouse-server").and(tool("curl"))?;
        let shard = |()| Shard { http_port: free_port(), native_port: free_port(), process: None };
        let mut cluster = Self { shards: [(); 2].map(shard), directory: TempDir::new().unwrap() };
        fs::write(cluster.directory.path().join("users.xml"), USERS).unwrap();
        (0..2).for_each(|shard| cluster.revive(shard));
        Some(cluster)
    }

    fn config(&self, shard: usize) -> String {
        let mut members = String::new();
        for Shard { native_port, .. } in &self.shards {
            let replica = format!("<host>127.0.0.1</host><port>{native_port}</port>");
            write!(members, "<shard><replica>{replica}</replica></shard>").unwrap();
        }
        let (Shard { http_port, native_port, .. }, root) =
            (&self.shards[shard], self.directory.path().display());
        format!(
            "<yandex><logger><level>error</level><console>1</console></logger>
            <listen_host>127.0.0.1</listen_host><timezone>UTC</timezone>
            <http_port>{http_port}</http_port><tcp_port>{native_port}</tcp_port>
            <path>{root}/{shard}/</path><tmp_path>{root}/{shard}/tmp/</tmp_path>
            <users_config>users.xml</users_config><mark_cache_size>268435456</mark_cache_size>
            <max_partition_size_to_drop>1</max_partition_size_to_drop>
            <remote_servers><test>{members}</test></remote_servers></yandex>"
        )
    }

    /// Starts a shard with the data that it had.
    pub fn revive(&mut self, shard: usize) {
        let config = self.directory.path().join(format!("{shard}.xml"));
        fs::write(&config, self.config(shard)).unwrap();
        let mut command = Command::new("clickhouse-server");
        command.arg("--config-file").arg(config).current_dir(&self.directory);
        let shard = &mut self.shards[shard];
        let process = shard.process.insert(Running::spawn(&mut command));
        eventually("ClickHouse", || {
            process.wait_for("");
            TcpStream::connect((Ipv4Addr::LOCALHOST, shard.native_port)).ok()
        });
    }

    /// Ends a shard with SIGKILL.
    pub fn kill(&mut self, shard: usize) {
        self.shards[shard].process = None;
    }

    /// A shard's HTTP address.
    pub fn url(&self, shard: usize) -> String {
        format!("http://127.0.0.1:{}", self.shards[shard].http_port)
    }

    /// The CPU time that the running shards have used, in seconds.
    pub fn cpu_seconds(&self) -> f64 {
        self.shards.iter().flat_map(|shard| &shard.process).map(Running::cpu_seconds).sum()
    }

    /// What `profd-fleet` needs to use it.
    pub fn arguments(&self) -> [String; 2] {
        ["--cluster=test".to_owned(), format!("--clickhouse={},{}", self.url(0), self.url(1))]
    }

    /// What a shard answers.
    pub fn sql(&self, shard: usize, sql: &str) -> String {
        sql_at(&self.url(shard), sql)
    }
}

/// What the server at `url` answers.
pub fn sql_at(url: &str, sql: &str) -> String {
    curl(&["--data-binary", sql, url]).ok().stdout.trim().to_owned()
}

/// A running `profd-fleet`.
pub struct Fleet {
    /// The process itself.
    pub process: Running,
    /// Where it listens.
    pub address: String,
}

impl Fleet {
    /// The command, for a start that is to fail.
    pub fn command(arguments: &[String]) -> Command {
        let mut command = Command::new(built("profd-fleet"));
        command.arg("--listen=127.0.0.1:0").args(arguments);
        command
    }

    /// Waits until it answers.
    pub fn start(arguments: &[String]) -> Self {
        let process = Running::spawn(&mut Self::command(arguments));
        Self { address: process.word_after("listening on "), process }
    }
}
