//! Answers from the cache directory, and has a worker build what is missing.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use profd_unwind::Table;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bytes::Bytes;
use crate::digest::{Digest, Stamp};
use crate::error::{Context, Error};
use crate::index::{Findings, Index, Provenance, Summary};
use crate::inspect::Inspection;
use crate::kernel::Kernel;
use crate::module_info::{Identity, ModuleInfo};
use crate::part::Part;
use crate::search::{Debuginfod, Search, Source};
use crate::store::{Kind, Store};
use crate::want::{Input, Want};
use crate::worker::{Job, Output, Priority, Worker};

/// In a source file's path. Slashes are too, so that no path leads out of its place on a server.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// Where a [`Cache`] lives and where it looks for debug information.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CacheOptions {
    /// Created when it is missing. Safe to delete at any time.
    pub directory: PathBuf,
    /// In bytes. Beyond it, the entries that were used longest ago are removed. `None` keeps to
    /// the last limit that any process gave for this directory.
    pub size_limit: Option<u64>,
    /// Searched before `/usr/lib/debug`, which is always searched.
    pub debug_dirs: Vec<PathBuf>,
    /// Servers that are asked for the debug files that are not on this machine.
    pub debuginfod_urls: Vec<String>,
}

impl CacheOptions {
    /// No limit of its own, and the servers in `DEBUGINFOD_URLS`.
    pub fn new(directory: PathBuf) -> Self {
        let debuginfod_urls = Debuginfod::urls_from_environment();
        Self { directory, size_limit: None, debug_dirs: Vec::new(), debuginfod_urls }
    }
}

/// Indexed binaries. Several threads and processes may use one directory at once.
pub struct Cache {
    pub(crate) store: Store,
    pub(crate) options: CacheOptions,
    debuginfod: Debuginfod,
    pub(crate) worker_program: PathBuf,
    pub(crate) kernel: Mutex<Kernel>,
}

