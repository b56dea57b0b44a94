//! Reads a task out of the kernel's structures.

mod cgroup;
#[cfg_attr(bpf_target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(bpf_target_arch = "x86_64", path = "x86_64.rs")]
pub(crate) mod machine;

use core::mem::{MaybeUninit, size_of};

use aya_ebpf::{bindings::task_struct, helpers::generated as helpers};
use profd_ebpf::{records::SampleHeader, settings::INITIAL_PID_NAMESPACE};
use profd_unwind::WordSize;

use crate::{maps::settings, ring::Record};

/// Under cgroup v1 there can be one for each controller, besides systemd's and that of v2.
pub(crate) const MAX_HIERARCHIES: usize = 20;

const PF_EXITING: u32 = 0x4;
const PF_IO_WORKER: u32 = 0x10;
const PF_KTHREAD: u32 = 0x20_0000;
const TASK_RUNNING: u32 = 0;
const TASK_UNINTERRUPTIBLE: u32 = 0x2;
const TASK_DEAD: u32 = 0x80;
const TASK_NOLOAD: u32 = 0x400;
/// `MAX_PID_NS_LEVEL`.
const MAX_NAMESPACE_LEVEL: u32 = 32;
/// `struct upid` is a number, then a pointer to its namespace.
const UPID_BYTES: u32 = 16;
const UPID_NAMESPACE: u32 = 8;

#[derive(Clone, Copy)]
pub(crate) struct Task(*mut task_struct);

/// An `mm_struct`.
#[derive(Clone, Copy)]
pub(crate) struct AddressSpace(*const u8);

impl AddressSpace {
    /// `pointer` comes from the program's context.
    #[inline]
    pub(crate) fn at(pointer: *const u8) -> Self {
        Self(pointer)
    }

    #[inline]
    pub(crate) fn address(self) -> u64 {
        self.0 as u64
    }

    /// The resident pages that are anonymous or shared memory, which no file can take back. It may be off by
    /// a batch for each CPU, and so below 0.
    #[inline]
    pub(crate) fn own_pages(self) -> i64 {
        let offsets = &settings().offsets;
        self.pages(offsets.mm_anonymous_pages).wrapping_add(self.pages(offsets.mm_shared_pages))
    }

    #[inline]
    pub(crate) fn file_pages(self) -> i64 {
        self.pages(settings().offsets.mm_file_pages)
    }

    #[inline]
    fn pages(self, offset: u32) -> i64 {
        if settings().offsets.mm_pages_are_atomics == 0 {
            load(self.0, offset)
        } else {
            read(self.address(), offset)
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    Runnable,
    Blocked,
    /// It has ended, or is a kernel thread that waits for work.
    Idle,
}

/// Where a task's stacks begin. A field is 0 if there is no such stack.
pub(crate) struct StackTops {
    pub main: u64,
    /// libc puts a thread's control block, which this points at, just above its stack.
    pub thread_pointer: u64,
    pub signal: core::ops::Range<u64>,
}

impl StackTops {
    /// The top of the main or the thread's stack, if one lies less than `reach` above `address`.
    #[inline]
    pub(crate) fn nearest(&self, address: u64, reach: u64) -> Option<u64> {
        let distance =
            self.main.wrapping_sub(address).min(self.thread_pointer.wrapping_sub(address));
        (distance < reach).then_some(address.wrapping_add(distance))
    }
}

impl Task {
    /// The running task, unless the CPU is idle.
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        // SAFETY: the helper takes no arguments.
        let task = Self(unsafe { helpers::bpf_get_current_task_btf() });
        (task.load::<u32>(settings().offsets.task_pid) != 0).then_some(task)
    }

    /// The running task, if the CPU is idle.
    #[inline]
    pub(crate) fn idle() -> Option<Self> {
        // SAFETY: the helper takes no arguments.
        let task = Self(unsafe { helpers::bpf_get_current_task_btf() });
        (task.load::<u32>(settings().offsets.task_pid) == 0).then_some(task)
    }

    /// `pointer` comes from the program's context.
    #[inline]
    pub(crate) fn at(pointer: *const task_struct) -> Self {
        Self(pointer.cast_mut())
    }

    #[inline]
    pub(crate) fn as_ptr(self) -> *mut task_struct {
        self.0
    }

    /// Its process's main thread.
    #[inline]
    pub(crate) fn leader(self) -> Self {
        Self(self.load(settings().offsets.task_group_leader))
    }

    #[inline]
    pub(crate) fn is_leader(self) -> bool {
        let offsets = &settings().offsets;
        self.load::<u32>(offsets.task_pid) == self.load(offsets.task_tgid)
    }

    #[inline]
    pub(crate) fn start_time(self) -> u64 {
        self.load(settings().offsets.task_start_time)
    }

    #[inline]
    pub(crate) fn is_exiting(self) -> bool {
        self.load::<u32>(settings().offsets.task_flags) & PF_EXITING != 0
    }

    /// `None` for a kernel thread, which may have borrowed one.
    #[inline]
    pub(crate) fn address_space(self) -> Option<AddressSpace> {
        let offsets = &settings().offsets;
        let space: *const u8 = self.load(offsets.task_mm);
        (!space.is_null() && self.load::<u32>(offsets.task_flags) & PF_KTHREAD == 0)
            .then_some(AddressSpace(space))
    }

    /// Its process and thread, unless it is outside the daemon's PID namespace.
    #[inline]
    pub(crate) fn ids(self) -> Option<(u32, u32)> {
        let offsets = &settings().offsets;
        if settings().pid_namespace == INITIAL_PID_NAMESPACE {
            return Some((self.load(offsets.task_tgid), self.load(offsets.task_pid)));
        }
        let process_id = read(self.field(offsets.task_group_leader), offsets.task_thread_pid);
        let number = number_offset(process_id)?;
        Some((read(process_id, number), read(self.field(offsets.task_thread_pid), number)))
    }

    /// What it does while it is on no CPU.
    #[inline]
    pub(crate) fn activity(self) -> Activity {
        let offsets = &settings().offsets;
        let state = self.load::<u32>(offsets.task_state);
        if state == TASK_RUNNING {
            return Activity::Runnable;
        }
        let is_held_up = state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD) == TASK_UNINTERRUPTIBLE;
        let is_kernel_thread = self.load::<u32>(offsets.task_flags) & PF_KTHREAD != 0;
        if state & TASK_DEAD != 0 || is_kernel_thread && !is_held_up {
            Activity::Idle
        } else {
            Activity::Blocked
        }
    }

