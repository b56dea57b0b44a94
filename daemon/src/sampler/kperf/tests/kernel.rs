//! A model of xnu's ktrace, kperf and kdebug that enforces their rules. Its numbers are spelled out
//! anew, so that it does not share a mistake with the backend.

use std::{
    collections::{BTreeMap, VecDeque},
    ffi::CStr,
    io,
    os::unix::net::UnixStream,
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::world::{Task, Thread};
use crate::sampler::{
    Pid,
    kperf::{
        guardian,
        record::Record,
        xnu::{Kdebug, Operand, Timebase, USAGE_BYTES, Uuid, Xnu, field},
    },
};

pub(super) const DAEMON: i32 = 500;
const GUARDIAN: i32 = 501;
pub(super) const CPUS: u32 = 2;
const UNIT: usize = 2048;
const KPERF: u8 = 1;
const KDEBUG: u8 = 2;

/// One process's view of the kernel.
#[derive(Clone)]
pub(super) struct Model {
    state: Arc<Mutex<State>>,
    caller: i32,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Action {
    pub samplers: u64,
    pub user_data: u32,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Timer {
    pub period_ticks: u64,
    pub action: usize,
}

type Hook = Box<dyn FnOnce(&mut State) + Send>;

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "these are the kernel's flags")]
pub(super) struct State {
    pub is_unprivileged: bool,
    pub is_intel: bool,
    pub owner: Option<i32>,
    pub dead: Vec<i32>,
    active: u8,
    /// The call of this number fails, counted from now.
    pub failing_call: Option<usize>,
    pub hides_threads: bool,
    pub guardian: Option<(UnixStream, thread::JoinHandle<()>)>,
    booted: Option<Instant>,

    pub actions: Vec<Action>,
    pub timers: Vec<Timer>,
    pub is_sampling: bool,

    capacity: usize,
    pub buffer: Option<VecDeque<Record>>,
    filter: Option<Vec<u8>>,
    pub is_enabled: bool,
    shows_nolog: bool,
    has_wrapped: bool,
    /// The buffer fills during the next read.
    pub fills_while_read: bool,

    pub tasks: BTreeMap<Pid, Task>,
    pub threads: BTreeMap<u64, Thread>,
    pub last_thread: u64,
    pub shared_cache: Option<(Uuid, u64, PathBuf)>,
    pub before_next_survey: Option<Hook>,
    pub surveys: usize,
}

impl Model {
    pub(super) fn new() -> Self {
        let mut state = State { booted: Some(Instant::now()), ..State::default() };
        state.start(0, "kernel_task");
        state.start(1, "launchd");
        state.start(std::process::id(), "profd");
        Self { state: Arc::new(Mutex::new(state)), caller: DAEMON }
    }

    pub(super) fn as_process(&self, caller: i32) -> Arc<dyn Xnu> {
        Arc::new(Self { caller, ..self.clone() })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl State {
    /// On Apple silicon.
    pub(super) fn ticks(&self) -> u64 {
        7_000_000_000 + u64::try_from(self.booted.unwrap().elapsed().as_nanos() * 3 / 125).unwrap()
    }

    pub(super) fn log(&mut self, thread: u64, id: u32, arguments: [u64; 4]) {
        let subclass = id as usize >> 16;
        let passes = |filter: &Vec<u8>| filter[subclass / 8] >> (subclass % 8) & 1 == 1;
        let (time, capacity) = (self.ticks(), self.capacity);
        let Some(buffer) = self.buffer.as_mut().filter(|_| self.is_enabled) else { return };
        if id >> 24 == 7 || self.filter.as_ref().is_none_or(passes) {
            if buffer.len() == capacity {
                buffer.drain(..UNIT);
                self.has_wrapped = true;
            }
            buffer.push_back(Record { time, arguments, thread, id, cpu: 1, unused: u64::MAX });
        }
    }

    pub(super) fn is_free(&self) -> bool {
        self.owner.is_none() && !self.is_sampling && !self.is_enabled && self.buffer.is_none()
    }

    fn claim(&mut self, caller: i32, half: u8) -> Result<(), Errno> {
        self.owner.take_if(|owner| self.dead.contains(owner));
        match self.owner {
            Some(owner) if owner != caller => return Err(Errno::BUSY),
            None if self.is_unprivileged => return Err(Errno::PERM),
            _ => {}
        }
        if self.failing_call.take_if(|left| *left == 0).is_some() {
            return Err(Errno::NOSPC);
        }
        self.failing_call = self.failing_call.map(|left| left - 1);
        (self.owner, self.active) = (Some(caller), self.active | half);
        Ok(())
    }

    fn release(&mut self, half: u8) {
        self.active &= !half;
        self.owner.take_if(|_| self.active == 0);
    }

    fn write(&mut self, name: &str, bytes: &[u8]) -> Result<(), Errno> {
        let is_pair = name.starts_with("kperf.action.") || name.starts_with("kperf.timer.");
        let is_pair = is_pair && name.rsplit('.').next() != Some("count");
        assert_eq!(bytes.len(), if is_pair { 16 } else { 4 }, "{name}");
        let (number, value) = (field::<u32>(bytes, 0) as usize, field::<u64>(bytes, 8));
        if name.starts_with("kperf.timer.") && self.is_sampling {
            return Err(Errno::BUSY);
        }
        let action = number.checked_sub(1).and_then(|it| self.actions.get_mut(it));
        let (action, timer) =
            (action.ok_or(Errno::INVAL), self.timers.get_mut(number).ok_or(Errno::INVAL));
        match name {
            "kperf.action.samplers" => action?.samplers = value,
            "kperf.action.userdata" => action?.user_data = field(bytes, 8),
            // No less than 50 us.
            "kperf.timer.period" => timer?.period_ticks = value.max(1200),
            "kperf.timer.action" => timer?.action = field(bytes, 8),
            "kperf.action.count" if (self.actions.len()..=32).contains(&number) => {
                self.actions.resize(number, Action::default());
            }
            "kperf.timer.count" if number <= 8 => self.timers.resize(number, Timer::default()),
            "kperf.action.count" | "kperf.timer.count" => return Err(Errno::INVAL),
            "kperf.sampling" if number != 0 && self.actions.is_empty() => {
                return Err(Errno::CANCELED);
            }
            "kperf.sampling" => self.is_sampling = number != 0,
            "kperf.reset" if number != 0 => {
                self.is_sampling = false;
                self.actions.fill(Action::default());
                self.timers.fill(Timer::default());
                self.release(KPERF);
            }
            _ => return Err(Errno::NOENT),
        }
        Ok(())
    }

    fn kdebug(&mut self, operation: i32, operand: Operand<'_>) -> Result<usize, Errno> {
        match (operation, operand) {
            (1, Operand::Value(0x400)) => {}
            (3, Operand::Value(1)) => {
                // What is older than this moment is never read.
                self.buffer.as_mut().ok_or(Errno::INVAL)?.clear();
                (self.is_enabled, self.shows_nolog) = (true, false);
            }
            (4, Operand::Value(records)) => self.capacity = records.try_into().unwrap(),
            (5, Operand::Buffer(state)) => {
                let capacity = u32::try_from(self.capacity).unwrap();
                let words =
                    [capacity, self.shows_nolog.into(), u32::from(self.has_wrapped) * 8, 0, 0];
                state.copy_from_slice(words.as_bytes());
            }
            (6, Operand::None) => {
                self.capacity = (self.capacity / UNIT).max(4 * CPUS as usize) * UNIT;
                (self.buffer, self.filter, self.is_enabled) = (Some(VecDeque::new()), None, false);
            }
            (7, Operand::None) => {
                (self.buffer, self.filter, self.is_enabled) = (None, None, false);
                (self.shows_nolog, self.has_wrapped) = (true, false);
                self.release(KDEBUG);
            }
            (10, Operand::Buffer(room)) => return self.read(room),
            (21, Operand::Buffer(room)) if !self.hides_threads => return self.thread_map(room),
            (22, Operand::Buffer(filter)) if filter.len() == 8192 => {
                self.filter = Some(filter.into());
            }
            _ => return Err(Errno::INVAL),
        }
        Ok(0)
    }

    /// The room is in bytes, and the answer in records.
    fn read(&mut self, room: &mut [u8]) -> Result<usize, Errno> {
        let buffer = self.buffer.as_mut().filter(|_| room.len() >= 64).ok_or(Errno::INVAL)?;
        if std::mem::take(&mut self.has_wrapped) {
            let time = buffer.front().map_or(0, |oldest| oldest.time);
            buffer.push_front(Record { time, id: 0x0702_0008, ..Record::default() });
        }
        let count = buffer.len().min(room.len() / 64);
        for (place, record) in room.chunks_exact_mut(64).zip(buffer.drain(..count)) {
            place.copy_from_slice(record.as_bytes());
        }
        if std::mem::take(&mut self.fills_while_read) {
            // The end of the read restores what `nolog` shows, but not the tracing.
            (self.is_enabled, self.has_wrapped) = (false, true);
        }
        Ok(count)
    }

    pub(super) fn stop_tracing(&mut self) {
        (self.is_enabled, self.shows_nolog) = (false, true);
    }
}

impl Xnu for Model {
    fn read_setting(&self, name: &CStr, value: &mut [u8]) -> io::Result<usize> {
        let state = self.lock();
        let found: Vec<u8> = match name.to_str().unwrap() {
            "hw.logicalcpu" => CPUS.as_bytes().into(),
            "hw.cputype" => if state.is_intel { 7_u32 } else { 0x0100_000c }.as_bytes().into(),
            "kperf.action.count" => u32::try_from(state.actions.len()).unwrap().as_bytes().into(),
            "ktrace.owning_pid" => state.owner.unwrap_or(0).as_bytes().into(),
            "ktrace.configured_by" if state.owner == Some(DAEMON) => b"profd\0".into(),
            "ktrace.configured_by" => b"Instruments\0".into(),
            _ => return Err(Errno::NOENT.into()),
        };
        value.get_mut(..found.len()).ok_or(Errno::NOMEM)?.copy_from_slice(&found);
        Ok(found.len())
    }

    fn write_setting(&self, name: &CStr, value: &[u8]) -> io::Result<()> {
        let mut state = self.lock();
        state.claim(self.caller, KPERF)?;
        Ok(state.write(name.to_str().unwrap(), value)?)
    }

    fn kdebug(&self, operation: Kdebug, operand: Operand<'_>) -> io::Result<usize> {
        let mut state = self.lock();
        if !matches!(operation as i32, 5 | 21) {
            state.claim(self.caller, KDEBUG)?;
        }
        if let (23, Operand::Milliseconds(time)) = (operation as i32, &operand) {
            assert!(*time > 0, "that waits for ever");
            drop(state);
            thread::sleep(Duration::from_millis(5));
            return Ok(0);
        }
        Ok(state.kdebug(operation as i32, operand)?)
    }

    fn process_info(
        &self,
        pid: Pid,
        flavor: i32,
        argument: u64,
        info: &mut [u8],
    ) -> io::Result<usize> {
        Ok(self.lock().process_info(pid, flavor, argument, info)?)
    }

    fn process_usage(&self, pid: Pid, usage: &mut [u8; USAGE_BYTES]) -> io::Result<()> {
        let mut words = [0_u64; 38];
        // User and system time, the footprint, and the flags.
        (words[2], words[3], words[9]) = (48_000_000, 24_000_000, 5 << 20);
        words[37] = self.lock().tasks.get(&pid).ok_or(Errno::SRCH)?.is_reslid.into();
        usage.copy_from_slice(words.as_bytes());
        Ok(())
    }

    fn ticks(&self) -> u64 {
        self.lock().ticks()
    }

    fn timebase(&self) -> Timebase {
        Timebase { numerator: 125, denominator: 3 }
    }

    fn shared_cache(&self) -> Option<(Uuid, u64)> {
        self.lock().shared_cache.as_ref().map(|&(uuid, address, _)| (uuid, address))
    }

    fn shared_cache_directories(&self) -> Vec<PathBuf> {
        let real = self.lock().shared_cache.as_ref().map(|(.., directory)| directory.clone());
        ["/nonexistent".into()].into_iter().chain(real).collect()
    }

    fn start_guardian(&self, socket: UnixStream) -> io::Result<()> {
        let (xnu, copy) = (self.as_process(GUARDIAN), socket.try_clone()?);
        self.lock().guardian = Some((copy, thread::spawn(move || guardian::guard(&*xnu, socket))));
        Ok(())
    }
}
