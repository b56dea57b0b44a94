//! Tells the program which processes have an interpreter, and decodes what it reads of them.

use anyhow::Result;
use aya::Ebpf;
use foldhash::HashMap;
use profd_ebpf::{
    interpreter::{
        CAPTURE, CaptureHeader, Interpreter, InterpreterEntry, MAX_INTERPRETERS, NOTE, NoteHeader,
    },
    records,
};
use zerocopy::{FromBytes, transmute};

use super::process_map::ProcessMap;
use crate::{
    clock::Timestamp,
    sampler::{Capture, Event, EventKind, Family, Incarnation, Life, Note, Pid, System},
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

    pub(super) fn remove(&mut self, pid: Pid) {
        self.0.remove(pid);
    }
}

/// By CPU, the capture of the sample that is still to come, and its time.
#[derive(Default)]
pub(super) struct Captures(HashMap<u32, (u64, Box<Capture>)>);

impl Captures {
    /// Whether `record` is a capture or a note.
    pub(super) fn receive(&mut self, record: &[u8], events: &mut Vec<Event>) -> bool {
        if let Ok((header, words)) = CaptureHeader::ref_from_prefix(record)
            && header.kind == CAPTURE
            && let Ok(words) = <[u64]>::ref_from_bytes(words)
            && let Some((stack_pointers, words)) =
                words.split_at_checked(header.stack_pointers as usize)
        {
            let (family, reader) = (Family(header.family), header.reader);
            let capture = Capture {
                family,
                reader,
                words: words.into(),
                stack_pointers: stack_pointers.into(),
            };
            self.0.insert(header.cpu, (header.time, capture.into()));
        } else if let Ok((header, bytes)) = NoteHeader::ref_from_prefix(record)
            && header.kind == NOTE
        {
            let note =
                Note { family: Family(header.family), reader: header.reader, bytes: bytes.into() };
            // A sample that began earlier, on another CPU, may already refer to it.
            events.push(Event { time: Timestamp::default(), kind: EventKind::Note(note) });
        } else {
            return false;
        }
        true
    }

    pub(super) fn take(&mut self, cpu: u32, time: u64) -> Option<Box<Capture>> {
        self.0.remove(&cpu).filter(|(taken, _)| *taken == time).map(|(_, capture)| capture)
    }
}
