//! What all perf events of the sampler share.

use std::io;

use anyhow::{Result, anyhow};
use perf_event::{Builder, events::Software};

/// An event that sees everything on one CPU.
pub(super) fn on_cpu(event: Software, cpu: u32) -> Builder<'static> {
    let mut builder = Builder::new(event);
    builder.any_pid().one_cpu(cpu as usize).include_kernel().include_hv();
    builder
}

pub(super) fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| anyhow!("{path}: {error}"))
}

pub(super) fn unless_offline<T>(opened: io::Result<T>) -> Result<Option<T>> {
    match opened {
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
        opened => opened.map(Some).map_err(explain),
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    let advice = if error.kind() == io::ErrorKind::PermissionDenied {
        "the kernel refused a perf event: run it with sudo, or lower kernel.perf_event_paranoid to 2"
    } else {
        "the kernel refused a perf event"
    };
    anyhow::Error::new(error).context(advice)
}