    #[inline]
    pub(crate) fn has_ended(self) -> bool {
        self.load::<u32>(settings().offsets.task_state) & TASK_DEAD != 0
    }

    #[inline]
    pub(crate) fn is_on_a_cpu(self) -> bool {
        let offset = settings().offsets.task_on_cpu;
        offset != 0 && self.field::<u8>(offset) != 0
    }

    /// The run queue of its cgroup on its CPU, and how long that has been throttled in all.
    #[inline]
    pub(crate) fn run_queue(self) -> (u64, u64) {
        let offsets = &settings().offsets;
        if offsets.queue_throttled_time == 0 {
            return (0, 0);
        }
        let queue: *const u8 = self.load(offsets.task_run_queue);
        (queue as u64, load(queue, offsets.queue_throttled_time))
    }

    /// Whether its cgroup, or one above that, has used up its quota of CPU time.
    #[inline]
    pub(crate) fn is_throttled(self) -> bool {
        let offsets = &settings().offsets;
        offsets.queue_throttled_time != 0
            && read::<u32>(self.field(offsets.task_run_queue), offsets.queue_throttle_count) != 0
    }

    /// The `css_set` of its process, which is its `leader`'s. Threads may have others under v1.
    #[inline]
    pub(crate) fn process_cgroups(self, leader: u64) -> u64 {
        let offsets = &settings().offsets;
        // A leader that has ended is left behind when its process moves.
        let has_ended = read::<u32>(leader, offsets.task_flags) & PF_EXITING != 0;
        if has_ended {
            self.field(offsets.task_cgroups)
        } else {
            read(leader, offsets.task_cgroups)
        }
    }

    /// The cgroup that labels its samples.
    #[inline]
    pub(crate) fn cgroup_id(self) -> u64 {
        // The setting is constant, so without v1 the verifier takes this out.
        if settings().v1_hierarchies.any != 0
            && let id @ 1.. = cgroup::v1_id(self)
        {
            return id;
        }
        let offsets = &settings().offsets;
        let cgroup = load(self.load(offsets.task_cgroups), offsets.css_set_default);
        load(load(cgroup, offsets.cgroup_node), offsets.node_id)
    }

    /// Writes the task's ids and names, unless it is outside the daemon's PID namespace.
    #[inline]
    pub(crate) fn identify(self, header: &mut SampleHeader) -> Option<()> {
        (header.pid, header.tid) = self.ids()?;
        let leader = self.leader();
        leader.read_name(&mut header.process_name);
        self.read_name(&mut header.thread_name);
        header.incarnation.start_time = leader.start_time();
        Some(())
    }

