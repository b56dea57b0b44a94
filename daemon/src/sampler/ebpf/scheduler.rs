//! The programs that follow threads off their CPUs. They are loaded when they are first wanted.

use std::sync::Arc;

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, MapData},
    programs::{BtfTracePoint, Iter, tp_btf::BtfTracePointLink},
};
use parking_lot::{Mutex, MutexGuard};
use zerocopy::IntoBytes;

use super::{
    load::{Program, iterate, named, take_map},
    ring,
    unwinders::{Trigger, Unwinders},
};
use crate::sampler::{Event, Preparation, Scheduler};

pub(super) const CENSUS: &str = "census";
/// The rate that makes a census free what is kept for each thread.
const FORGET: u32 = 0;

pub(super) struct Tracepoints {
    /// Locked for long only while a program is being loaded.
    ebpf: Arc<Mutex<Ebpf>>,
    unwinders: Arc<Unwinders>,
    program: Program,
    rate: Array<MapData, u64>,
    links: Vec<BtfTracePointLink>,
}

/// Each program's name, and its tracepoint.
pub(super) fn hooks(program: Program) -> [(&'static str, &'static str); 4] {
    let on_switch = match program {
        Program::Walking => "on_switch",
        Program::Copying => "on_switch_by_copy",
    };
    [
        ("on_new_thread", "task_newtask"),
        ("on_waking", "sched_waking"),
        ("on_wakeup", "sched_wakeup"),
        (on_switch, "sched_switch"),
    ]
}

impl Tracepoints {
    pub(super) fn new(
        ebpf: Arc<Mutex<Ebpf>>,
        unwinders: Arc<Unwinders>,
        program: Program,
    ) -> Result<Self> {
        let rate = take_map(&mut ebpf.lock(), "SWITCH_RATE")?;
        Ok(Self { ebpf, unwinders, program, rate, links: Vec::new() })
    }

    /// All of the object's programs, unless some are being loaded.
    pub(super) fn programs(&self) -> Option<MutexGuard<'_, Ebpf>> {
        self.ebpf.try_lock()
    }

    fn visit_threads(&self) -> Result<Vec<u64>> {
        iterate(&mut self.ebpf.lock(), CENSUS)
    }
}

impl Scheduler for Tracepoints {
    fn preparation(&self) -> Preparation {
        let (ebpf, unwinders, program) = (self.ebpf.clone(), self.unwinders.clone(), self.program);
        Arc::new(move || {
            load(&mut ebpf.lock(), program, &unwinders)
                .context("the kernel refused the eBPF programs for its scheduler")?;
            unwinders.follow(Trigger::Switch);
            Ok(())
        })
    }

    fn attach(&mut self, rate: u32) -> Result<()> {
        // A thread that started during the last detaching may have kept its state.
        self.detach()?;
        self.set_rate(rate)?;
        let mut ebpf = self.ebpf.lock();
        let attach = |(name, tracepoint)| {
            let program: &mut BtfTracePoint = named(&mut ebpf, name)?;
            let link =
                program.attach().with_context(|| format!("cannot attach to {tracepoint}"))?;
            Ok(program.take_link(link)?)
        };
        self.links = hooks(self.program).into_iter().map(attach).collect::<Result<_>>()?;
        Ok(())
    }

    fn set_rate(&mut self, rate: u32) -> Result<()> {
        Ok(self.rate.set(0, u64::from(rate), 0)?)
    }

    fn take_census(&mut self, events: &mut Vec<Event>) -> Result<()> {
        ring::decode_census(self.visit_threads()?.as_bytes(), events)
            .context("the census is not well formed")
    }

    fn detach(&mut self) -> Result<()> {
        self.links.clear();
        self.set_rate(FORGET)?;
        self.visit_threads().map(drop)
    }
}

/// The census comes last, so once that is loaded, all are.
fn load(ebpf: &mut Ebpf, program: Program, unwinders: &Unwinders) -> Result<()> {
    if named::<Iter>(ebpf, CENSUS)?.fd().is_ok() {
        return Ok(());
    }
    let types = unwinders.kernel_types()?;
    for (name, tracepoint) in hooks(program) {
        let hook: &mut BtfTracePoint = named(ebpf, name)?;
        if hook.fd().is_err() {
            hook.load(tracepoint, &types).context(name)?;
        }
    }
    named::<Iter>(ebpf, CENSUS)?.load("task", &types).context(CENSUS)
}
