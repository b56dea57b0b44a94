//! The programs that sample memory. Each is loaded when it is first wanted.

pub(super) mod uprobes;

use std::{
    os::fd::OwnedFd,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, ensure};
use aya::{
    Btf, Ebpf,
    maps::{Array, HashMap, MapData},
    programs::{BtfTracePoint, Iter, tp_btf::BtfTracePointLink},
};
use parking_lot::Mutex;
use profd_ebpf::{
    byte_sampler::Budget,
    memory::{ALLOCATION_BUDGET, GROWTH_BUDGET, MAX_BLOCKS, REALLOCATING, SampledBlock},
    records::Counter,
};
use profd_profile::SampleType;
use zerocopy::{IntoBytes, transmute};

use super::{
    load::{Program, iterate, named, take_map},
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
    budgets: Array<MapData, [u64; 4]>,
    blocks: HashMap<MapData, [u64; 2], u64>,
    freed: HashMap<MapData, [u64; 3], u64>,
    counters: Arc<Counters>,
    /// That of growth while it is followed.
    epoch: u64,
    growth: Option<BtfTracePointLink>,
    kills: Option<BtfTracePointLink>,
}

struct Shared {
    ebpf: Arc<Mutex<Ebpf>>,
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

impl Memory {
    pub(super) fn take(
        ebpf: Arc<Mutex<Ebpf>>,
        unwinders: Arc<Unwinders>,
        counters: Arc<Counters>,
        program: Program,
        has_counts: bool,
    ) -> Result<Self> {
        let budgets = take_map(&mut ebpf.lock(), "BUDGETS")?;
        let blocks = take_map(&mut ebpf.lock(), "BLOCKS")?;
        let freed = take_map(&mut ebpf.lock(), "FREED")?;
        let shared =
            Shared { ebpf, unwinders, program, has_counts, on_allocator: OnceLock::new() }.into();
        Ok(Self { shared, budgets, blocks, freed, counters, epoch: 0, growth: None, kills: None })
    }

    fn attach(&self, name: &str) -> Result<BtfTracePointLink> {
        let mut ebpf = self.shared.ebpf.lock();
        let program: &mut BtfTracePoint = named(&mut ebpf, name)?;
        let link = program.attach()?;
        Ok(program.take_link(link)?)
    }

    fn set_budget(&mut self, entry: u32, budget: Budget) -> Result<()> {
        let words: [u64; 4] = transmute!(budget);
        Ok(self.budgets.set(entry, words, 0)?)
    }
}

impl Shared {
    fn prepare(&self, sample_type: SampleType) -> Result<()> {
        ensure!(self.has_counts, "this kernel counts a process's pages in a way that is not known");
        match sample_type {
            SampleType::Cpu | SampleType::OffCpu => Ok(()),
            SampleType::Memory => {
                self.load_tracepoint(on_resize(self.program), "rss_stat")?;
                self.unwinders.follow(Trigger::Growth);
                Ok(())
            }
            SampleType::Resident => {
                // The two are mostly wanted together, and share the parsing. A failure shows when kills are.
                let _types = (!self.is_loaded(RESIDENTS)).then(|| self.unwinders.kernel_types());
                self.prepare(SampleType::OomKill).ok();
                self.load_iterator()
            }
            SampleType::OomKill => (self.load_tracepoint(ON_KILL, "mark_victim"))
                .ok().context("this kernel's tracepoint mark_victim does not give the task; upgrade to Linux 6.9, or to a current release of an older series"),
            SampleType::Alloc | SampleType::Heap => self.load_iterator().and_then(|()| self.load_uprobes()),
        }
    }

    fn is_loaded(&self, name: &str) -> bool {
        self.ebpf.lock().program(name).is_some_and(|it| it.fd().is_ok())
    }

    fn load_tracepoint(&self, name: &str, tracepoint: &str) -> Result<()> {
        self.load(name, |ebpf, types| {
            Ok(named::<BtfTracePoint>(ebpf, name)?.load(tracepoint, types)?)
        })
    }

    fn load_iterator(&self) -> Result<()> {
        self.load(RESIDENTS, |ebpf, types| Ok(named::<Iter>(ebpf, RESIDENTS)?.load("task", types)?))
    }

    fn load(&self, name: &str, load: impl FnOnce(&mut Ebpf, &Btf) -> Result<()>) -> Result<()> {
        if self.is_loaded(name) {
            return Ok(());
        }
        let types = self.unwinders.kernel_types()?;
        let outcome = load(&mut self.ebpf.lock(), &types);
        // Another thread may have been first.
        outcome
            .or_else(|error| self.is_loaded(name).then_some(()).ok_or(error))
            .with_context(|| format!("the kernel refused {name}"))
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
            self.growth = Some(self.attach(on_resize(self.shared.program))?);
        }
        Ok(())
    }

    fn follow_kills(&mut self) -> Result<()> {
        if self.kills.is_none() {
            self.kills = Some(self.attach(ON_KILL)?);
        }
        Ok(())
    }

    fn residents(&mut self) -> Result<Vec<Sample>> {
        let mut events = Vec::new();
        let records = iterate(&mut self.shared.ebpf.lock(), RESIDENTS)?;
        ring::decode_census(records.as_bytes(), &mut events)
            .context("the sizes are not well formed")?;
        let sample = |kind| if let EventKind::Sample(sample) = kind { Some(*sample) } else { None };
        Ok(events.into_iter().filter_map(|event| sample(event.kind)).collect())
    }

    fn reset_allocations(&mut self) -> Result<()> {
        for block in self.blocks.keys().take(MAX_BLOCKS as usize).collect::<Result<Vec<_>, _>>()? {
            self.blocks.remove(&block).ok();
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
        let is_live = || self.blocks.get(&transmute!(sampled.block), 0).ok() == Some(sampled.time);
        let freed = (!is_live()).then(|| self.freed.get(&transmute!(sampled), 0).unwrap_or(0))?;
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
        counters.iter().map(|&it| self.counters.get(it)).sum()
    }
}
