//! Works out which version a binary is. A stripped one names only its API, whose code leads to the rest.

use iced_x86::{Mnemonic, Register};

use super::layout::{Offsets, Settings};
use crate::{
    interpreter::{Build, Calls, Interpreter, UnwinderId, thread_local::ThreadLocal},
    runtime::{Symbol, find},
};

pub(super) const V3_1: Offsets = Offsets {
    version: 31,
    frame_size: 64,
    body_lines: 120,
    string_text: 16,
    class_path: 0,
    class_attached: 0,
    singleton: 1 << 12,
    last_operator: 169,
};
pub(super) const V3_2: Offsets = Offsets { version: 32, body_lines: 112, string_text: 24, ..V3_1 };
const V3_3: Offsets =
    Offsets { version: 33, frame_size: 56, class_path: 152, class_attached: 128, ..V3_2 };
const V3_4: Offsets = Offsets { version: 34, singleton: 1 << 13, last_operator: 170, ..V3_3 };
const V4_0: Offsets = Offsets { version: 40, class_attached: 136, last_operator: 171, ..V3_4 };

pub(super) fn recognize(symbols: &[Symbol], is_64_bit: bool) -> Option<Build> {
    let &[major, _, _, _, minor, ..] = &*find(symbols, "ruby_api_version")?.contents else {
        return None;
    };
    let accessor = find(symbols, "rb_profile_frames")?;
    let evaluator = find(symbols, "rb_vm_exec").or_else(|| {
        // It sets up a frame and then runs it. Its rare paths come later, and call small helpers.
        find(symbols, "rb_iseq_eval")?.callees.iter().find(|it| sets_jump_buffer(it))
    });
    let interpreter = || {
        let offsets = [V3_1, V3_2, V3_3, V3_4, V4_0]
            .into_iter()
            .find(|it| it.version == 10 * u16::from(major) + u16::from(minor) && minor < 10)
            .ok_or("only versions 3.1 to 4.0 can be read; run it with one of those")?;
        let context = ThreadLocal::read_by(accessor).filter(|_| is_64_bit);
        let context = context.ok_or("only builds for x86-64 can be read")?;
        evaluator.ok_or("its evaluator cannot be found; use a build that is not stripped")?;
        let ids = find(symbols, "rb_id2str").and_then(ids).unwrap_or(0);
        let settings = Settings { context, ids, offsets, unused: [0; 3] };
        let interpreter = Interpreter::new(UnwinderId::RUBY, zerocopy::transmute!(settings));
        Ok(interpreter.with_jit(0, &accessor.section))
    };
    Some(Build {
        name: format!("Ruby {major}.{minor}"),
        evaluator: evaluator.map_or_else(|| accessor.ranges(), Symbol::ranges),
        calls: Calls::WithHandlers,
        interpreter: interpreter(),
    })
}

/// The evaluator catches Ruby's exceptions, so it saves its own stack pointer in its frame.
fn sets_jump_buffer(function: &Symbol) -> bool {
    function.instructions().any(|it| {
        it.mnemonic() == Mnemonic::Mov
            && it.op1_register() == Register::RSP
            && it.memory_base() != Register::None
    })
}

/// `ruby_global_symbols` has a count of 32 bits, and the array 16 bytes on. A lookup reads both.
fn ids(lookup: &Symbol) -> Option<u64> {
    [lookup].into_iter().chain(lookup.callees.first()).find_map(|function| {
        let reads: Vec<_> = (function.instructions())
            .filter(iced_x86::Instruction::is_ip_rel_memory_operand)
            .map(|it| (it.memory_displacement64(), it.memory_size().size()))
            .collect();
        let is_array = |&&(address, size): &&(u64, usize)| {
            size == 8 && reads.contains(&(address.wrapping_sub(16), 4))
        };
        Some(reads.iter().find(is_array)?.0)
    })
}
