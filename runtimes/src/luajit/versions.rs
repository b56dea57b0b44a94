//! Finds the interpreter and the running thread's field, which have no symbols, by the API's code.

use iced_x86::{Code, Instruction, Mnemonic, Register};

use super::layout::GLOBALS_STATE;
use crate::{
    interpreter::{Build, Calls, Interpreter, UnwinderId},
    runtime::{Symbol, find},
};

pub(super) fn recognize(symbols: &[Symbol], is_64_bit: bool) -> Option<Build> {
    find(symbols, "luaJIT_setmode")?;
    let call = find(symbols, "lua_call")?;
    // Unwind tables describe the whole interpreter as one function, and a call enters in its middle.
    let evaluator =
        call.callees.iter().filter(|it| it.start != it.address).max_by_key(|it| it.size);
    let interpreter = || {
        let is_readable = is_64_bit && cfg!(target_arch = "x86_64");
        let running_thread =
            find(symbols, "lua_close").filter(|_| is_readable).and_then(running_thread);
        let (evaluator, running_thread) = evaluator
            .zip(running_thread)
            .ok_or("only builds of 2.1 from 2021 on, for x86-64 with GC64, can be read")?;
        let interpreter =
            Interpreter::new(UnwinderId::LUAJIT, [running_thread, 0, 0, 0, 0, 0, 0, 0]);
        Ok(interpreter.with_jit(evaluator.address, &evaluator.ranges()[0]))
    };
    Some(Build {
        name: "LuaJIT".into(),
        evaluator: evaluator.unwrap_or(call).ranges(),
        calls: Calls::Plain,
        interpreter: interpreter(),
    })
}

/// Closing a state reads the main thread, which follows the VM's state, and clears the running one.
fn running_thread(close: &Symbol) -> Option<u64> {
    let mut code = close.instructions();
    let main_thread = u64::from(GLOBALS_STATE) + 8;
    let globals = code
        .find(|it| it.mnemonic() == Mnemonic::Mov && it.memory_displacement64() == main_thread)?;
    let clears = |it: &Instruction| it.code() == Code::Mov_rm64_imm32 && it.immediate32() == 0;
    let is_field = |it: &Instruction| {
        it.memory_base() != Register::None && it.memory_base() == globals.memory_base()
    };
    Some(code.filter(clears).find(is_field)?.memory_displacement64())
}
