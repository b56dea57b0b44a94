//! The cache's work on a file that this process must not touch, done by a child process.
//!
//! A thread whose request a FUSE server has taken cannot be killed, so its process cannot end. And
//! while a process has such a file open, each child that it starts waits for the server at its exec.
//! Unlike a worker, the child is trusted: it only opens files, and has workers parse them.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use crate::bytes::anonymous_file;
use crate::cache::{Cache, CacheOptions, invalid_output};
use crate::error::{Context, Error};
use crate::index::{Index, Provenance, Summary};
use crate::module_info::{Identity, ModuleInfo};
use crate::open::open_regular;
use crate::part::Part;
use crate::search::Source;
use crate::worker::{Channel, standard_input};

pub(crate) const ARGUMENT: &str = "--symbols-reader";

/// The file follows, and then the root if there is one.
#[derive(Serialize, Deserialize)]
struct Request {
    options: CacheOptions,
    path: PathBuf,
    part: Part,
    has_root: bool,
    task: Task,
}

#[derive(Serialize, Deserialize)]
enum Task {
    Open,
    ModuleInfo,
    /// Nothing is done if the debug files are as they were for `current`.
    Index {
        expected: Identity,
        current: Option<Box<Summary>>,
    },
}

/// The bytes of module info or an index follow.
#[derive(Serialize, Deserialize)]
enum Reply {
    Nothing,
    ModuleInfo { identity: Identity, length: usize },
    Index { summary: Summary, provenance: Provenance, length: usize },
    Failed { message: String, is_transient: bool },
}

/// Has the methods of [`Cache`], for sources whose `file` was opened with `O_PATH`.
#[derive(Clone, Copy)]
pub struct InSubprocess<'a>(&'a Cache);

impl Cache {
    /// For files on FUSE, which may stop answering.
    pub fn in_subprocess(&self) -> InSubprocess<'_> {
        InSubprocess(self)
    }
}

impl InSubprocess<'_> {
    /// Opens the file and asks its file system for its statistics, which no cache answers.
    pub fn open(self, source: &Source) -> Result<(), Error> {
        self.run(source, Task::Open).map(drop)
    }

    /// As [`Cache::module_info`].
    pub fn module_info(self, source: &Source) -> Result<ModuleInfo, Error> {
        let (Reply::ModuleInfo { identity, .. }, body) = self.run(source, Task::ModuleInfo)? else {
            return Err(invalid_output());
        };
        let entry = self.0.store.private(&(), body).to("keep an unwind table")?;
        ModuleInfo::new(&identity, entry.body).ok_or_else(invalid_output)
    }

    /// As [`Cache::index`].
    pub fn index(self, source: &Source, module: &ModuleInfo) -> Result<Index, Error> {
        self.index_unless(source, module, None)?.ok_or_else(invalid_output)
    }

    /// As [`Cache::improve`].
    pub fn improve(
        self,
        source: &Source,
        module: &ModuleInfo,
        current: &Index,
    ) -> Result<Option<Index>, Error> {
        let summary = (!current.is_due_for_retry()).then(|| current.summary());
        let index = self.index_unless(source, module, summary)?;
        Ok(index.filter(|index| index.detail() >= current.detail()))
    }

    fn index_unless(
        self,
        source: &Source,
        module: &ModuleInfo,
        current: Option<&Summary>,
    ) -> Result<Option<Index>, Error> {
        let (expected, current) = (module.identity().clone(), current.cloned().map(Box::new));
        let (reply, body) = self.run(source, Task::Index { expected, current })?;
        let Reply::Index { summary, provenance, .. } = reply else { return Ok(None) };
        let entry = self.0.store.private(&summary, body).to("keep an index")?;
        Index::new(entry, provenance).map(Some).ok_or_else(invalid_output)
    }

    fn run(self, source: &Source, task: Task) -> Result<(Reply, File), Error> {
        let (socket, theirs) = UnixStream::pair().to("start a subprocess")?;
        #[cfg(target_os = "linux")]
        pass_on_read_capability().to("start a subprocess")?;
        let mut child = Command::new(&self.0.worker_program)
            .arg0("profd-reader")
            .arg(ARGUMENT)
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .to("start a subprocess")?;
        let outcome = self.converse(Channel::trusting(socket), source, task);
        let _ = child.wait();
        match outcome {
            Ok((Reply::Failed { message, is_transient }, _)) => {
                Err(Error::Relayed { message, is_transient })
            }
            outcome => outcome.map_err(|error| Error::Interrupted(format!("failed: {error}"))),
        }
    }

    fn converse(
        self,
        mut channel: Channel,
        source: &Source,
        task: Task,
    ) -> io::Result<(Reply, File)> {
        let Source { file, path, root, part } = source;
        let (options, path) = (self.0.options.clone(), path.to_string_lossy().into_owned().into());
        channel.send(&Request {
            options,
            path,
            part: part.clone(),
            has_root: root.is_some(),
            task,
        })?;
        channel.send_file(file)?;
        root.iter().try_for_each(|root| channel.send_file(root))?;
        let (reply, mut body) = (channel.receive()?, anonymous_file()?);
        if let Reply::ModuleInfo { length, .. } | Reply::Index { length, .. } = reply
            && io::copy(&mut channel.take(length as u64), &mut body)? != length as u64
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok((reply, body))
    }
}

