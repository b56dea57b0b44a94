//! The programs that follow threads off their CPUs. They are loaded when they are first wanted.

use std::sync::Arc;

use anyhow::{Context, Result};
use aya::{
    maps::{Array, MapData},
    programs::tp_btf::BtfTracePointLink,
};
use zerocopy::IntoBytes;

use super::{
    load::Program,
    programs::Programs,
    ring,
    unwinders::{Trigger, Unwinders},
};
use crate::sampler::{Event, Preparation, Scheduler};

pub(super) const CENSUS: &str = "census";
/// The rate that makes a census free what is kept for each thread.
const FORGET: u32 = 0;

pub(super) struct Tracepoints {
    programs: Arc<Programs>,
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
        programs: Arc<Programs>,
        unwinders: Arc<Unwinders>,
        rate: Array<MapData, u64>,
        program: Program,
    ) -> Self {
        Self { programs, unwinders, program, rate, links: Vec::new() }
    }
}

impl Scheduler for Tracepoints {
    fn preparation(&self) -> Preparation {
        let (programs, unwinders) = (self.programs.clone(), self.unwinders.clone());
        let program = self.program;
        Arc::new(move || {
            load(&programs, program)
                .context("the kernel refused the eBPF programs for its scheduler")?;
            unwinders.follow(Trigger::Switch);
            Ok(())
        })
    }

    fn attach(&mut self, rate: u32) -> Result<()> {
        // A thread that started during the last detaching may have kept its state.
        self.detach()?;
        self.set_rate(rate)?;
        let attach = |(name, tracepoint)| {
            self.programs.attach(name).with_context(|| format!("cannot attach to {tracepoint}"))
        };
        self.links = hooks(self.program).into_iter().map(attach).collect::<Result<_>>()?;
        Ok(())
    }

    fn set_rate(&mut self, rate: u32) -> Result<()> {
        Ok(self.rate.set(0, u64::from(rate), 0)?)
    }

    fn take_census(&mut self, events: &mut Vec<Event>) -> Result<()> {
        ring::decode_census(self.programs.iterate(CENSUS)?.as_bytes(), events)
            .context("the census is not well formed")
    }

    fn detach(&mut self) -> Result<()> {
        self.links.clear();
        self.set_rate(FORGET)?;
        self.programs.iterate(CENSUS).map(drop)
    }
}

/// The census comes last, so once that is loaded, all are.
fn load(programs: &Programs, program: Program) -> Result<()> {
    if programs.is_loaded(CENSUS) {
        return Ok(());
    }
    // Held, so that they are parsed once for all five.
    let _types = programs.kernel_types()?;
    for (name, tracepoint) in hooks(program) {
        programs.load_tracepoint(name, tracepoint)?;
    }
    programs.load_task_iterator(CENSUS).map(drop)
}
