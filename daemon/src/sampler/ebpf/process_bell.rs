//! Rings for the side-band records of one CPU, but only while the daemon waits for them.
//!
//! Each ring interrupts the CPU, and a buffer's threshold for ringing cannot be changed. So this
//! one gets a copy of the records, and is left full, which silences it, while nobody listens.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use super::sideband::records_of;

pub(super) struct ProcessBell {
    page: perf_event::Sampler,
}

impl ProcessBell {
    pub(super) fn open(cpu: u32) -> io::Result<Self> {
        let mut page = records_of(cpu).wakeup_watermark(1).build()?.sampled(1)?;
        page.enable()?;
        Ok(Self { page })
    }

    #[allow(unsafe_code, reason = "the perf crate offers only raw descriptors")]
    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as its buffer, which the result borrows.
        unsafe { BorrowedFd::borrow_raw(self.page.as_raw_fd()) }
    }

    /// It rings for the next records, until they have filled its page.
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
    use std::process::Command;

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

    fn rings_for_a_process(bell: BorrowedFd) -> bool {
        let has_rung = || {
            let mut bell = [PollFd::from_borrowed_fd(bell, PollFlags::IN)];
            poll(&mut bell, Some(&Timespec::default())).unwrap() > 0
        };
        has_rung();
        run_a_process();
        has_rung()
    }

    #[test]
    fn it_falls_silent_in_a_storm_until_it_is_armed_and_no_record_is_missed() {
        let cpu = stay();
        let opened = ProcessBell::open(cpu).and_then(|it| Ok((it, Sideband::open(cpu, None)?)));
        let (mut bell, mut sideband) = match opened {
            Ok(both) => both,
            Err(error) => return skip(&format!("no perf events: {error}")).unwrap_or(()),
        };
        assert!((0..1000).any(|_| !rings_for_a_process(bell.descriptor())), "it rings for ever");

        let mut events = Vec::new();
        sideband.drain(&mut events);
        let child = run_a_process();
        assert!((0..1000).all(|_| sideband.has_records()), "looking takes records away");
        sideband.drain(&mut events);
        assert!(events.iter().any(|it| matches!(it.kind, EventKind::Exec(pid) if pid == child)));

        // Another test's processes may use up its page first.
        assert!((0..100).any(|_| {
            bell.arm();
            rings_for_a_process(bell.descriptor())
        }));
    }

    #[test]
    fn the_samplers_doorbell_goes_on_ringing() {
        let mut sampler = match EbpfSampler::open(&Options::default()) {
            Ok(sampler) => sampler,
            Err(error) => return skip(&format!("{error:#}")).unwrap_or(()),
        };
        let mut rings = || {
            while sampler.drain(&mut Vec::new()) != Drained::All {}
            sampler.doorbell().is_some_and(rings_for_a_process)
        };
        stay();
        // Far more records than a page holds. Another test's processes may spoil any one try.
        assert!((0..300).all(|_| (0..100).any(|_| rings())));
    }
}
