//! The tables, and creating them.

use std::collections::HashMap;

use anyhow::{Context, ensure};

use super::{Result, Server, Store, sql};

const VERSION: u64 = 3;
/// The columns that tables of schema 1 lack. Adding one rewrites no data, and older rows read as 0.
const ADDED_COLUMNS: [(Table, &str, &str); 7] = [
    (Table::Frames, "kind", "UInt8"),
    (Table::Windows, "memory_samples", "UInt64"),
    (Table::Windows, "memory_value", "UInt64"),
    (Table::Windows, "resident_samples", "UInt64"),
    (Table::Windows, "resident_value", "UInt64"),
    (Table::Windows, "oom_kill_samples", "UInt64"),
    (Table::Windows, "oom_kill_value", "UInt64"),
];

#[derive(Clone, Copy)]
pub(crate) enum Table {
    Frames,
    Stacks,
    Series,
    Samples,
    Totals,
    Windows,
    Rollups,
    Marks,
    Versions,
}

struct Definition {
    name: &'static str,
    columns: &'static str,
    engine: &'static str,
    order: &'static str,
    sharding_key: &'static str,
}

impl Table {
    /// Those that are partitioned by day. Each comes before the ones that it points to.
    pub(super) const TIMED: [Self; 5] =
        [Self::Windows, Self::Marks, Self::Rollups, Self::Samples, Self::Totals];
    /// An entry is written again on each day on which it is used, and its latest row is kept.
    pub(super) const DICTIONARIES: [Self; 3] = [Self::Stacks, Self::Frames, Self::Series];

    fn definition(self) -> Definition {
        let dictionary = |name, columns| Definition {
            name,
            columns,
            engine: "ReplacingMergeTree(day)",
            order: "id SETTINGS index_granularity = 256",
            sharding_key: "id",
        };
        let timed = |name, columns, order, sharding_key| Definition {
            name,
            columns,
            engine: "MergeTree() PARTITION BY intDiv(slice, 86400)",
            order,
            sharding_key,
        };
        match self {
            Self::Frames => dictionary(
                "frames",
                "id UInt64, day UInt64, path String, build_id String, is_kernel UInt8, address UInt64,
                names Array(String), linkage_names Array(String), files Array(String),
                lines Array(UInt32), start_lines Array(UInt32), kind UInt8",
            ),
            Self::Stacks => dictionary("stacks", "id UInt64, day UInt64, frames Array(UInt64)"),
            Self::Series => {
                dictionary("series", "id UInt64, day UInt64, names Array(String), texts Array(String)")
            }
            Self::Samples => timed(
                "samples",
                "slice UInt64, host_id UInt64, copy UInt64, series UInt64, kind UInt64, stack UInt64,
                types UInt8, samples UInt64, nanoseconds UInt64",
                "(slice, host_id, series)",
                "stack",
            ),
            Self::Totals => timed(
                "totals",
                "slice UInt64, host_id UInt64, copy UInt64, series UInt64, types UInt8, nanoseconds UInt64",
                "(slice, host_id)",
                "host_id",
            ),
            Self::Windows => Definition {
                // Of two copies of a window, the one that arrived first stays.
                engine: "ReplacingMergeTree(earliness) PARTITION BY intDiv(slice, 86400)",
                ..timed(
                    "windows",
                    "source UInt64, machine UInt64, slice UInt64, id UInt64, copy UInt64, host String,
                    start_ns UInt64, end_ns UInt64, types UInt8, period UInt64, samples UInt64,
                    nanoseconds UInt64, off_cpu_samples UInt64, off_cpu_nanoseconds UInt64,
                    lost UInt64, sequence UInt64, cursor String,
                    arrived UInt64 DEFAULT toUInt64(now()), earliness UInt64 DEFAULT bitNot(arrived),
                    memory_samples UInt64, memory_value UInt64, resident_samples UInt64,
                    resident_value UInt64, oom_kill_samples UInt64, oom_kill_value UInt64",
                    "(source, slice, id) SETTINGS index_granularity = 256",
                    "source",
                )
            },
            Self::Rollups => timed(
                "rollups",
                "slice UInt64, rollup_id UInt64, kind UInt64, stack UInt64, types UInt8,
                samples UInt64, nanoseconds UInt64",
                "(rollup_id, kind)",
                "stack",
            ),
            Self::Versions => Definition {
                name: "schema_version",
                columns: "version UInt64, store_id UInt64",
                engine: "MergeTree()",
                order: "version",
                sharding_key: "store_id",
            },
            Self::Marks => timed(
                "marks",
                "slice UInt64, length UInt64, rollup_id UInt64, nanoseconds UInt64, expected UInt64",
                "slice",
                "rollup_id",
            ),
        }
    }
}

impl Store {
    /// As queries and inserts name it.
    pub(crate) fn name(&self, table: Table) -> String {
        let suffix = if self.options.cluster.is_some() { "_all" } else { "" };
        self.local_name(table) + suffix
    }

    pub(super) fn local_name(&self, table: Table) -> String {
        format!("`{}`.{}", self.options.database, table.definition().name)
    }

