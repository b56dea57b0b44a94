//! The programs that sample memory. Each is loaded when it is first wanted.

pub(super) mod uprobes;

use std::{
    os::fd::OwnedFd,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, ensure};
use aya::{
    Ebpf,
    maps::{Array, HashMap, MapData},
    programs::tp_btf::BtfTracePointLink,
};
use profd_ebpf::{
    byte_sampler::Budget,
    memory::{ALLOCATION_BUDGET, GROWTH_BUDGET, MAX_BLOCKS, REALLOCATING, SampledBlock},
    records::Counter,
};
use profd_profile::SampleType;
use zerocopy::{IntoBytes, transmute};

use super::{
    load::{Program, take_map},
    programs::Programs,
    ring::{self, Counters},
    unwinders::{Trigger, Unwinders},
};
use crate::{
    clock::Timestamp,
    sampler::{EventKind, MemorySources, Preparation, Prober, Sample},
};

pub(super) const RESIDENTS: &str = "residents";
pub(super) const ON_KILL: &str = "on_oom_kill";
const GROWTH_INTERVAL: u64 = 512 << 10;
const GROWTH_BURST: u64 = 1000;
const ALLOCATIONS: Budget =
    Budget { interval: 64 << 10, spacing: 100_000, burst: 20_000, epoch: 0 };

pub(super) struct Memory {
    shared: Arc<Shared>,
    maps: MemoryMaps,
    /// That of growth while it is followed.
    epoch: u64,
    growth: Option<BtfTracePointLink>,
    kills: Option<BtfTracePointLink>,
}

pub(super) struct MemoryMaps {
    budgets: Array<MapData, [u64; 4]>,
    blocks: HashMap<MapData, [u64; 2], u64>,
    freed: HashMap<MapData, [u64; 3], u64>,
    counters: Arc<Counters>,
}

struct Shared {
    programs: Arc<Programs>,
    unwinders: Arc<Unwinders>,
    program: Program,
    /// Whether the kernel's counts of pages were found.
    has_counts: bool,
    on_allocator: OnceLock<OwnedFd>,
}

pub(super) fn on_resize(program: Program) -> &'static str {
    match program {
        Program::Walking => "on_resize",
        Program::Copying => "on_resize_by_copy",
    }
}

impl MemoryMaps {
    pub(super) fn take(ebpf: &mut Ebpf, counters: Arc<Counters>) -> Result<Self> {
        Ok(Self {
            budgets: take_map(ebpf, "BUDGETS")?,
            blocks: take_map(ebpf, "BLOCKS")?,
            freed: take_map(ebpf, "FREED")?,
            counters,
        })
    }
}

impl Memory {
    pub(super) fn new(
        programs: Arc<Programs>,
        unwinders: Arc<Unwinders>,
        maps: MemoryMaps,
        program: Program,
        has_counts: bool,
    ) -> Self {
        let shared =
            Shared { programs, unwinders, program, has_counts, on_allocator: OnceLock::new() };
        Self { shared: shared.into(), maps, epoch: 0, growth: None, kills: None }
    }

    fn set_budget(&mut self, entry: u32, budget: Budget) -> Result<()> {
        let words: [u64; 4] = transmute!(budget);
        Ok(self.maps.budgets.set(entry, words, 0)?)
    }
}

impl Shared {
    fn prepare(&self, sample_type: SampleType) -> Result<()> {
        ensure!(self.has_counts, "this kernel counts a process's pages in a way that is not known");
        match sample_type {
            SampleType::Cpu | SampleType::OffCpu => Ok(()),
            SampleType::Memory => {
                self.programs.load_tracepoint(on_resize(self.program), "rss_stat")?;
                self.unwinders.follow(Trigger::Growth);
                Ok(())
            }
            SampleType::Resident => {
                // The two are mostly wanted together, and share the parsing. A failure shows when kills are.
                let _types = (!self.programs.is_loaded(RESIDENTS)).then(|| self.programs.kernel_types());
                self.prepare(SampleType::OomKill).ok();
                self.programs.load_task_iterator(RESIDENTS).map(drop)
            }
            SampleType::OomKill => (self.programs.load_tracepoint(ON_KILL, "mark_victim").map(drop))
                .ok().context("this kernel's tracepoint mark_victim does not give the task; upgrade to Linux 6.9, or to a current release of an older series"),
            SampleType::Alloc | SampleType::Heap => self.programs.load_task_iterator(RESIDENTS).and_then(|_| self.load_uprobes()),
        }
    }

