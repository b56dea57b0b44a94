//! Loads each interpreter's unwinder when a process first needs it, off the sampling thread.

use std::{
    os::fd::AsFd,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use aya::{
    Btf, Ebpf,
    programs::{BtfTracePoint, PerfEvent},
    util::KernelVersion,
};
use parking_lot::Mutex;
use profd_runtimes::interpreter::UnwinderId;

use super::{load::named, memory::uprobes::Maps};

pub(super) struct Unwinders {
    ebpf: Arc<Mutex<Ebpf>>,
    pub maps: Maps,
    /// By id.
    states: [State; UnwinderId::LIMIT as usize],
    is_followed: [AtomicBool; Trigger::ALL.len()],
    kernel_types: Mutex<Weak<Btf>>,
}

/// What causes a sample. A tail call has to go to a program for the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trigger {
    Tick,
    Switch,
    Growth,
    Allocation,
}

impl Trigger {
    const ALL: [Self; 4] = [Self::Tick, Self::Switch, Self::Growth, Self::Allocation];

    fn name(self) -> &'static str {
        ["tick", "switch", "growth", "allocation"][self as usize]
    }
}

#[derive(Default)]
struct State {
    is_wanted: AtomicBool,
    is_loaded: Mutex<[bool; Trigger::ALL.len()]>,
    refusal: OnceLock<String>,
}

/// arm64's compiler learned to mix them with calls in 6.0.
pub(super) fn has_tail_calls() -> bool {
    cfg!(target_arch = "x86_64")
        || KernelVersion::current().is_ok_and(|it| it >= KernelVersion::new(6, 0, 0))
}

impl Unwinders {
    pub(super) fn new(ebpf: Arc<Mutex<Ebpf>>, maps: Maps) -> Arc<Self> {
        let (states, is_followed, kernel_types) = Default::default();
        Arc::new(Self { ebpf, maps, states, is_followed, kernel_types })
    }

    /// An error says why an earlier attempt has failed.
    pub(super) fn require(self: &Arc<Self>, id: UnwinderId) -> Result<()> {
        if id == UnwinderId::CPYTHON {
            return Ok(());
        }
        ensure!(has_tail_calls(), "this kernel lacks tail calls; use Linux 6.0 or later");
        let state = &self.states[id.0 as usize];
        if let Some(refusal) = state.refusal.get() {
            bail!("the kernel refused its unwinder: {refusal}");
        }
        if !state.is_wanted.load(SeqCst) {
            let all = self.clone();
            thread::Builder::new().name("eBPF loader".into()).spawn(move || all.load(id.0))?;
            state.is_wanted.store(true, SeqCst);
        }
        Ok(())
    }

    /// From now on, each is loaded for these samples too. This may take long.
    pub(super) fn follow(&self, trigger: Trigger) {
        if !self.is_followed[trigger as usize].swap(true, SeqCst) {
            for (id, _) in (0..).zip(&self.states).filter(|(_, state)| state.is_wanted.load(SeqCst))
            {
                self.load(id);
            }
        }
    }

    /// Parsing them takes longer than most loads do, and holding them takes megabytes. So they last for as
    /// long as anyone has them.
    pub(super) fn kernel_types(&self) -> Result<Arc<Btf>> {
        let mut known = self.kernel_types.lock();
        let types = known.upgrade().map_or_else(|| Btf::from_sys_fs().map(Arc::new), Ok)?;
        *known = Arc::downgrade(&types);
        Ok(types)
    }

    fn load(&self, id: u32) {
        let state = &self.states[id as usize];
        let mut is_loaded = state.is_loaded.lock();
        for trigger in Trigger::ALL {
            if (trigger == Trigger::Tick || self.is_followed[trigger as usize].load(SeqCst))
                && !std::mem::replace(&mut is_loaded[trigger as usize], true)
                && let Err(error) = self.load_for(trigger, id)
            {
                tracing::error!("the kernel refused an interpreter's unwinder: {error:#}");
                state.refusal.get_or_init(|| error.root_cause().to_string());
            }
        }
    }

    fn load_for(&self, trigger: Trigger, id: u32) -> Result<()> {
        let (name, array) = (
            format!("unwind_{}_{id}", trigger.name()),
            format!("{}_UNWINDERS", trigger.name().to_uppercase()),
        );
        let tracepoint = |tracepoint| {
            let (types, mut ebpf) = (self.kernel_types()?, self.ebpf.lock());
            let program: &mut BtfTracePoint = named(&mut ebpf, &name)?;
            program.load(tracepoint, &types)?;
            anyhow::Ok(program.fd()?.as_fd().try_clone_to_owned()?)
        };
        let program = match trigger {
            Trigger::Tick => {
                let mut ebpf = self.ebpf.lock();
                let program: &mut PerfEvent = named(&mut ebpf, &name)?;
                program.load()?;
                program.fd()?.as_fd().try_clone_to_owned()?
            }
            Trigger::Switch => tracepoint("sched_switch")?,
            Trigger::Growth => tracepoint("rss_stat")?,
            Trigger::Allocation => self.maps.load(&name)?,
        };
        self.maps.set_program(&array, id, &program).context(name)
    }
}