/// Lets the calling thread's children read other users' files, if it can itself.
#[cfg(target_os = "linux")]
fn pass_on_read_capability() -> rustix::io::Result<()> {
    use rustix::thread::{self, CapabilitySet};
    let mut sets = thread::capabilities(None)?;
    if sets.permitted.contains(CapabilitySet::DAC_READ_SEARCH) {
        sets.inheritable |= CapabilitySet::DAC_READ_SEARCH;
        thread::set_capabilities(None, sets)?;
        thread::configure_capability_in_ambient_set(CapabilitySet::DAC_READ_SEARCH, true)?;
    }
    Ok(())
}

/// The child's side.
pub(crate) fn serve() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        rustix::thread::set_name(c"profd-reader")?;
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    }
    let mut channel = Channel::trusting(standard_input());
    let Request { options, path, part, has_root, task } = channel.receive()?;
    let handle = channel.receive_file()?;
    let root = has_root.then(|| channel.receive_file()).transpose()?.map(OwnedFd::from);
    let link = PathBuf::from(format!("/proc/self/fd/{}", handle.as_raw_fd()));
    let done = open_regular(None, &link)
        .to("open the file")
        .and_then(|file| perform(task, options, &Source { file, path, root, part }, &mut channel));
    done.or_else(|error| {
        channel
            .send(&Reply::Failed { message: error.to_string(), is_transient: error.is_transient() })
    })
}

fn perform(
    task: Task,
    options: CacheOptions,
    source: &Source,
    channel: &mut Channel,
) -> Result<(), Error> {
    let mut answer = |reply, bytes: &[u8]| {
        channel.send(&reply).and_then(|()| channel.socket.write_all(bytes)).to("answer")
    };
    match task {
        Task::Open => answer(Reply::Nothing, &[]),
        Task::ModuleInfo => {
            let module = Cache::open(options)?.module_info(source)?;
            let (identity, length) = (module.identity().clone(), module.bytes().len());
            answer(Reply::ModuleInfo { identity, length }, module.bytes())
        }
        Task::Index { expected, current } => {
            let cache = Cache::open(options)?;
            if current.is_some_and(|it| cache.search(source).repeat(&it) == it.inputs) {
                return answer(Reply::Nothing, &[]);
            }
            let index = cache.index_expecting(source, &expected)?;
            let (summary, length) = (index.summary().clone(), index.bytes().len());
            answer(Reply::Index { summary, provenance: index.provenance(), length }, index.bytes())
        }
    }
}
