//! Asking one daemon, or many at once.

mod answer;
mod calls;
mod dial;
mod hosts;
mod recording;
mod resolve;
mod sum;
mod target;
mod targets_file;

pub use self::{
    answer::{Answer, Assembler, Packed, Parsed},
    calls::{Client, InvalidRequest, Recording},
    dial::{Dialer, NoDaemon, root_cause},
    hosts::{Hosts, Reply, Roll},
    recording::{Recordings, Stopper},
    resolve::{Host, resolve},
    sum::{Sum, in_parallel},
    target::Target,
    targets_file::read_targets,
};
