//! The profiling daemon. `docs/internals/architecture.md` follows a sample through its modules.

mod backend;
mod binaries;
mod clock;
mod config;
mod daemon;
mod embed;
mod http;
mod inference;
mod labels;
mod log;
mod otlp;
mod paths;
mod pipeline;
mod readers;
mod runtimes;
#[cfg_attr(target_os = "macos", allow(dead_code, reason = "what only the eBPF sampler uses"))]
mod sampler;
mod storage;
mod systemd;
mod tally;
#[cfg(all(test, target_os = "linux"))]
mod testing;

#[doc(hidden)]
pub use daemon::main;
pub use embed::embed;
pub use paths::CACHE_DIR;
pub use pipeline::COMMAND_FREQUENCY;
use profd_rpc::problems;
pub use sampler::KernelSupport;

/// Returns at once, unless the daemon started this process to help it. Call it first in `main`.
pub fn run_helper_if_asked() {
    profd_symbols::run_worker_if_asked();
    #[cfg(target_os = "macos")]
    sampler::run_guardian_if_asked();
}
