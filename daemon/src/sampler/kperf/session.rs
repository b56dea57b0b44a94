//! Owning ktrace: kperf's timer and action, and the kdebug buffer into which they log.

use std::{ffi::CStr, io, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use zerocopy::IntoBytes;

use super::{
    guardian::Guardian,
    record::{self, Record},
    xnu::{Kdebug, Operand, Xnu, field, until_nul},
};
use crate::clock::nanoseconds;

/// Actions count from 1, and timers from 0.
const ACTION: u64 = 1;
const TIMER: u64 = 0;
/// Thread information, kernel stack and user stack. With the last alone, ticks go unlogged.
const SAMPLERS: u64 = 0x1 | 0x4 | 0x8;
const NO_COPROCESSORS: i32 = 0x400;
const WRAPPED: u32 = 0x8;
const RECORDS_IN_A_READ: usize = 4096;

/// While it lives, this process owns ktrace and no other tool can trace.
pub(super) struct Session {
    xnu: Arc<dyn Xnu>,
    guardian: Guardian,
    capacity: usize,
    scratch: Vec<Record>,
}

impl Session {
    /// Threads, processes and images are logged from now on.
    pub(super) fn open(xnu: Arc<dyn Xnu>, buffer_bytes: u32) -> Result<Self> {
        // An owner that died left all its settings behind.
        reset(&*xnu).map_err(|error| explain(&*xnu, &error))?;
        let guardian = Guardian::start(&*xnu).context("cannot start ktrace's guardian")?;
        let capacity = buffer_bytes as usize / size_of::<Record>();
        let scratch = vec![Record::default(); RECORDS_IN_A_READ];
        let mut session = Self { xnu, guardian, capacity, scratch };
        session.configure().map_err(|error| explain(&*session.xnu, &error))?;
        Ok(session)
    }

    fn configure(&mut self) -> io::Result<()> {
        let xnu = &*self.xnu;
        xnu.kdebug(Kdebug::SetCapacity, Operand::Value(self.capacity.try_into().unwrap_or(0)))?;
        xnu.kdebug(Kdebug::Allocate, Operand::None)?;
        xnu.kdebug(Kdebug::SetFilter, Operand::Buffer(&mut record::filter()))?;
        xnu.kdebug(Kdebug::SetFlags, Operand::Value(NO_COPROCESSORS))?;
        // It can never shrink, and an earlier owner may have raised it.
        if xnu.number::<u32>(c"kperf.action.count")? == 0 {
            xnu.write_setting(c"kperf.action.count", 1_u32.as_bytes())?;
        }
        self.set(c"kperf.action.samplers", ACTION, SAMPLERS)?;
        xnu.write_setting(c"kperf.timer.count", 1_u32.as_bytes())?;
        self.set(c"kperf.timer.action", TIMER, ACTION)?;
        self.capacity = field::<u32>(&self.state()?, 0) as usize;
        self.xnu.kdebug(Kdebug::Enable, Operand::Value(1)).map(drop)
    }

    /// Restarts the timer. Each tick echoes its action's user data, and so carries its `weight`.
    pub(super) fn sample_every(&self, period: Duration, weight: Duration) -> io::Result<()> {
        self.xnu.write_setting(c"kperf.sampling", 0_u32.as_bytes())?;
        self.set(c"kperf.timer.period", TIMER, self.xnu.timebase().ticks(nanoseconds(period)))?;
        self.set(c"kperf.action.userdata", ACTION, nanoseconds(weight))?;
        self.xnu.write_setting(c"kperf.sampling", 1_u32.as_bytes())
    }

    pub(super) fn buffer_bytes(&self) -> u64 {
        (self.capacity * size_of::<Record>()) as u64
    }

    /// Appends what has been logged, in order of time, with a `LOST` record at each gap.
    pub(super) fn read(&mut self, records: &mut Vec<Record>) -> io::Result<()> {
        let first = records.len();
        self.read_until_empty(records)?;
        // A buffer that fills during a read turns tracing off, and `nolog` may not show it. But that
        // sets the wrapped flag, which only a read clears, and such a read reports a loss.
        let state = self.state()?;
        if field::<u32>(&state, 4) != 0
            || field::<u32>(&state, 8) & WRAPPED != 0
            || records[first..].iter().any(|record| record.id == record::LOST)
        {
            // Enabling discards all that is unread.
            self.read_until_empty(records)?;
            let time = self.xnu.ticks();
            self.xnu.kdebug(Kdebug::Enable, Operand::Value(1))?;
            records.push(Record { time, id: record::LOST, ..Record::default() });
        }
        Ok(())
    }

    /// Or until it has read a whole buffer's worth, since records may come as fast as they go.
    fn read_until_empty(&mut self, records: &mut Vec<Record>) -> io::Result<()> {
        for _ in 0..=self.capacity / RECORDS_IN_A_READ {
            let count =
                self.xnu.kdebug(Kdebug::Read, Operand::Buffer(self.scratch.as_mut_bytes()))?;
            records.extend(self.scratch.iter().take(count));
            if count < RECORDS_IN_A_READ {
                break;
            }
        }
        Ok(())
    }

    /// `kbufinfo_t`: the capacity, `nolog`, the flags, and two more words.
    fn state(&self) -> io::Result<[u8; 20]> {
        let mut state = [0; 20];
        self.xnu.kdebug(Kdebug::GetState, Operand::Buffer(&mut state))?;
        Ok(state)
    }

    fn set(&self, name: &CStr, id: u64, value: u64) -> io::Result<()> {
        self.xnu.write_setting(name, [id, value].as_bytes())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if reset(&*self.xnu).is_ok() {
            self.guardian.dismiss();
        }
    }
}

/// Stops both halves, which ends the ownership. Nearly any further call would begin it again.
pub(super) fn reset(xnu: &dyn Xnu) -> io::Result<()> {
    let kperf = xnu.write_setting(c"kperf.reset", 1_i32.as_bytes());
    let kdebug = xnu.kdebug(Kdebug::Remove, Operand::None);
    kperf.and(kdebug).map(drop)
}

pub(super) fn explain(xnu: &dyn Xnu, error: &io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::PermissionDenied => {
            anyhow!("sampling with kperf needs root; run it with sudo")
        }
        io::ErrorKind::ResourceBusy => {
            let mut name = [0; 64];
            let name = match xnu.read_setting(c"ktrace.configured_by", &mut name) {
                Ok(_) => String::from_utf8_lossy(until_nul(&name)),
                Err(_) => "another program".into(),
            };
            let pid = xnu.number::<i32>(c"ktrace.owning_pid").map(|pid| format!(" (pid {pid})"));
            anyhow!(
                "{}{} holds ktrace, which only one program can use at a time; stop its recording, or quit it",
                profd_profile::printable(&name),
                pid.unwrap_or_default()
            )
        }
        io::ErrorKind::StorageFull => {
            anyhow!("the kernel has no room for the trace buffer; lower --sample-buffer-kib")
        }
        _ => anyhow!("the kernel refused a kperf or kdebug call: {error}"),
    }
}
