//! The workloads of the benchmarks. Each keeps every CPU busy.

use std::{env, process::Command, thread::available_parallelism};

use crate::{Running, World, project_path};

/// PostgreSQL refuses to run as root, so it is shown another user. Its only socket is in the
/// scratch directory.
const POSTGRES: &str = "mkdir -p data; cd data
    disguised() { unshare --map-user=nobody \"$@\"; }
    disguised initdb -D cluster -U bench >/dev/null
    disguised pg_ctl -D cluster -l log -w -o \"-k $PWD -h ''\" start
    pgbench -i -q -s 5 -h \"$PWD\" -U bench postgres";

/// What a host is busy with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Load {
    /// 35 frames without frame pointers.
    Chain,
    /// 500 such frames.
    Deep,
    /// Processes that live for 5 ms.
    Storm,
    /// gcc on small files.
    Build,
    /// Read-only pgbench.
    Postgres,
    /// 35 Python frames.
    Python,
}

impl Load {
    #[allow(missing_docs, reason = "it says all")]
    pub const ALL: [Self; 6] =
        [Self::Chain, Self::Deep, Self::Storm, Self::Build, Self::Postgres, Self::Python];

    /// The names of its processes.
    pub fn commands(self) -> &'static [&'static str] {
        match self {
            Self::Chain | Self::Deep => &["chain"],
            Self::Storm => &["chain", "repeat"],
            Self::Build => &["repeat", "gcc", "cc1", "as"],
            Self::Postgres => &["postgres", "pgbench"],
            Self::Python => &["python3.11"],
        }
    }

    /// It runs until `world` is dropped.
    pub fn start(self, world: &World) -> Vec<Running> {
        world.gcc("chain.c", "chain", &[]);
        world.script("cp \"$BASH\" repeat");
        let workloads = project_path("tests/workloads").display().to_string();
        let repeat = |body: &str| format!("exec ./repeat -c 'while :; do {body}; done'");
        let script = match self {
            Self::Chain => "exec ./chain".into(),
            Self::Deep => "exec ./chain 16 1e12".into(),
            Self::Storm => repeat("./chain 1 5"),
            Self::Build => repeat(&format!(
                "for file in \"{workloads}\"/{{chain,life,split,waits}}.c; do gcc -O2 -g -c -o $$.o \"$file\"; done"
            )),
            Self::Postgres => {
                start_postgres(world);
                return vec![world.spawn(&mut pgbench(world, 1_000_000))];
            }
            Self::Python => {
                format!("exec /usr/bin/python3.11 '{workloads}/python/nested.py' 33 1e9")
            }
        };
        (0..cpus()).map(|_| world.spawn(Command::new("bash").args(["-c", &script]))).collect()
    }
}

/// Whether a benchmark's arguments name this part of it, or none.
pub fn is_chosen(part: &str) -> bool {
    let named: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    named.is_empty() || named.iter().any(|word| word.eq_ignore_ascii_case(part))
}

/// How many this process may use.
pub fn cpus() -> usize {
    available_parallelism().unwrap().get()
}

/// A path under the folder in which `scripts/install-tools` keeps what it installs.
pub fn installed(path: &str) -> String {
    format!("{}/{path}", env::var("PROFD_TOOLS").expect("`make` sets PROFD_TOOLS"))
}

/// Starts a server with pgbench's tables. It runs until `world` is dropped.
pub fn start_postgres(world: &World) {
    world.script(&format!("PATH='{}':$PATH; {POSTGRES}", installed("postgres/bin")));
}

/// Asks that server for rows, with two clients for each CPU.
pub fn pgbench(world: &World, seconds: u32) -> Command {
    let mut command = Command::new(installed("postgres/bin/pgbench"));
    command.args(["-S", "-n", "-U", "bench", "-h"]).arg(world.path("data"));
    command.args([format!("-c{}", 2 * cpus()), format!("-j{}", cpus()), format!("-T{seconds}")]);
    command.arg("postgres");
    command
}
