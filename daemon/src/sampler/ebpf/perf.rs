//! What all perf events of the sampler share.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use anyhow::{Result, anyhow};
use perf_event::{Builder, events::Software};

/// An event that sees everything on one CPU.
pub(super) fn on_cpu(event: Software, cpu: u32) -> Builder<'static> {
    let mut builder = Builder::new(event);
    builder.any_pid().one_cpu(cpu as usize).include_kernel().include_hv();
    builder
}

#[allow(unsafe_code, reason = "the perf crate offers only raw descriptors")]
pub(super) fn descriptor(buffer: &perf_event::Sampler) -> BorrowedFd<'_> {
    // SAFETY: the descriptor is open for as long as its buffer, which the result borrows.
    unsafe { BorrowedFd::borrow_raw(buffer.as_raw_fd()) }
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
