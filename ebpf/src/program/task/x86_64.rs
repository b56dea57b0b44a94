//! What the program has to know of x86-64. `aarch64.rs` has the same items.

use aya_ebpf::bindings::{bpf_perf_event_data, pt_regs};
use profd_unwind::{CodeAddress, Cursor, Machine, Register, RuntimeAddress, WordSize};

use super::Task;
use crate::{maps::settings, user};

const USER_32_BIT_CS: u64 = 0x23;
/// With FRED (flexible return and event delivery), `ss` also holds the type and the vector of the
/// event that entered the kernel.
const FRED_EVENT: u64 = 0xf << 48 | 0xff << 32;
const FRED_SYSCALL: u64 = 7 << 48 | 1 << 32;
/// `-ENOSYS`, which the kernel keeps in rax while a system call runs.
const NO_RESULT_YET: i64 = -38;
pub(crate) const GO_THREAD_LOCAL: i64 = profd_ebpf::go::X86_THREAD_LOCAL;

pub(crate) type Registers = pt_regs;

#[inline]
pub(crate) fn interrupted_kernel(tick: &bpf_perf_event_data) -> bool {
    tick.regs.cs.trailing_zeros() >= 2
}

#[inline]
pub(crate) fn interrupted_stack_pointer(tick: &bpf_perf_event_data) -> u64 {
    tick.regs.rsp
}

#[inline]
pub(crate) fn place_cursor(saved: &Registers, cursor: &mut Cursor) -> Option<()> {
    // Threads that the kernel runs inside a process have never been in user mode.
    if saved.cs & 3 != 3 || saved.rip == 0 {
        return None;
    }
    // `syscall` may be the last instruction of a function. It leaves its return address in rcx,
    // except under FRED. An exec then clears the event in `ss`, and a signal's delivery sets rax.
    let under_fred =
        saved.ss & FRED_EVENT == FRED_SYSCALL && saved.rax.cast_signed() == NO_RESULT_YET;
    let in_system_call =
        saved.orig_rax.cast_signed() >= 0 && (saved.rcx == saved.rip || under_fred);
    let pc = RuntimeAddress(saved.rip);
    let pc = if in_system_call { CodeAddress::Return(pc) } else { CodeAddress::Interrupted(pc) };
    let machine = if saved.cs & 0xffff == USER_32_BIT_CS { Machine::X86 } else { Machine::X86_64 };
    cursor.reset(pc, machine);
    let in_order = [
        &saved.r8, &saved.r9, &saved.r10, &saved.r11, &saved.r12, &saved.r13, &saved.r14,
        &saved.r15, &saved.rdi, &saved.rsi, &saved.rbp, &saved.rbx, &saved.rdx, &saved.rax,
        &saved.rcx, &saved.rsp,
    ];
    for (number, value) in (0..Register::COUNT).zip(in_order) {
        cursor.set(Register::from_bits(number), *value);
    }
    Some(())
}

#[inline]
pub(crate) fn thread_pointer(task: Task, word: WordSize) -> u64 {
    let offsets = &settings().offsets;
    if word == WordSize::Eight {
        task.field(offsets.task_thread_pointer)
    } else {
        // The base of a segment descriptor, which keeps it in two pieces.
        let descriptor: u64 = task.field(offsets.task_tls_array);
        descriptor >> 16 & 0xff_ffff | descriptor >> 56 << 24
    }
}

/// Whether a thread has left user mode for an interrupt or a fault, and not for a system call.
#[inline]
pub(crate) fn was_interrupted(saved: &Registers) -> bool {
    saved.orig_rax.cast_signed() < 0
}

/// The register in which Go code keeps its current `g`.
#[inline]
pub(crate) fn go_register(saved: &Registers) -> u64 {
    saved.r14
}

/// Nearly always differs between the places at which a thread enters the kernel.
#[inline]
pub(crate) fn call_site(saved: &Registers) -> u64 {
    saved.rip ^ saved.rsp << 16
}

/// The first three, at a function's entry.
#[inline]
pub(crate) fn arguments(saved: &Registers) -> [u64; 3] {
    [saved.rdi, saved.rsi, saved.rdx]
}

/// Does what the return instruction at the cursor is about to do.
#[inline]
pub(crate) fn take_return(cursor: &mut Cursor) {
    let stack_pointer = cursor.stack_pointer();
    cursor.return_to(user::word(stack_pointer), stack_pointer.wrapping_add(8));
}

/// What a function has just returned.
#[inline]
pub(crate) fn result(saved: &Registers) -> u64 {
    saved.rax
}

#[inline]
pub(crate) fn stack_pointer(saved: &Registers) -> u64 {
    saved.rsp
}