impl Cache {
    /// Creates the directory if need be. One that is full or read-only costs speed, not results.
    pub fn open(options: CacheOptions) -> Result<Self, Error> {
        use io::ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let action = format!("create the cache directory {}", options.directory.display());
        let store = Store::new(options.directory.clone(), options.size_limit);
        match store.create_directory() {
            Err(error)
                if matches!(error.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem) => {}
            result => result.to(action)?,
        }
        // The link still leads to this program after an upgrade has replaced its file.
        let worker_program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe().to("find this program")?
        };
        Ok(Self {
            store,
            debuginfod: Debuginfod::new(&options.debuginfod_urls),
            options,
            worker_program,
            kernel: Mutex::default(),
        })
    }

    /// Starts `program` as the worker, for executables such as test harnesses whose `main` cannot
    /// call [`run_worker_if_asked`](crate::run_worker_if_asked).
    #[cfg(feature = "testing")]
    #[must_use]
    pub fn with_worker(self, program: impl Into<PathBuf>) -> Self {
        Self { worker_program: program.into(), ..self }
    }

    /// A binary's identity, code segments and unwind table. Blocks, but never for the network.
    pub fn module_info(&self, source: &Source) -> Result<ModuleInfo, Error> {
        let (identity, worker) = self.identify(source)?;
        let name = identity.key;
        if let Some(module) = self
            .store
            .get::<String>(Kind::ModuleInfo, name)
            .and_then(|entry| ModuleInfo::new(&identity, entry.body))
        {
            return Ok(module);
        }
        let mut worker = worker.map_or_else(|| self.start(source, Priority::Urgent), Ok)?;
        let Output { summary: (), body } = self.run(&mut worker, source, Job::Unwind)?;
        if !Table::parse(&Bytes::map(&body).to("map an unwind table")?)
            .is_some_and(|table| table.is_valid())
        {
            return Err(invalid_output());
        }
        let entry = self
            .store
            .put(Kind::ModuleInfo, name, &identity.build_id, body)
            .to("keep an unwind table")?;
        ModuleInfo::new(&identity, entry.body).ok_or_else(invalid_output)
    }

    /// The names in the binary that `module` was made from. Blocks, and indexes at a low priority.
    pub fn index(&self, source: &Source, module: &ModuleInfo) -> Result<Index, Error> {
        self.index_expecting(source, module.identity())
    }

    pub(crate) fn index_expecting(
        &self,
        source: &Source,
        expected: &Identity,
    ) -> Result<Index, Error> {
        let (identity, _) = self.identify(source)?;
        if identity.key != expected.key {
            return Err(Error::Refused(format!(
                "the file has changed: it had build-id {}, and now has other contents with build-id {}",
                expected.build_id, identity.build_id
            )));
        }
        self.index_as(source, &identity)
    }

    /// The names in a binary or in a separate debug file, without building an unwind table.
    pub fn index_file(&self, source: &Source) -> Result<Index, Error> {
        let (identity, _) = self.identify(source)?;
        self.index_as(source, &identity)
    }

    /// What [`ModuleInfo::build_id`] would say, without building anything.
    pub fn build_id(&self, source: &Source) -> Result<String, Error> {
        Ok(self.identify(source)?.0.build_id)
    }

    /// A new index, if debug files have appeared or changed and it knows no less than `current`.
    /// When nothing has changed, this costs a few failed `open` calls.
    pub fn improve(
        &self,
        source: &Source,
        module: &ModuleInfo,
        current: &Index,
    ) -> Result<Option<Index>, Error> {
        let before = &current.summary().inputs;
        let now = self.search(source).repeat(current.summary());
        let state = Some(Digest::of(&now));
        if (now == *before || *current.fruitless() == state) && !current.is_due_for_retry() {
            return Ok(None);
        }
        let index = self.index(source, module);
        if !index.as_ref().map_or_else(Error::is_transient, Index::is_provisional) {
            *current.fruitless() = state;
        }
        let index = index?;
        Ok((index.detail() >= current.detail()).then_some(index))
    }

    /// The headers and tables of a binary, as a worker read them.
    pub fn inspect(&self, source: &Source) -> Result<Inspection, Error> {
        let mut worker = self.start(source, Priority::Urgent)?;
        let Output { summary: (), body } = self.run(&mut worker, source, Job::Inspect)?;
        serde_json::from_slice(&Bytes::map(&body).to("map a worker's output")?)
            .map_err(|_| invalid_output())
    }

    /// The binary with this build-id, or one of its source files, from a debuginfod server. `None` if
    /// none has it. The error is that of the last that failed.
    pub fn download(&self, build_id: &str, source: Option<&str>) -> Result<Option<File>, Error> {
        let is_safe = source.is_none_or(|path| path.starts_with('/'));
        if !is_safe || build_id.is_empty() || !build_id.bytes().all(|it| it.is_ascii_hexdigit()) {
            return Ok(None);
        }
        let kind = source.map_or("executable".into(), |path| {
            format!("source/{}", utf8_percent_encode(&path[1..], ESCAPED))
        });
        let last = self.debuginfod.find(build_id, &kind, &self.store).pop();
        last.map(|it| it.file.map_err(|reason| Error::Refused(format!("{}: {reason}", it.path))))
            .transpose()
    }

    /// A `jitted-*.so` of `perf inject --jit`, rewritten without its program headers.
    pub fn repair(&self, file: &File) -> Result<Vec<u8>, Error> {
        let Output { summary: (), body } = self.start_on_file(file)?.run(Job::Repair)?;
        Ok(Bytes::map(&body).to("map a worker's output")?.to_vec())
    }

    /// Also gives the worker, if one was needed, so that it can do the next job too.
    fn identify<'a>(&self, source: &'a Source) -> Result<(Identity, Option<Worker<'a>>), Error> {
        let stamp = Stamp::of(&source.file).to("examine the file")?;
        let memo = stamp.is_telling().then(|| Digest::of(&(stamp, &source.part)));
        if let Some(entry) = memo.and_then(|name| self.store.get(Kind::Identity, name)) {
            return Ok((entry.summary, None));
        }
        let mut worker = self.start(source, Priority::Urgent)?;
        let identity: Identity = self.run(&mut worker, source, Job::Identify)?.summary;
        if !identity.is_valid() {
            return Err(invalid_output());
        }
        if let Some(name) = memo {
            self.store
                .put(Kind::Identity, name, &identity, io::empty())
                .to("keep a file's identity")?;
        }
        Ok((identity, Some(worker)))
    }

    fn index_as(&self, source: &Source, identity: &Identity) -> Result<Index, Error> {
        let name = if identity.key_covers_dwarf {
            identity.key
        } else {
            Digest::of(&(identity.key, Stamp::of(&source.file).to("examine the file")?))
        };
        let search = self.search(source);
        // A process that finds fewer debug files than another must not replace that one's index.
        let (name_of_poorer, mut richest) = (Digest::of(&(name, "poorer")), None);
        for index in [name, name_of_poorer].into_iter().filter_map(|it| self.stored_index(it)) {
            if search.repeat(index.summary()) == index.summary().inputs {
                return Ok(index);
            }
            richest = richest.max(Some(index.summary().richness()));
        }
        let attempt = self.build_index(&search, Job::Index);
        let was_interrupted = matches!(attempt, Err(Error::Interrupted(_)));
        let (output, inputs) = match attempt {
            Err(error @ (Error::Worker(_) | Error::Interrupted(_))) => {
                let (mut output, inputs) = self.build_index(&search, Job::IndexSymbols)?;
                output
                    .summary
                    .warnings
                    .insert(0, format!("only symbol tables are used, because {error}"));
                (output, inputs)
            }
            result => result?,
        };
        let path = source.path.display().to_string();
        let summary =
            Summary { path, build_id: identity.build_id.clone(), findings: output.summary, inputs };
        if was_interrupted || search.was_hindered.get() {
            let entry = self.store.private(&summary, output.body).to("keep an index")?;
            return Index::new(entry, Provenance::Provisional).ok_or_else(invalid_output);
        }
        let name = if richest > Some(summary.richness()) { name_of_poorer } else { name };
        self.keep_index(name, &summary, output.body)
    }

    fn build_index(
        &self,
        search: &Search<'_>,
        job: Job,
    ) -> Result<(Output<Findings>, Vec<Input>), Error> {
        let mut inputs = Vec::new();
        let output =
            self.start(search.source, Priority::Background)?.run_with_files(job, |want| {
                let candidates = search.find(&want);
                inputs.push(Input::new(want, &candidates));
                candidates
            })?;
        Ok((output, inputs))
    }

    pub(crate) fn stored_index(&self, name: Digest) -> Option<Index> {
        Index::new(self.store.get(Kind::Index, name)?, Provenance::Reused)
    }

    pub(crate) fn keep_index(
        &self,
        name: Digest,
        summary: &Summary,
        body: File,
    ) -> Result<Index, Error> {
        let entry = self.store.put(Kind::Index, name, summary, body).to("keep an index")?;
        Index::new(entry, Provenance::Built).ok_or_else(invalid_output)
    }

    pub(crate) fn search<'a>(&'a self, source: &'a Source) -> Search<'a> {
        Search {
            source,
            debug_dirs: &self.options.debug_dirs,
            debuginfod: &self.debuginfod,
            store: &self.store,
            was_hindered: false.into(),
        }
    }

    /// A job that gets no debug files, only those over which the binary itself is spread.
    fn run<S: DeserializeOwned>(
        &self,
        worker: &mut Worker<'_>,
        source: &Source,
        job: Job,
    ) -> Result<Output<S>, Error> {
        worker.run_with_files(job, |want| match want {
            Want::Subcache(_) => self.search(source).find(&want),
            _ => Vec::new(),
        })
    }

    fn start<'a>(&self, source: &'a Source, priority: Priority) -> Result<Worker<'a>, Error> {
        Worker::start(&self.worker_program, &source.file, &source.part, priority)
    }

    pub(crate) fn start_on_file<'a>(&self, file: &'a File) -> Result<Worker<'a>, Error> {
        Worker::start(&self.worker_program, file, &Part::Whole, Priority::Urgent)
    }
}

pub(crate) fn invalid_output() -> Error {
    Error::Worker("gave invalid output".into())
}
