//! The worker's side: takes one file, enters the sandbox, and does jobs until the parent hangs up.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde::Serialize;

use super::channel::{Channel, Job, Offer, Report};
use super::{Pace, WORKER_ARGUMENT, sandbox};
use crate::bytes::Bytes;
use crate::compile::{self, Files, Found, Reach};
use crate::elf::Elf;
use crate::inspect::inspect;
use crate::kernel;
use crate::search::Want;

/// Returns at once, unless this process was started as a worker. Call it first in `main`.
pub fn run_worker_if_asked() {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == WORKER_ARGUMENT) {
        let result = serve().inspect_err(|error| eprintln!("{error}"));
        std::process::exit(result.is_err().into());
    }
}

fn serve() -> io::Result<()> {
    let mut channel = Channel::new(standard_input());
    let pace: Pace = channel.receive()?;
    // Started as /proc/self/exe, it would show in profiles as `exe`.
    #[cfg(target_os = "linux")]
    rustix::thread::set_name(c"profd-worker")?;
    if pace == Pace::Background {
        // Any lower, and on a busy machine names would come too late for the query that wants them.
        let _ = rustix::process::nice(5);
    }
    sandbox::enter(pace.cpu_seconds())
        .map_err(|error| io::Error::other(format!("cannot enter the sandbox: {error}")))?;
    let file = channel.receive_file()?;
    while let Ok(job) = channel.receive() {
        if let Err(refusal) = work(job, &file, &mut channel) {
            channel.send(&Report::<()>::Refused(refusal.to_string()))?;
        }
    }
    Ok(())
}

#[expect(
    unsafe_code,
    reason = "the sandbox closes every other descriptor, so this one cannot be a copy"
)]
fn standard_input() -> UnixStream {
    // SAFETY: descriptor 0 is open, and a worker uses it through this value alone.
    unsafe { std::os::fd::FromRawFd::from_raw_fd(0) }
}

fn work(job: Job, file: &File, channel: &mut Channel) -> Result<(), Box<dyn Error>> {
    let map = || Bytes::map(file);
    let mut index = |reach| {
        let (findings, index) = compile::index(&Elf::parse(&map()?)?, channel, reach);
        Ok(finish(channel, findings, &index)?)
    };
    let body = match job {
        Job::Index => return index(Reach::Everything),
        Job::IndexSymbols => return index(Reach::SymbolTables),
        Job::Identify => return Ok(finish(channel, Elf::parse(&map()?)?.identity(), &[])?),
        Job::Unwind => compile::unwind_table(&Elf::parse(&map()?)?),
        Job::Inspect => serde_json::to_vec(&inspect(&Elf::parse(&map()?)?)?)?,
        Job::Repair => Elf::parse(&map()?)?.repair()?,
        Job::IndexKernel => kernel::index_core(BufReader::new(file))?,
    };
    Ok(finish(channel, (), &body)?)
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
