//! Works out which version a binary is, and where that keeps what the sampler reads.

use iced_x86::{Code, Register};

use super::layout::{Offsets, Settings};
use crate::{
    interpreter::{Build, Calls, Interpreter, UnwinderId, thread_local::ThreadLocal},
    runtime::{Symbol, find},
};

/// Before 8.3, only the functions that it has tell a version.
const FIRST_WITH: [(&str, (u32, u32)); 4] = [
    ("zend_atomic_bool_load", (8, 2)),
    ("zend_fiber_switch_context", (8, 1)),
    ("zend_get_attribute", (8, 0)),
    ("zend_weakrefs_notify", (7, 4)),
];
/// A larger evaluator holds the handlers of the instructions, and jumps between them.
const MAX_CALLING_EVALUATOR_BYTES: u64 = 4096;

pub(super) fn offsets(version: (u32, u32)) -> Option<Offsets> {
    let (globals_frame, function_file) = match version {
        (7, 4) => (488, 136),
        (8, 0 | 1 | 3) => (488, 144),
        (8, 2) => (488, 152),
        (8, 4) => (488, 168),
        (8, 5) => (512, 168),
        _ => return None,
    };
    Some(Offsets { globals_frame, function_file })
}

pub(super) fn recognize(symbols: &[Symbol], is_64_bit: bool) -> Option<Build> {
    let evaluator = find(symbols, "execute_ex")?;
    let per_thread = find(symbols, "executor_globals_offset");
    let globals = per_thread.or_else(|| find(symbols, "executor_globals"))?.address;
    let version = match find(symbols, "php_version_id") {
        Some(function) => returned_number(function).map(|id| (id / 10_000, id / 100 % 100)),
        None => FIRST_WITH.iter().find(|(name, _)| find(symbols, name).is_some()).map(|it| it.1),
    };
    let interpreter = || {
        let is_readable = is_64_bit && cfg!(target_arch = "x86_64");
        is_readable.then_some(()).ok_or("only builds for x86-64 can be read")?;
        let offsets = (version.and_then(offsets))
            .ok_or("only versions 7.4 to 8.5 can be read; run it with one of those")?;
        let thread = match per_thread {
            Some(_) => (find(symbols, "tsrm_get_ls_cache").and_then(ThreadLocal::read_by)).ok_or(
                "its threads' globals cannot be found; use a build that is not thread-safe",
            )?,
            None => ThreadLocal::default(),
        };
        let settings = Settings { thread, globals, offsets, unused: [0; 9] };
        let interpreter = Interpreter::new(UnwinderId::PHP, zerocopy::transmute!(settings));
        Ok(first_dispatch(evaluator).map_or(interpreter, |it| interpreter.with_jit(it, &(0..0))))
    };
    Some(Build {
        name: version
            .map_or("PHP before 7.4".into(), |(major, minor)| format!("PHP {major}.{minor}")),
        evaluator: evaluator.ranges(),
        calls: Calls::Plain,
        interpreter: interpreter(),
    })
}

fn returned_number(function: &Symbol) -> Option<u32> {
    let is_result = |it: &iced_x86::Instruction| {
        it.code() == Code::Mov_r32_imm32 && it.op0_register() == Register::EAX
    };
    Some(function.instructions().find(is_result)?.immediate32())
}

/// With a calling evaluator, the JIT's code has frames of its own.
fn first_dispatch(evaluator: &Symbol) -> Option<u64> {
    let jump = evaluator.instructions().find(|it| it.code() == Code::Jmp_rm64)?;
    (evaluator.size > MAX_CALLING_EVALUATOR_BYTES).then_some(jump.ip())
}