    #[inline]
    pub(crate) fn read_name(self, name: &mut [u8; 16]) {
        let offset = settings().offsets.task_comm;
        *name = zerocopy::transmute!([self.load::<u64>(offset), self.load(offset.wrapping_add(8))]);
    }

    /// Where its process's main stack starts.
    #[inline]
    fn main_stack(self) -> u64 {
        let offsets = &settings().offsets;
        load(self.load(offsets.task_mm), offsets.mm_start_stack)
    }

    /// Puts the cursor on the leaf of the user stack, if there is one.
    #[inline]
    pub(crate) fn read_user_state(self, record: &mut Record) -> Option<()> {
        let offsets = &settings().offsets;
        let flags: u32 = self.load(offsets.task_flags);
        // During exec the registers are the old program's, and the memory may be the new one's.
        let exec_bits: u8 = self.load(offsets.task_in_execve / 8);
        let in_exec = exec_bits >> (offsets.task_in_execve % 8) & 1 == 1;
        if in_exec || flags & (PF_EXITING | PF_IO_WORKER | PF_KTHREAD) != 0 {
            return None;
        }
        record.header.incarnation.exec_count = self.load(offsets.task_self_exec_id);

        machine::place_cursor(self.saved_registers(), &mut record.handover.cursor)
    }

    #[inline]
    pub(crate) fn stack_tops(self, word: WordSize) -> StackTops {
        let offsets = &settings().offsets;
        let signal_base: u64 = self.field(offsets.task_sas_ss_sp);
        let thread_pointer = machine::thread_pointer(self, word);
        StackTops {
            main: self.main_stack(),
            thread_pointer,
            signal: signal_base..signal_base.wrapping_add(self.field(offsets.task_sas_ss_size)),
        }
    }

    #[inline]
    pub(crate) fn kernel_stack_holds(self, address: u64) -> bool {
        let top = core::ptr::from_ref(self.saved_registers()) as u64;
        (self.field(settings().offsets.task_stack)..=top).contains(&address)
    }

    /// The registers with which the task last left user mode.
    #[inline]
    pub(crate) fn saved_registers(self) -> &'static machine::Registers {
        // SAFETY: the pointer is the current task's.
        let saved = unsafe { helpers::bpf_task_pt_regs(self.0) }.cast_unsigned();
        // SAFETY: every task has saved registers, at the top of its kernel stack.
        unsafe { &*(saved as *const machine::Registers) }
    }

    #[inline]
    pub(crate) fn field<T: zerocopy::FromBytes>(self, offset: u32) -> T {
        read(self.0 as u64, offset)
    }

    /// Like [`Self::field`], for what has one field's size.
    #[inline]
    fn load<T>(self, offset: u32) -> T {
        load(self.0.cast(), offset)
    }
}

/// Like [`read`], without the cost of a helper. The verifier has to know the structure's type.
#[inline]
fn load<T>(structure: *const u8, offset: u32) -> T {
    // SAFETY: the settings are constant, so the verifier checks that there is such a field. A load
    // that faults gives 0.
    unsafe { structure.wrapping_add(offset as usize).cast::<T>().read_volatile() }
}

/// The number of the task at that address, unless it is outside the daemon's PID namespace.
#[inline]
pub(crate) fn pid_of(task: u64) -> Option<u32> {
    let offsets = &settings().offsets;
    if settings().pid_namespace == INITIAL_PID_NAMESPACE {
        return Some(read(task, offsets.task_pid));
    }
    let id = read(task, offsets.task_thread_pid);
    Some(read(id, number_offset(id)?))
}

/// Where a `struct pid` has its number in the daemon's namespace.
#[inline]
fn number_offset(id: u64) -> Option<u32> {
    let offsets = &settings().offsets;
    let deepest: u32 = read(id, offsets.pid_level);
    (1..=MAX_NAMESPACE_LEVEL)
        .take_while(|&level| level <= deepest)
        .map(|level| offsets.pid_numbers + level * UPID_BYTES)
        .find(|number| {
            let namespace = read(id, number + UPID_NAMESPACE);
            read::<u32>(namespace, offsets.pid_namespace_inum) == settings().pid_namespace
        })
}

/// A field of a kernel structure, or zeros if it cannot be read.
#[inline]
#[allow(clippy::cast_possible_truncation, reason = "fields are a few bytes long")]
pub(crate) fn read<T: zerocopy::FromBytes>(structure: u64, offset: u32) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    let address = structure.wrapping_add(offset.into());
    // SAFETY: the helper checks the source, and fills `value` even when it fails. Any bytes are a `T`.
    unsafe {
        helpers::bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as *const _,
        );
        value.assume_init()
    }
}
