//! Loads each interpreter's unwinder when a process first needs it, off the sampling thread.

use std::{
    os::fd::AsFd,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use aya::util::KernelVersion;
use parking_lot::Mutex;
use profd_runtimes::interpreter::UnwinderId;

use super::{memory::uprobes::Maps, programs::Programs};

pub(super) struct Unwinders {
    programs: Arc<Programs>,
    pub maps: Maps,
    /// By id.
    states: [State; UnwinderId::LIMIT as usize],
    is_followed: [AtomicBool; Trigger::ALL.len()],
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
    pub(super) fn new(programs: Arc<Programs>, maps: Maps) -> Arc<Self> {
        let (states, is_followed) = Default::default();
        Arc::new(Self { programs, maps, states, is_followed })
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
        let program: Box<dyn AsFd> = match trigger {
            Trigger::Tick => Box::new(self.programs.load_for_ticks(&name)?),
            Trigger::Switch => Box::new(self.programs.load_tracepoint(&name, "sched_switch")?),
            Trigger::Growth => Box::new(self.programs.load_tracepoint(&name, "rss_stat")?),
            Trigger::Allocation => Box::new(self.maps.load(&name)?),
        };
        self.maps.set_program(&array, id, program.as_fd()).context(name)
    }
}