    pub(super) async fn prepare(&self) -> anyhow::Result<()> {
        let mut prepared = HashMap::new();
        for server in self.servers.iter() {
            let id = server.until_reachable(async || self.prepare_server(server).await).await?;
            if let Some(same) = prepared.insert(id, &server.url) {
                anyhow::bail!(
                    "cannot use {}: it is the same shard as {same}; give --clickhouse once for each shard",
                    server.url
                );
            }
        }
        Ok(())
    }

    /// `ON CLUSTER` would need ZooKeeper, so each server is told by itself. Gives the id that it drew.
    async fn prepare_server(&self, server: &Server) -> anyhow::Result<u64> {
        self.check_cluster(server).await?;
        let database = &self.options.database;
        let versions = self.local_name(Table::Versions);
        server.execute(&format!("CREATE DATABASE IF NOT EXISTS `{database}`")).await?;
        self.create(server, Table::Versions).await?;
        let found = server.all::<u64>(&format!("SELECT max(version) FROM {versions}")).await?;
        let found = found.first().copied().unwrap_or(0);
        ensure!(
            found <= VERSION,
            "the database {database} has schema {found}, and this profd-fleet knows only {VERSION}; upgrade it, or choose another --database"
        );
        for table in Table::TIMED.into_iter().chain(Table::DICTIONARIES) {
            self.create(server, table).await?;
        }
        let id = format!("SELECT min(store_id) FROM {versions}");
        if found < VERSION {
            self.migrate(server).await?;
            // The id outlasts a migration.
            let kept = server.all::<u64>(&id).await?.pop().filter(|_| found > 0);
            let kept = kept.map_or("rand64()".to_owned(), |id| format!("toUInt64({id})"));
            server.execute(&format!("INSERT INTO {versions} SELECT {VERSION}, {kept}")).await?;
        }
        Ok(server.all(&id).await?.pop().unwrap_or(0))
    }

    /// Each step is done whole or not at all, and only if it is still to do. So it may be cut short,
    /// and several collectors may be at it.
    async fn migrate(&self, server: &Server) -> anyhow::Result<()> {
        for (table, column, data_type) in ADDED_COLUMNS {
            for name in [self.local_name(table), self.name(table)] {
                let is_there = format!(
                    "SELECT count() FROM system.columns WHERE database = {} AND table = {} AND name = '{column}'",
                    sql::text(&self.options.database),
                    sql::text(name.rsplit('.').next().unwrap_or_default()),
                );
                let is_there = async || Result::<_>::Ok(server.all::<u64>(&is_there).await? == [1]);
                if !is_there().await?
                    && let Err(error) = server
                        .execute(&format!("ALTER TABLE {name} ADD COLUMN {column} {data_type}"))
                        .await
                    && !is_there().await?
                {
                    return Err(error).with_context(|| {
                        format!("cannot upgrade {name} to schema {VERSION}, which takes the grant ALTER ADD COLUMN; no data has changed")
                    });
                }
            }
        }
        Ok(())
    }

    async fn create(&self, server: &Server, table: Table) -> Result<()> {
        let Definition { name, columns, engine, order, sharding_key } = table.definition();
        let create = |name, engine| {
            format!("CREATE TABLE IF NOT EXISTS {name} ({columns}) ENGINE = {engine}")
        };
        server
            .execute(&create(self.local_name(table), format!("{engine} ORDER BY {order}")))
            .await?;
        let Some(cluster) = &self.options.cluster else { return Ok(()) };
        let database = &self.options.database;
        let engine = format!("Distributed('{cluster}', '{database}', '{name}', {sharding_key})");
        server.execute(&create(self.name(table), engine)).await
    }

    /// Settings that leave a shard out would give smaller totals, with no error.
    async fn check_cluster(&self, server: &Server) -> anyhow::Result<()> {
        let given = self.servers.len() as u64;
        let database = sql::text(&self.options.database);
        let spread = format!(
            "SELECT engine_full FROM system.tables WHERE database = {database} AND name = 'windows_all'"
        );
        let spread = server.all::<String>(&spread).await?.pop();
        let is_ours = |engine: &&String| {
            self.options
                .cluster
                .as_ref()
                .is_some_and(|cluster| engine.contains(&format!("('{cluster}',")))
        };
        if let Some(engine) = spread.as_ref().filter(|engine| !is_ours(engine)) {
            anyhow::bail!(
                "the database is spread over a cluster, as {engine}; give that --cluster"
            );
        }
        let Some(cluster) = &self.options.cluster else {
            ensure!(given == 1, "several --clickhouse addresses need the --cluster that they form");
            return Ok(());
        };
        let shape = format!(
            "SELECT uniqExact(shard_num), count() FROM system.clusters WHERE cluster = '{cluster}'"
        );
        let (shards, servers) = server.all::<(u64, u64)>(&shape).await?.pop().unwrap_or_default();
        ensure!(shards > 0, "it knows no cluster {cluster}; add one to its remote_servers");
        ensure!(
            servers == shards,
            "the cluster {cluster} has replicas; give each shard one server"
        );
        ensure!(
            given == shards,
            "the cluster {cluster} has {shards} shards, and --clickhouse names {given}; give it once for each"
        );
        Ok(())
    }
}
