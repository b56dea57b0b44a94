//! What the program has to know of arm64. `x86_64.rs` has the same items.

use aya_ebpf::bindings::{bpf_perf_event_data, user_pt_regs};
use profd_unwind::{CodeAddress, Cursor, Machine, Register, RuntimeAddress, WordSize};

use super::Task;
use crate::maps::settings;

/// The bits of `pstate` that are 0 in user mode, and the one that is set in a 32-bit thread.
const MODE: u64 = 0xf;
const IS_32_BIT: u64 = 0x10;
pub(crate) const GO_THREAD_LOCAL: i64 = profd_ebpf::go::ARM64_THREAD_LOCAL;

/// The start of the kernel's `pt_regs`.
#[repr(C)]
pub(crate) struct Registers {
    user: user_pt_regs,
    first_argument: u64,
    /// Negative outside a system call.
    system_call: i32,
}

#[inline]
pub(crate) fn interrupted_kernel(tick: &bpf_perf_event_data) -> bool {
    tick.regs.pstate & MODE != 0
}

#[inline]
pub(crate) fn interrupted_stack_pointer(tick: &bpf_perf_event_data) -> u64 {
    tick.regs.sp
}

#[inline]
pub(crate) fn place_cursor(saved: &Registers, cursor: &mut Cursor) -> Option<()> {
    let user = &saved.user;
    // Threads that the kernel runs inside a process have never been in user mode.
    if user.pstate & MODE != 0 || user.pc == 0 {
        return None;
    }
    // `svc` may be the last instruction of a function. Its number is in x8, unless it was an exec,
    // which returns to a first instruction.
    let in_system_call =
        saved.system_call >= 0 && user.regs[8] == u64::from(saved.system_call.cast_unsigned());
    let pc = RuntimeAddress(user.pc);
    let pc = if in_system_call { CodeAddress::Return(pc) } else { CodeAddress::Interrupted(pc) };
    cursor.reset(pc, if user.pstate & IS_32_BIT == 0 { Machine::Arm64 } else { Machine::Arm });
    cursor.set_signature_bits((settings().spare_address_bits % 64) as u8);
    for register in (0..Register::COUNT).map(Register::from_bits) {
        let value = user.regs.get(usize::from(register.arm64_number())).unwrap_or(&user.sp);
        cursor.set(register, *value);
    }
    Some(())
}

/// The kernel notes it when it starts a thread, and whenever the thread leaves a CPU.
#[inline]
pub(crate) fn thread_pointer(task: Task, _: WordSize) -> u64 {
    task.field(settings().offsets.task_thread_pointer)
}

/// Whether a thread has left user mode for an interrupt or a fault, and not for a system call.
#[inline]
pub(crate) fn was_interrupted(saved: &Registers) -> bool {
    saved.system_call < 0
}

/// The register in which Go code keeps its current `g`.
#[inline]
pub(crate) fn go_register(saved: &Registers) -> u64 {
    saved.user.regs[28]
}

/// Nearly always differs between the places at which a thread enters the kernel.
#[inline]
pub(crate) fn call_site(saved: &Registers) -> u64 {
    saved.user.pc ^ saved.user.sp << 16
}

/// The first three, at a function's entry.
#[inline]
pub(crate) fn arguments(saved: &Registers) -> [u64; 3] {
    [saved.user.regs[0], saved.user.regs[1], saved.user.regs[2]]
}

/// Does what the return instruction at the cursor is about to do.
#[inline]
pub(crate) fn take_return(cursor: &mut Cursor) {
    let address = cursor.without_signature(cursor.value(Register::LINK));
    cursor.return_to(address, cursor.stack_pointer());
}

/// What a function has just returned.
#[inline]
pub(crate) fn result(saved: &Registers) -> u64 {
    saved.user.regs[0]
}

#[inline]
pub(crate) fn stack_pointer(saved: &Registers) -> u64 {
    saved.user.sp
}