    fn load_uprobes(&self) -> Result<()> {
        if self.on_allocator.get().is_none() {
            ensure!(
                self.program == Program::Walking,
                "that needs Linux 6.6 or later, and copy_stacks off"
            );
            let program = self.unwinders.maps.load("on_allocator")?;
            uprobes::require(&program)?;
            self.unwinders.follow(Trigger::Allocation);
            self.on_allocator.get_or_init(|| program);
        }
        Ok(())
    }
}

impl MemorySources for Memory {
    fn preparation(&self, sample_type: SampleType) -> Preparation {
        let shared = self.shared.clone();
        Arc::new(move || shared.prepare(sample_type))
    }

    fn follow_growth(&mut self, rate: u32) -> Result<()> {
        let Some(spacing) = 1_000_000_000_u64.checked_div(rate.into()) else {
            self.growth = None;
            return Ok(());
        };
        self.epoch += u64::from(self.growth.is_none());
        self.set_budget(
            GROWTH_BUDGET,
            Budget { interval: GROWTH_INTERVAL, spacing, burst: GROWTH_BURST, epoch: self.epoch },
        )?;
        if self.growth.is_none() {
            self.growth = Some(self.shared.programs.attach(on_resize(self.shared.program))?);
        }
        Ok(())
    }

    fn follow_kills(&mut self) -> Result<()> {
        if self.kills.is_none() {
            self.kills = Some(self.shared.programs.attach(ON_KILL)?);
        }
        Ok(())
    }

    fn residents(&mut self) -> Result<Vec<Sample>> {
        let mut events = Vec::new();
        let records = self.shared.programs.iterate(RESIDENTS)?;
        ring::decode_census(records.as_bytes(), &mut events)
            .context("the sizes are not well formed")?;
        let sample = |kind| if let EventKind::Sample(sample) = kind { Some(*sample) } else { None };
        Ok(events.into_iter().filter_map(|event| sample(event.kind)).collect())
    }

    fn reset_allocations(&mut self) -> Result<()> {
        for block in
            self.maps.blocks.keys().take(MAX_BLOCKS as usize).collect::<Result<Vec<_>, _>>()?
        {
            self.maps.blocks.remove(&block).ok();
        }
        self.set_budget(ALLOCATION_BUDGET, Budget { epoch: Timestamp::now().0, ..ALLOCATIONS })
    }

    fn prober(&self) -> Prober {
        let shared = self.shared.clone();
        Arc::new(move |pid, file, functions| {
            uprobes::attach(
                shared.on_allocator.get().context("the program is not loaded")?,
                pid,
                file,
                functions,
            )
        })
    }

    fn freed(&self, sampled: SampledBlock) -> Option<Timestamp> {
        let is_live =
            || self.maps.blocks.get(&transmute!(sampled.block), 0).ok() == Some(sampled.time);
        let freed =
            (!is_live()).then(|| self.maps.freed.get(&transmute!(sampled), 0).unwrap_or(0))?;
        // A `realloc` may have failed meanwhile.
        (freed != REALLOCATING && !is_live()).then_some(Timestamp(freed))
    }

    fn lost(&self, sample_type: SampleType) -> u64 {
        let counters: &[Counter] = match sample_type {
            SampleType::Memory => &[Counter::LostGrowth],
            SampleType::OomKill => &[Counter::LostKills],
            SampleType::Alloc => &[Counter::LostAllocations],
            SampleType::Heap => &[Counter::LostAllocations, Counter::LostBlocks],
            SampleType::Cpu | SampleType::OffCpu | SampleType::Resident => &[],
        };
        counters.iter().map(|&it| self.maps.counters.get(it)).sum()
    }
}
