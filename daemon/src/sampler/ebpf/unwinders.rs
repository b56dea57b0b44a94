//! Loads each interpreter's unwinder when a process first needs it, off the sampling thread.

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use aya::{
    Btf, Ebpf,
    maps::{MapData, ProgramArray},
    programs::{BtfTracePoint, PerfEvent},
    util::KernelVersion,
};
use profd_runtimes::interpreter::UnwinderId;

use super::load::{named, take_map};
use crate::locks::lock;

pub(super) struct Unwinders {
    ebpf: Arc<Mutex<Ebpf>>,
    /// For ticks and for switches. The kernel empties each when it is closed.
    arrays: Mutex<[ProgramArray<MapData>; 2]>,
    /// By id.
    states: [State; UnwinderId::LIMIT as usize],
    follows_switches: AtomicBool,
}

#[derive(Default)]
struct State {
    is_wanted: AtomicBool,
    refusal: OnceLock<String>,
}

/// arm64's compiler learned to mix them with calls in 6.0.
pub(super) fn has_tail_calls() -> bool {
    cfg!(target_arch = "x86_64")
        || KernelVersion::current().is_ok_and(|it| it >= KernelVersion::new(6, 0, 0))
}

impl Unwinders {
    pub(super) fn take(ebpf: Arc<Mutex<Ebpf>>) -> Result<Arc<Self>> {
        let take = |name| take_map(&mut lock(&ebpf), name);
        let arrays = [take("TICK_UNWINDERS")?, take("SWITCH_UNWINDERS")?].into();
        let (states, follows_switches) = Default::default();
        Ok(Arc::new(Self { ebpf, arrays, states, follows_switches }))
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

    /// From now on, each is loaded for switches too. This may take long.
    pub(super) fn follow_switches(&self) {
        self.follows_switches.store(true, SeqCst);
        for (id, _) in (0..).zip(&self.states).filter(|(_, state)| state.is_wanted.load(SeqCst)) {
            self.load(id);
        }
    }

    fn load(&self, id: u32) {
        if let Err(error) = self.load_for_ticks(id).and_then(|()| self.load_for_switches(id)) {
            tracing::error!("the kernel refused an interpreter's unwinder: {error:#}");
            self.states[id as usize].refusal.get_or_init(|| error.root_cause().to_string());
        }
    }

    fn load_for_ticks(&self, id: u32) -> Result<()> {
        let mut ebpf = lock(&self.ebpf);
        let program: &mut PerfEvent = named(&mut ebpf, &format!("unwind_tick_{id}"))?;
        if program.fd().is_err() {
            program.load()?;
            lock(&self.arrays)[0].set(id, program.fd()?, 0)?;
        }
        Ok(())
    }

    fn load_for_switches(&self, id: u32) -> Result<()> {
        let name = format!("unwind_switch_{id}");
        let is_loaded = |ebpf: &Ebpf| ebpf.program(&name).is_some_and(|it| it.fd().is_ok());
        if !self.follows_switches.load(SeqCst) || is_loaded(&lock(&self.ebpf)) {
            return Ok(());
        }
        let (types, mut ebpf) = (Btf::from_sys_fs()?, lock(&self.ebpf));
        if !is_loaded(&ebpf) {
            let program: &mut BtfTracePoint = named(&mut ebpf, &name)?;
            program.load("sched_switch", &types).context(name)?;
            lock(&self.arrays)[1].set(id, program.fd()?, 0)?;
        }
        Ok(())
    }
}
