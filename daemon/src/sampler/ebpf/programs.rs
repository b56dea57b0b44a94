//! The object's programs. Each has its own lock, since loading one can take seconds, during which
//! the sampling thread has to go on using the others.

use std::{
    io::Read,
    sync::{Arc, Weak},
};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf,
    programs::{
        BtfTracePoint, Iter, PerfEvent, Program, ProgramFd, ProgramInfo, tp_btf::BtfTracePointLink,
    },
};
use foldhash::HashMap;
use parking_lot::Mutex;
use self_cell::{MutBorrow, self_cell};

type ByName<'a> = HashMap<&'a str, Mutex<&'a mut Program>>;

self_cell!(
    struct Object {
        owner: MutBorrow<Ebpf>,
        #[not_covariant]
        dependent: ByName,
    }
);

/// Loading a program that is loaded already does nothing.
pub(super) struct Programs {
    object: Object,
    kernel_types: Mutex<Weak<Btf>>,
}

impl Programs {
    pub(super) fn new(ebpf: Ebpf) -> Self {
        let object = Object::new(MutBorrow::new(ebpf), |ebpf| {
            ebpf.borrow_mut().programs_mut().map(|(name, it)| (name, Mutex::new(it))).collect()
        });
        Self { object, kernel_types: Mutex::default() }
    }

    fn with<T>(&self, name: &str, work: impl FnOnce(&mut Program) -> Result<T>) -> Result<T> {
        self.object.with_dependent(|_, all| {
            work(&mut all.get(name).with_context(|| format!("no eBPF program {name}"))?.lock())
        })
    }

    /// Parsing them takes longer than most loads do, and holding them takes megabytes. So they last for as
    /// long as anyone has them.
    pub(super) fn kernel_types(&self) -> Result<Arc<Btf>> {
        let mut known = self.kernel_types.lock();
        let types = known.upgrade().map_or_else(|| Btf::from_sys_fs().map(Arc::new), Ok)?;
        *known = Arc::downgrade(&types);
        Ok(types)
    }

    pub(super) fn is_loaded(&self, name: &str) -> bool {
        self.with(name, |program| Ok(program.fd().is_ok())).unwrap_or(false)
    }

    fn load(&self, name: &str, load: impl FnOnce(&mut Program) -> Result<()>) -> Result<ProgramFd> {
        self.with(name, |program| {
            if program.fd().is_err() {
                load(program).with_context(|| format!("the kernel refused {name}"))?;
            }
            Ok(program.fd()?.try_clone()?)
        })
    }

    pub(super) fn load_for_ticks(&self, name: &str) -> Result<ProgramFd> {
        self.load(name, |program| Ok(<&mut PerfEvent>::try_from(program)?.load()?))
    }

    pub(super) fn load_tracepoint(&self, name: &str, tracepoint: &str) -> Result<ProgramFd> {
        self.load(name, |program| {
            Ok(<&mut BtfTracePoint>::try_from(program)?.load(tracepoint, &*self.kernel_types()?)?)
        })
    }

    pub(super) fn load_task_iterator(&self, name: &str) -> Result<ProgramFd> {
        self.load(name, |program| {
            Ok(<&mut Iter>::try_from(program)?.load("task", &*self.kernel_types()?)?)
        })
    }

    pub(super) fn attach(&self, name: &str) -> Result<BtfTracePointLink> {
        self.with(name, |program| {
            let program: &mut BtfTracePoint = program.try_into()?;
            let link = program.attach()?;
            Ok(program.take_link(link)?)
        })
    }

    /// All that an iterator writes.
    pub(super) fn iterate(&self, name: &str) -> Result<Vec<u64>> {
        self.with(name, |program| {
            let iterator: &mut Iter = program.try_into()?;
            let (link, mut bytes) = (iterator.attach()?, Vec::new());
            iterator.take_link(link)?.into_file()?.read_to_end(&mut bytes)?;
            Ok(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
        })
    }

    pub(super) fn info(&self, name: &str) -> Result<ProgramInfo> {
        self.with(name, |program| Ok(program.info()?))
    }
}
