//! The process that parses foreign files, as its parent sees it. Nothing that it says is trusted.

mod channel;
mod child;
mod sandbox;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::channel::{Channel, Job};
use self::channel::{Offer, Report};
pub(crate) use self::child::{serve, standard_input};
use crate::bytes::anonymous_file;
use crate::digest::Stamp;
use crate::error::{Context, Error, is_transient};
use crate::part::Part;
use crate::want::{Candidate, Want};

pub(crate) const WORKER_ARGUMENT: &str = "--symbols-worker";
const LARGEST_OUTPUT: u64 = 1 << 30;
const MOST_REQUESTS: usize = 50_000;
/// The parent keeps every request, to repeat it later.
const MOST_REQUEST_BYTES: usize = 8 << 20;
const FILE_CHANGED: &str = "the file was truncated or changed while it was being read";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Priority {
    /// Samples are waiting.
    Urgent,
    Background,
}

impl Priority {
    fn cpu_seconds(self) -> u64 {
        match self {
            Self::Urgent => 30,
            Self::Background => 120,
        }
    }

    /// Room for a busy machine and a slow disk.
    fn wall_time(self) -> Duration {
        Duration::from_secs(self.cpu_seconds() * 5)
    }
}

pub(crate) struct Output<S> {
    pub(crate) summary: S,
    pub(crate) body: File,
}

pub(crate) struct Worker<'a> {
    process: Child,
    channel: Channel,
    priority: Priority,
    file: &'a File,
    stamp: Stamp,
}

impl<'a> Worker<'a> {
    pub(crate) fn start(
        program: &Path,
        file: &'a File,
        part: &Part,
        priority: Priority,
    ) -> Result<Self, Error> {
        let stamp = Stamp::of(file).to("examine the file")?;
        let (socket, theirs) = UnixStream::pair().to("start a worker")?;
        socket.set_write_timeout(Some(priority.wall_time())).to("start a worker")?;
        let process = Command::new(program)
            .arg0("profd-worker")
            .arg(WORKER_ARGUMENT)
            .env_clear()
            // Ctrl-C ends a recording, whose frames still need their names.
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .to("start a worker")?;
        let mut worker = Self { process, channel: Channel::new(socket), priority, file, stamp };
        match worker.channel.send(&(priority, part)).and_then(|()| worker.channel.send_file(file)) {
            Ok(()) => Ok(worker),
            Err(error) => Err(worker.explain(&error)),
        }
    }

    pub(crate) fn run<S: DeserializeOwned>(&mut self, job: Job) -> Result<Output<S>, Error> {
        self.run_with_files(job, |_| Vec::new())
    }

    pub(crate) fn run_with_files<S: DeserializeOwned>(
        &mut self,
        job: Job,
        find: impl FnMut(Want) -> Vec<Candidate>,
    ) -> Result<Output<S>, Error> {
        let result = self.converse(job, find).unwrap_or_else(|error| Err(self.explain(&error)));
        if Stamp::of(self.file).to("examine the file")?.was_written_since(&self.stamp) {
            return Err(Error::Refused(FILE_CHANGED.into()));
        }
        result
    }

    fn converse<S: DeserializeOwned>(
        &mut self,
        job: Job,
        mut find: impl FnMut(Want) -> Vec<Candidate>,
    ) -> io::Result<Result<Output<S>, Error>> {
        self.channel.deadline = Some(Instant::now() + self.priority.wall_time());
        self.channel.send(&job)?;
        for _ in 0..MOST_REQUESTS {
            match self.channel.receive()? {
                Report::Want(_) if self.channel.received > MOST_REQUEST_BYTES => break,
                Report::Want(want) => self.offer(find(want))?,
                Report::Refused(reason) => return Ok(Err(Error::Refused(reason))),
                Report::Done { summary, length } => {
                    let mut body = anonymous_file()?;
                    if length > LARGEST_OUTPUT
                        || io::copy(&mut (&mut self.channel).take(length), &mut body)? != length
                    {
                        return Err(io::Error::other("its output is too large or cut short"));
                    }
                    body.rewind()?;
                    return Ok(Ok(Output { summary, body }));
                }
            }
        }
        Err(io::Error::other("it asked for too many files"))
    }

    fn offer(&mut self, candidates: Vec<Candidate>) -> io::Result<()> {
        for Candidate { path, file } in candidates {
            self.channel.send(&Some(Offer { path, refusal: file.as_ref().err().cloned() }))?;
            if let Ok(file) = file {
                self.channel.send_file(&file)?;
            }
        }
        self.channel.send(&None::<Offer>)
    }

    /// Ends the worker and works out why the conversation broke off.
    fn explain(&mut self, error: &io::Error) -> Error {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof, WouldBlock};
        let _ = self.process.kill();
        let signal = self
            .process
            .wait()
            .ok()
            .and_then(|status| status.signal())
            .and_then(Signal::from_named_raw);
        let mut stderr_text = String::new();
        if let Some(stderr) = self.process.stderr.take() {
            let _ = stderr.take(400).read_to_string(&mut stderr_text);
        }
        let stderr_text = stderr_text.split_whitespace().collect::<Vec<_>>().join(" ");
        let has_hung_up = matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset);
        Error::Worker(match signal {
            Some(Signal::BUS) => return Error::Interrupted(format!("stopped: {FILE_CHANGED}")),
            Some(Signal::XCPU) => {
                format!("reached its limit of {} s of CPU time", self.priority.cpu_seconds())
            }
            _ if error.kind() == WouldBlock => {
                let seconds = self.priority.wall_time().as_secs();
                return Error::Interrupted(format!("did not finish in {seconds} s"));
            }
            _ if stderr_text.starts_with("memory allocation") => {
                format!("reached its limit of {} GiB of memory", sandbox::MEMORY_LIMIT >> 30)
            }
            _ if !stderr_text.is_empty() => format!("failed: {stderr_text}"),
            _ if has_hung_up => {
                return Error::Interrupted("was killed, perhaps for lack of memory".into());
            }
            _ if is_transient(error) => return Error::Interrupted(format!("failed: {error}")),
            _ => format!("failed: {error}"),
        })
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
