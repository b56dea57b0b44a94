//! Tells the program which processes have an interpreter, and decodes what it reads of them.

use anyhow::Result;
use aya::Ebpf;
use foldhash::HashMap;
use profd_ebpf::{
    interpreter::{
        INTERPRETER_STACK, InterpreterEntry, InterpreterStackHeader, MAX_INTERPRETERS, METADATA,
        MetadataHeader,
    },
    records,
};
use profd_runtimes::interpreter::Interpreter;
use zerocopy::{FromBytes, transmute};

use super::process_map::ProcessMap;
use crate::{
    clock::Timestamp,
    sampler::{
        CodeMetadata, Event, EventKind, ForkGroup, Incarnation, InterpreterStack, Life, Pid, System,
    },
};

pub(super) struct Interpreters(ProcessMap<{ size_of::<InterpreterEntry>() }>);

impl Interpreters {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        ProcessMap::take(ebpf, "INTERPRETERS", MAX_INTERPRETERS).map(Self)
    }

    pub(super) fn add(
        &mut self,
        system: &dyn System,
        pid: Pid,
        incarnation: Option<Incarnation>,
        interpreter: Interpreter,
    ) -> Result<()> {
        // Its exit may have been handled already, and then nothing would remove the entry.
        if !self.0.contains(pid) && system.life(pid) == Life::Ended {
            return Ok(());
        }
        let incarnation = incarnation.map_or(InterpreterEntry::UNSAMPLED, |known| {
            records::Incarnation { start_time: known.start_time, exec_count: known.exec_count }
        });
        self.0.insert(pid, &transmute!(InterpreterEntry { incarnation, interpreter }))
    }

    pub(super) fn get(&self, pid: Pid) -> Option<Interpreter> {
        Some(InterpreterEntry::read_from_bytes(&self.0.get(pid)?).ok()?.interpreter)
    }

    pub(super) fn remove(&mut self, pid: Pid) {
        self.0.remove(pid);
    }
}

/// By CPU, the interpreter stack of the sample that is still to come, and its time.
#[derive(Default)]
pub(super) struct InterpreterStacks(HashMap<u32, (u64, Box<InterpreterStack>)>);

impl InterpreterStacks {
    /// Whether `record` is an interpreter stack or code metadata.
    pub(super) fn receive(&mut self, record: &[u8], events: &mut Vec<Event>) -> bool {
        if let Ok((header, words)) = InterpreterStackHeader::ref_from_prefix(record)
            && header.kind == INTERPRETER_STACK
            && let Ok(words) = <[u64]>::ref_from_bytes(words)
            && let Some((stack_pointers, words)) =
                words.split_at_checked(header.stack_pointers as usize)
        {
            let (fork_group, unwinder) = (ForkGroup(header.fork_group), header.unwinder);
            let interpreted = InterpreterStack {
                fork_group,
                unwinder,
                jit: header.jit,
                words: words.into(),
                stack_pointers: stack_pointers.into(),
            };
            self.0.insert(header.cpu, (header.time, interpreted.into()));
        } else if let Ok((header, bytes)) = MetadataHeader::ref_from_prefix(record)
            && header.kind == METADATA
        {
            let metadata = CodeMetadata {
                fork_group: ForkGroup(header.fork_group),
                unwinder: header.unwinder,
                bytes: bytes.into(),
            };
            // A sample that began earlier, on another CPU, may already refer to it.
            events.push(Event {
                time: Timestamp::default(),
                kind: EventKind::CodeMetadata(metadata),
            });
        } else {
            return false;
        }
        true
    }

    pub(super) fn take(&mut self, cpu: u32, time: u64) -> Option<Box<InterpreterStack>> {
        self.0.remove(&cpu).filter(|(taken, _)| *taken == time).map(|(_, interpreted)| interpreted)
    }
}
