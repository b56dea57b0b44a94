//! Has binaries compiled off the sampling path. Unwind rules never queue behind DWARF.

use std::{
    io,
    os::fd::OwnedFd,
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use profd_proto::v1::BinaryCounts;
use profd_symbols::{Cache, Index, KernelImage, Layout, Part, Source};

use super::{
    Binary, Names,
    lanes::{Lane, Lanes},
};
use crate::{problems::Problems, sampler::PinnedFile};

/// Further ones take their turn.
const QUEUED_AHEAD: usize = 16;

/// Filled once the file has been compiled: with `None` if that failed.
pub(crate) type LayoutSlot = Arc<OnceLock<Option<Layout>>>;

/// A binary's file, and where to look for its debug information.
pub(crate) struct OpenFile {
    pub binary: Arc<Binary>,
    pub pinned: PinnedFile,
    pub path: PathBuf,
    pub root: Option<OwnedFd>,
    pub part: Part,
}

/// Which layouts a file's may have to wait for.
#[derive(Clone, Copy)]
pub(crate) enum Precedence {
    /// Those of its size. Its samples wait too, and lose nothing.
    InTurn,
    /// Only others that are ahead. Until then its samples lack what cannot be read later.
    Ahead,
}

/// Samples wait for these.
enum UrgentJob {
    Layout(OpenFile, LayoutSlot),
    Kernel { slot: Arc<OnceLock<Vec<KernelImage>>>, is_in_doubt: bool },
}

struct IndexJob(OpenFile, Layout);

/// Its threads end when it is dropped.
pub(crate) struct Compiler {
    ahead: Lane<UrgentJob>,
    urgent: Lanes<UrgentJob>,
    background: Arc<Lanes<IndexJob>>,
    shared: Arc<Shared>,
}

struct Shared {
    cache: Cache,
    problems: Problems,
    on_progress: Box<dyn Fn() + Send + Sync>,
    pending: AtomicU64,
    indexed: AtomicU64,
    reused: AtomicU64,
    failed: AtomicU64,
}

impl Compiler {
    /// `on_progress` is called whenever a slot has been filled.
    pub(crate) fn start(
        cache: Cache,
        problems: Problems,
        on_progress: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let [pending, indexed, reused, failed] = <[AtomicU64; 4]>::default();
        let on_progress = Box::new(on_progress);
        let shared =
            Arc::new(Shared { cache, problems, on_progress, pending, indexed, reused, failed });
        let ours = shared.clone();
        let background = Arc::new(Lanes::start("indexes", move |job| ours.run_index(job))?);
        let (ours, next) = (shared.clone(), background.clone());
        let run_urgent = move |job| ours.run_urgent(job, &next);
        let ahead = Lane::start("layouts", QUEUED_AHEAD, run_urgent.clone())?;
        let urgent = Lanes::start("layouts", run_urgent)?;
        Ok(Self { ahead, urgent, background, shared })
    }

    /// Compiles the layout, then the names. `None` if too many files are waiting.
    pub(crate) fn compile(&self, file: OpenFile, precedence: Precedence) -> Option<LayoutSlot> {
        let slot = LayoutSlot::default();
        self.shared.pending.fetch_add(1, Relaxed);
        let (bytes, job) = (file.pinned.version.size, UrgentJob::Layout(file, slot.clone()));
        let unplaced = match precedence {
            Precedence::Ahead => self.ahead.push(job),
            Precedence::InTurn => Some(job),
        };
        if unplaced.is_some_and(|job| !self.urgent.push(bytes, job)) {
            self.shared.pending.fetch_sub(1, Relaxed);
            return None;
        }
        Some(slot)
    }

    /// Looks for better names than the binary has, unless there is too much else to do.
    pub(crate) fn review(&self, file: OpenFile, layout: Layout) {
        if !self.background.is_busy() {
            self.background.push(file.pinned.version.size, IndexJob(file, layout));
        }
    }

    pub(crate) fn cached_kernel(&self) -> Option<KernelImage> {
        self.shared.cache.cached_kernel()
    }

    /// Reads the kernel's symbols. `None` if too many files are waiting.
    pub(crate) fn read_kernel(&self, is_in_doubt: bool) -> Option<Arc<OnceLock<Vec<KernelImage>>>> {
        let slot = Arc::new(OnceLock::new());
        // It takes about as long as a small file.
        self.urgent.push(0, UrgentJob::Kernel { slot: slot.clone(), is_in_doubt }).then_some(slot)
    }

    pub(crate) fn counts(&self) -> BinaryCounts {
        let Shared { pending, indexed, reused, failed, .. } = &*self.shared;
        let [pending, indexed, reused, failed] =
            [pending, indexed, reused, failed].map(|count| count.load(Relaxed));
        BinaryCounts { indexed, reused, pending, failed }
    }
}

impl Shared {
    fn run_urgent(&self, job: UrgentJob, background: &Lanes<IndexJob>) {
        match job {
            UrgentJob::Kernel { slot, is_in_doubt } => {
                if is_in_doubt {
                    self.cache.doubt_kernel_images();
                }
                let images = self.cache.kernel_images();
                let report = |error: &_| {
                    self.problems.report(format!("kernel frames have no names: {error}"));
                };
                slot.get_or_init(|| images.inspect_err(report).unwrap_or_default());
            }
            UrgentJob::Layout(file, slot) => {
                let binary = file.binary.clone();
                let queued = self.layout(&file).and_then(|layout| {
                    binary.identify(layout.build_id(), &layout.key().to_string());
                    slot.get_or_init(|| Some(layout.clone()));
                    let is_queued =
                        background.push(file.pinned.version.size, IndexJob(file, layout));
                    anyhow::ensure!(is_queued, "too many binaries are waiting to be indexed");
                    Ok(())
                });
                if let Err(error) = queued {
                    self.settle(&binary, Err(error));
                }
                slot.get_or_init(|| None);
            }
        }
        (self.on_progress)();
    }

    fn layout(&self, file: &OpenFile) -> anyhow::Result<Layout> {
        let (path, part) = (file.path.clone(), file.part.clone());
        let source = Source { file: file.pinned.open()?, path, root: None, part };
        let layout = self.cache.layout(&source)?;
        // Later stages compare the file with this layout's key.
        anyhow::ensure!(
            !file.pinned.was_rewritten(&source.file)?,
            "it was rewritten before it could be read"
        );
        Ok(layout)
    }

    fn run_index(&self, IndexJob(file, layout): IndexJob) {
        let OpenFile { binary, pinned, path, root, part } = file;
        let source = pinned
            .open()
            .map(|file| Source { file, path, root, part })
            .map_err(anyhow::Error::from);
        let index = |source: Source| Ok(self.cache.index(&source, &layout)?);
        let better = match binary.names() {
            Names::Pending => return self.settle(&binary, source.and_then(index)),
            Names::Indexed(current) => source
                .ok()
                .and_then(|source| self.cache.improve(&source, &layout, &current).ok()?),
            _ => source.and_then(index).ok(),
        };
        if let Some(index) = better {
            self.adopt(&binary, index);
        }
    }

    /// Ends a binary's time as pending.
    fn settle(&self, binary: &Binary, outcome: anyhow::Result<Index>) {
        match outcome {
            Ok(index) => {
                self.indexed.fetch_add(1, Relaxed);
                self.reused.fetch_add(index.was_reused().into(), Relaxed);
                self.adopt(binary, index);
            }
            Err(error) => {
                self.failed.fetch_add(1, Relaxed);
                self.problems.report(format!("{} has no names: {error}", binary.path));
                binary.set_names(Names::Unavailable);
            }
        }
        self.pending.fetch_sub(1, Relaxed);
    }

    fn adopt(&self, binary: &Binary, index: Index) {
        for warning in index.warnings() {
            self.problems.report(format!("{}: {warning}", binary.path));
        }
        binary.set_names(Names::Indexed(index));
    }
}
