//! Rings for a miss that is news, and for a ring that is filling.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use aya::{
    Ebpf,
    maps::{Array, MapData},
};
use rustix::event::epoll;
use zerocopy::transmute;

use super::load::take_map;
use crate::sampler::RoutineNames;

pub(super) struct Alarm {
    epoll: OwnedFd,
    map: Array<MapData, [u8; size_of::<RoutineNames>()]>,
    routine: RoutineNames,
}

impl Alarm {
    pub(super) fn take(ebpf: &mut Ebpf, ring: BorrowedFd) -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        // A busy ring is never empty, so by its level it would ring for ever.
        let woken = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&epoll, ring, epoll::EventData::new_u64(0), woken)?;
        Ok(Self { epoll, map: take_map(ebpf, "ROUTINE")?, routine: RoutineNames::default() })
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    pub(super) fn set_routine(&mut self, names: RoutineNames) {
        let bytes: [u8; size_of::<RoutineNames>()] = transmute!(names);
        if names != self.routine && self.map.set(0, bytes, 0).is_ok() {
            self.routine = names;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{path::Path, process::Command};

    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    use super::*;
    use crate::{
        sampler::{
            Drained, Event, EventKind, Options, ProcessFilter, Sampler, TaskName, ebpf::EbpfSampler,
        },
        testing::skip,
    };

    /// Runs a shell until it has had misses, and says whether the alarm has rung.
    fn rings_for(sampler: &mut EbpfSampler, shell: &Path) -> bool {
        let is_miss = |it: &Event| matches!(&it.kind, EventKind::Sample(sample) if sample.missed());
        let (mut events, mut has_rung) = (Vec::new(), false);
        for _ in 0..5000 {
            let busy = ["-c", "i=0; while [ $i -lt 5000 ]; do i=$((i+1)); done"];
            assert!(Command::new(shell).args(busy).status().unwrap().success());
            let mut alarm = [PollFd::from_borrowed_fd(sampler.alarm.descriptor(), PollFlags::IN)];
            has_rung |= poll(&mut alarm, Some(&Timespec::default())).unwrap() > 0;
            while sampler.drain(&mut events) != Drained::All {}
            if events.iter().filter(|it| is_miss(it)).count() >= 5 {
                return has_rung;
            }
        }
        panic!("{} has had no misses", shell.display());
    }

    #[test]
    fn only_a_miss_outside_the_routine_rings_it() {
        let mut sampler = match EbpfSampler::open(&Options::default()) {
            Ok(sampler) if sampler.rules.is_some() => sampler,
            Ok(_) => return skip("misses ring only from Linux 5.17 on").unwrap_or(()),
            Err(error) => return skip(&format!("{error:#}")).unwrap_or(()),
        };
        let directory = tempfile::tempdir().unwrap();
        let [usual, new] = ["usual", "new"].map(|name| directory.path().join(name));
        for shell in [&usual, &new] {
            // A file that this process had open for writing might be refused as busy.
            assert!(Command::new("cp").arg("/bin/sh").arg(shell).status().unwrap().success());
        }
        let shells = format!("{}/*", directory.path().display()).try_into().unwrap();
        sampler
            .set_filter(ProcessFilter::new(Vec::new(), Vec::new(), vec![shells]).unwrap())
            .unwrap();
        let mut routine = RoutineNames::default();
        routine.insert(&TaskName::new("usual").0);
        sampler.set_routine(routine);
        sampler.set_frequency(199).unwrap();
        assert_eq!(
            [&usual, &new, &usual].map(|shell| rings_for(&mut sampler, shell)),
            [false, true, false]
        );
    }
}
