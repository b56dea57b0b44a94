//! Forks, execs, exits and mappings, from the records that perf sends beside samples.

use std::{io, os::fd::BorrowedFd, time::Duration};

use perf_event::{
    Builder, Clock, SampleFlag,
    data::{
        Comm, Exit, KSymbol, KSymbolFlags, Lost, Mmap2,
        endian::Native,
        parse::{Parse, ParseConfig, Parser},
    },
    events::Software,
};
use profd_unwind::{FileOffset, RuntimeAddress};

use super::perf::{self, on_cpu};
use crate::{
    clock::Timestamp,
    sampler::{CodeMapping, Event, EventKind, FileName, linux},
};

/// Room for the records of about 400 execs.
const DEFAULT_BYTES: u32 = 256 << 10;
/// A buffer with less room than this may have refused a record with an ordinary path.
const RECORD_BYTES: usize = 1024;
const PERF_RECORD_LOST: u32 = 2;
const PERF_RECORD_COMM: u32 = 3;
const PERF_RECORD_EXIT: u32 = 4;
const PERF_RECORD_FORK: u32 = 7;
const PERF_RECORD_MMAP2: u32 = 10;
const PERF_RECORD_KSYMBOL: u32 = 17;
const PERF_RECORD_MISC_COMM_EXEC: u16 = 1 << 13;

/// An event that has no samples, and only these records.
pub(super) fn records_of(cpu: u32) -> Builder<'static> {
    let mut builder = on_cpu(Software::DUMMY, cpu);
    builder.mmap(true).comm(true).comm_exec(true).task(true).ksymbol(true);
    builder
}

/// Those of one CPU.
pub(super) struct Sideband {
    buffer: perf_event::Sampler,
    capacity: usize,
}

impl Sideband {
    pub(super) fn open(cpu: u32, bytes: Option<u32>) -> io::Result<Self> {
        let capacity = bytes.unwrap_or(DEFAULT_BYTES) as usize;
        // No `build_id`: it would take the place of the device and inode.
        let mut buffer = records_of(cpu)
            .mmap2(true)
            .sample_id_all(true)
            .sample(SampleFlag::TIME)
            .clockid(Clock::MONOTONIC)
            .build()?
            .sampled(capacity)?;
        buffer.enable()?;
        Ok(Self { buffer, capacity })
    }

    /// Becomes readable each time that half of the buffer has been written.
    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        perf::descriptor(&self.buffer)
    }

    pub(super) fn has_records(&mut self) -> bool {
        // Dropping a record would take it out of the buffer.
        self.buffer.next_record().map(std::mem::forget).is_some()
    }

    /// It stops growing for good when the CPU goes offline.
    pub(super) fn age(&mut self) -> Duration {
        self.buffer.read_full().ok().and_then(|data| data.time_enabled()).unwrap_or_default()
    }

    /// Says whether there were records. Those of other PID namespaces give no events.
    pub(super) fn drain(&mut self, events: &mut Vec<Event>) -> bool {
        let (mut drained, mut time) = (0, Timestamp::default());
        while drained < self.capacity
            && let Some(record) = self.buffer.next_record()
        {
            drained += record.len() + size_of::<u64>();
            let bytes = record.to_contiguous();
            // `sample_id_all` ends each record with the time.
            let Some((body, &stamp)) = bytes.split_last_chunk() else { continue };
            time = Timestamp(u64::from_ne_bytes(stamp));
            let kind = decode(record.ty(), record.misc(), body, time);
            events.extend(kind.map(|kind| Event { time, kind }));
        }
        // The kernel reports a loss only with its next record, which may be long in coming.
        if drained + RECORD_BYTES > self.capacity {
            events.push(Event { time, kind: EventKind::LostProcessEvents(0) });
        }
        drained > 0
    }
}

/// The crate's own way to parse a whole record takes several times as long.
fn parse<'a, Body: Parse<'a>>(body: &'a [u8]) -> Option<Body> {
    Parser::new(body, ParseConfig::<Native>::default()).parse().ok()
}

/// Tasks outside the daemon's PID namespace have pid 0.
fn decode(kind: u32, misc: u16, body: &[u8], time: Timestamp) -> Option<EventKind> {
    let main_thread = || parse::<Exit>(body).filter(|task| task.pid != 0 && task.pid == task.tid);
    match kind {
        PERF_RECORD_FORK => {
            main_thread().map(|it| EventKind::Fork { parent: it.ppid, child: it.pid })
        }
        PERF_RECORD_EXIT => main_thread().map(|it| EventKind::Exit(it.pid)),
        PERF_RECORD_COMM if misc & PERF_RECORD_MISC_COMM_EXEC != 0 => {
            parse::<Comm>(body).filter(|comm| comm.pid != 0).map(|comm| EventKind::Exec(comm.pid))
        }
        PERF_RECORD_MMAP2 => {
            let mmap = parse::<Mmap2>(body).filter(|mmap| mmap.pid != 0)?;
            Some(EventKind::Mapped(mmap.pid, mapping(&mmap, time)?.into()))
        }
        PERF_RECORD_KSYMBOL => {
            let KSymbol { addr, len, flags, name, .. } = parse(body)?;
            let range = RuntimeAddress(addr)..RuntimeAddress(addr.checked_add(len.into())?);
            let is_new = !flags.contains(KSymbolFlags::UNREGISTER);
            let name = is_new.then(|| String::from_utf8_lossy(&name).into_owned());
            Some(EventKind::KernelCode { range, name })
        }
        PERF_RECORD_LOST => parse::<Lost>(body).map(|it| EventKind::LostProcessEvents(it.lost)),
        _ => None,
    }
}

fn mapping(mmap: &Mmap2, time: Timestamp) -> Option<CodeMapping> {
    let range = RuntimeAddress(mmap.addr)..RuntimeAddress(mmap.addr.checked_add(mmap.len)?);
    let name = FileName {
        path: mmap.filename_os().into(),
        device: rustix::fs::makedev(mmap.maj()?, mmap.min()?),
        inode: mmap.ino()?,
        generation: mmap.ino_generation()?,
        ..FileName::default()
    };
    let is_shared = mmap.flags & libc::MAP_SHARED.cast_unsigned() != 0;
    linux::code_mapping(range, name, FileOffset(mmap.pgoff), is_shared, time)
}
