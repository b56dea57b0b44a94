//! Asking one daemon, or many at once.

mod calls;
mod chunks;
mod dial;
mod fan_out;
mod hosts;
mod recordings;
mod resolve;
mod streams;
mod sum;
mod target;
mod targets_file;

pub use self::{
    calls::{Client, blocking, root_cause},
    chunks::{Compressed, unpack},
    dial::{Dialer, NoDaemon},
    hosts::{Hosts, Outcomes, Reply},
    recordings::{Recordings, Stopper},
    resolve::{Host, resolve},
    streams::{Recording, Watch},
    target::Target,
    targets_file::read_targets,
};
