//! Runs the built `profd` and `profctl` on real programs.
//!
//! Each test gets a [`World`]: a PID namespace in which the daemon sees that test's workloads alone.

#![allow(clippy::missing_panics_doc, reason = "a panic is how a test fails")]

pub mod chains;
mod clickhouse;
mod daemon;
mod emulator;
mod guest;
mod languages;
mod load;
mod measure;
mod process;
mod simulated;
mod skipped;
mod spread;
pub mod synthetic;
mod systemd;
mod world;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

pub use clickhouse::{ClickHouse, Fleet, free_port, sql_at};
pub use daemon::{Daemon, Spent};
pub use guest::Guest;
pub use languages::Language;
pub use load::{Load, cpus, installed, is_chosen, pgbench, start_postgres};
pub use measure::{FREQUENCY, assert_whole, count, has_frame, matches, read_profile, stacks};
pub use process::{Finished, Running, curl, eventually, run};
pub use simulated::{Canned, SimulatedHost};
pub use spread::Spread;
pub use systemd::SystemdGuest;
pub use world::World;

/// Says why a test cannot run here. Under `CI=true` that is a failure.
pub fn skip<T>(reason: &str) -> Option<T> {
    skipped::skip(reason);
    None
}

/// Where a tool is on `PATH`.
pub fn tool(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found =
        env::split_paths(&path).map(|directory| directory.join(name)).find(|it| it.is_file());
    found.or_else(|| skip(&format!("{name} is not on PATH; see `make tools`")))
}

/// A path under `$PROFD_TOOLS`. `None`, with the reason printed, if nothing is there.
pub fn if_installed(path: &str) -> Option<PathBuf> {
    let found = PathBuf::from(env::var_os("PROFD_TOOLS").unwrap_or_default()).join(path);
    if !found.exists() {
        return skip(&format!("{path} is not under $PROFD_TOOLS; see `make tools`"));
    }
    Some(found)
}

/// What a JSON file holds.
pub fn read_json(path: impl AsRef<Path>) -> serde_json::Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// A file or folder of the project.
pub fn project_path(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", path].iter().collect()
}

/// One of the programs, from the build that the running test belongs to.
pub fn built(program: &str) -> PathBuf {
    let test = env::current_exe().unwrap();
    let path = test.ancestors().nth(2).unwrap().join(program);
    assert!(path.exists(), "{} is missing: run `cargo build` first", path.display());
    path
}
