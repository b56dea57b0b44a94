//! The profiling daemon. `docs/architecture.md` follows a sample through its modules.

mod binaries;
mod clock;
mod config;
mod daemon;
mod embed;
mod history;
mod http;
mod labels;
mod log;
mod otlp;
mod pipeline;
mod sampler;
mod service;
mod systemd;
mod tally;

#[doc(hidden)]
pub use daemon::main;
pub use embed::embed;
#[doc(hidden)]
pub use history::synthetic;
use profd_rpc::problems;
