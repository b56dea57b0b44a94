//! Tells the program which processes have an interpreter, and decodes what it reads of them.

use anyhow::Result;
use aya::{
    Ebpf,
    maps::{HashMap as KernelHashMap, MapData},
};
use foldhash::HashMap;
use profd_ebpf::interpreter::{CAPTURE, CaptureHeader, Interpreter, NOTE, NoteHeader};
use zerocopy::{FromBytes, transmute};

use super::load::take_map;
use crate::{
    clock::Timestamp,
    sampler::{Capture, Event, EventKind, Family, Note, Pid, linux},
};

pub(super) struct Interpreters(KernelHashMap<MapData, u64, [u8; size_of::<Interpreter>()]>);

impl Interpreters {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        take_map(ebpf, "INTERPRETERS").map(Self)
    }

    pub(super) fn add(&mut self, pid: Pid, interpreter: &Interpreter) -> Result<()> {
        let Some(family) = linux::main_stack(pid) else { return Ok(()) };
        let bytes: [u8; size_of::<Interpreter>()] = transmute!(*interpreter);
        Ok(self.0.insert(family, bytes, 0)?)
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
