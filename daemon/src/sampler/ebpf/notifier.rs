//! Wakes the daemon for the side-band records of one CPU, but only while it is armed.
//!
//! Each wakeup interrupts the CPU, and a perf buffer's wakeup threshold cannot be changed. So this
//! one-page buffer gets a copy of the records, and is muted by being left full.

use std::{io, os::fd::BorrowedFd};

use super::{perf, sideband::records_of};

pub(super) struct Notifier {
    page: perf_event::Sampler,
}

impl Notifier {
    pub(super) fn open(cpu: u32) -> io::Result<Self> {
        let mut page = records_of(cpu).wakeup_watermark(1).build()?.sampled(1)?;
        page.enable()?;
        Ok(Self { page })
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        perf::descriptor(&self.page)
    }

    /// It fires for the next records, until they have filled its page.
    pub(super) fn arm(&mut self) {
        let mut left = rustix::param::page_size();
        while left > 0
            && let Some(record) = self.page.next_record()
        {
            left = left.saturating_sub(record.len() + size_of::<u64>());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{os::fd::AsFd, process::Command};

    use rustix::{
        event::{PollFd, PollFlags, Timespec, poll},
        thread::{CpuSet, sched_getcpu, sched_setaffinity},
    };

    use super::*;
    use crate::{
        sampler::{
            Drained, EventKind, Options, Pid, Sampler,
            ebpf::{EbpfSampler, sideband::Sideband},
        },
        testing::skip,
    };

    /// Keeps this thread and its children on one CPU.
    fn stay() -> u32 {
        let (cpu, mut only) = (sched_getcpu(), CpuSet::new());
        only.set(cpu);
        sched_setaffinity(None, &only).unwrap();
        cpu.try_into().unwrap()
    }

    fn run_a_process() -> Pid {
        let mut child = Command::new("true").spawn().unwrap();
        assert!(child.wait().unwrap().success());
        child.id()
    }

    fn fires_for_a_process(notifier: BorrowedFd) -> bool {
        let has_fired = || {
            let mut notifier = [PollFd::from_borrowed_fd(notifier, PollFlags::IN)];
            poll(&mut notifier, Some(&Timespec::default())).unwrap() > 0
        };
        has_fired();
        run_a_process();
        has_fired()
    }

    #[test]
    fn it_falls_silent_in_a_storm_until_it_is_armed_and_no_record_is_missed() {
        let cpu = stay();
        let opened = Notifier::open(cpu).and_then(|it| Ok((it, Sideband::open(cpu, None)?)));
        let (mut notifier, mut sideband) = match opened {
            Ok(both) => both,
            Err(error) => return skip(&format!("no perf events: {error}")).unwrap_or(()),
        };
        assert!(
            (0..1000).any(|_| !fires_for_a_process(notifier.descriptor())),
            "it is never muted"
        );

        let mut events = Vec::new();
        sideband.drain(&mut events);
        let child = run_a_process();
        assert!((0..1000).all(|_| sideband.has_records()), "looking takes records away");
        sideband.drain(&mut events);
        assert!(events.iter().any(|it| matches!(it.kind, EventKind::Exec(pid) if pid == child)));

        // Another test's processes may use up its page first.
        assert!((0..100).any(|_| {
            notifier.arm();
            fires_for_a_process(notifier.descriptor())
        }));
    }

    #[test]
    fn the_sampler_can_arm_its_notifiers_again_and_again() {
        let mut sampler = match EbpfSampler::open(&Options::default()) {
            Ok(sampler) => sampler,
            Err(error) => return skip(&format!("{error:#}")).unwrap_or(()),
        };
        let mut fires = || {
            while sampler.drain(&mut Vec::new()) != Drained::All {}
            sampler.cpus.arm() && fires_for_a_process(sampler.cpus.epoll.as_fd())
        };
        stay();
        // Far more records than a page holds. Another test's processes may spoil any one try.
        assert!((0..300).all(|_| (0..100).any(|_| fires())));
    }
}
