//! The worker's side: takes one file, enters the sandbox, and does jobs until the parent hangs up.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde::Serialize;

use super::channel::{Channel, Job, Offer, Report};
use super::{Priority, sandbox};
use crate::binary::Binary;
use crate::bytes::Bytes;
use crate::elf::Elf;
use crate::files::{Files, Found};
use crate::index::Reach;
use crate::part::Part;
use crate::want::Want;
use crate::{kernel, macho};

pub(crate) fn serve() -> io::Result<()> {
    let mut channel = Channel::new(standard_input());
    let (priority, part): (Priority, Part) = channel.receive()?;
    // Started as /proc/self/exe, it would show in profiles as `exe`.
    #[cfg(target_os = "linux")]
    rustix::thread::set_name(c"profd-worker")?;
    // There the sampling thread's raised priority is that of its whole process.
    #[cfg(target_os = "macos")]
    let _ = rustix::process::setpriority_process(None, 0);
    if priority == Priority::Background {
        // Any lower, and on a busy machine names would come too late for the query that wants them.
        let _ = rustix::process::nice(5);
    }
    sandbox::enter(priority.cpu_seconds())
        .map_err(|error| io::Error::other(format!("cannot enter the sandbox: {error}")))?;
    let file = channel.receive_file()?;
    while let Ok(job) = channel.receive() {
        if let Err(refusal) = work(job, &file, &part, &mut channel) {
            channel.send(&Report::<()>::Refused(refusal.to_string()))?;
        }
    }
    Ok(())
}

#[expect(
    unsafe_code,
    reason = "the sandbox closes every other descriptor, so this one cannot be a copy"
)]
pub(crate) fn standard_input() -> UnixStream {
    // SAFETY: descriptor 0 is open, and a child process uses it through this value alone.
    unsafe { std::os::fd::FromRawFd::from_raw_fd(0) }
}

fn work(job: Job, file: &File, part: &Part, channel: &mut Channel) -> Result<(), Box<dyn Error>> {
    if let Job::IndexKernel = job {
        return Ok(finish(channel, (), &kernel::index_core(BufReader::new(file))?)?);
    }
    let data = Bytes::map(file)?;
    if let Job::Repair = job {
        return Ok(finish(channel, (), &Elf::parse(&data)?.repair()?)?);
    }
    let subcaches = macho::subcaches(&data, part, channel)?;
    let binary = Binary::parse(&data, part, &subcaches)?;
    let reach = match job {
        Job::Identify => return Ok(finish(channel, binary.identity(), &[])?),
        Job::Unwind => return Ok(finish(channel, (), &binary.unwind_table())?),
        Job::Inspect => return Ok(finish(channel, (), &serde_json::to_vec(&binary.inspect()?)?)?),
        Job::IndexSymbols => Reach::SymbolTables,
        _ => Reach::Everything,
    };
    let (findings, index) = binary.index(channel, reach);
    Ok(finish(channel, findings, &index)?)
}

fn finish(channel: &mut Channel, summary: impl Serialize, body: &[u8]) -> io::Result<()> {
    channel.send(&Report::Done { summary, length: body.len() as u64 })?;
    channel.socket.write_all(body)
}

impl Files for Channel {
    fn find(&mut self, want: Want) -> Vec<Found> {
        let ask = || {
            self.send(&Report::<()>::Want(want))?;
            let mut found = Vec::new();
            while let Some(Offer { path, refusal }) = self.receive()? {
                let bytes = match refusal {
                    Some(refusal) => Err(refusal),
                    None => Bytes::map(&self.receive_file()?).map_err(|error| error.to_string()),
                };
                found.push(Found { path, bytes });
            }
            io::Result::Ok(found)
        };
        // This fails only when the parent is gone, and then nobody waits for the result.
        ask().unwrap_or_else(|_| std::process::exit(1))
    }
}
