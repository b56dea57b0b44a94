//! Works out which release a binary is. A stripped one names only its global functions, whose code
//! leads to the rest.

use iced_x86::{Mnemonic, Register};

use super::{EVALUATOR, layout::Settings};
use crate::{
    interpreter::{
        Build, Calls, Interpreter, UnwinderId, description::text, thread_local::ThreadLocal,
    },
    runtime::{Symbol, find},
};

pub(super) fn recognize(symbols: &[Symbol], is_64_bit: bool) -> Option<Build> {
    let release = text(&find(symbols, "etp_otp_release")?.contents).parse::<u64>().ok()?;
    let evaluator = find(symbols, EVALUATOR)?;
    let interpreter = || {
        let header_functions = match release {
            25 | 26 => 96,
            27 => 136,
            28 => 152,
            _ => return Err("only OTP 25 to 28 can be read; run it with one of those"),
        };
        let has_jit = find(symbols, "etp_beamasm").is_none_or(|it| it.contents.first() != Some(&0));
        let settings =
            settings(symbols, release, header_functions).filter(|_| is_64_bit && has_jit);
        let settings = settings.ok_or("only builds with the JIT for x86-64 can be read")?;
        let interpreter = Interpreter::new(UnwinderId::BEAM, zerocopy::transmute!(settings));
        let code = evaluator.address..evaluator.section.end;
        Ok(interpreter.with_jit(evaluator.callers.first().copied().unwrap_or(1), &code))
    };
    Some(Build {
        name: format!("Erlang/OTP {release}"),
        evaluator: evaluator.ranges(),
        calls: Calls::Plain,
        interpreter: interpreter(),
    })
}

fn settings(symbols: &[Symbol], release: u64, header_functions: u64) -> Option<Settings> {
    let active_index = find(symbols, "the_active_code_index")?.address;
    let lookup = find(symbols, "erts_lookup_function_info")?;
    // It takes no other variable's address.
    let module_lists = [lookup].into_iter().chain(lookup.callees.first()).find_map(|function| {
        let code = function.instructions().take_while(|it| it.mnemonic() != Mnemonic::Ret);
        code.filter(|it| it.mnemonic() == Mnemonic::Lea && it.memory_base() == Register::RIP)
            .map(|it| it.memory_displacement64())
            .find(|&address| address != active_index)
    })?;
    Some(Settings {
        scheduler: ThreadLocal::read_by(find(symbols, "erts_get_scheduler_data")?)?,
        module_lists,
        active_index,
        atoms: find(symbols, "erts_atom_table")?.address,
        exit: find(symbols, "beam_normal_exit")?.address,
        header_functions,
        release,
    })
}
