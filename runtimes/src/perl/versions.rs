//! Works out which version a binary is, and where that keeps what the sampler reads.

use super::layout::{Offsets, Settings};
use crate::{
    interpreter::{Build, Calls, Interpreter, UnwinderId, thread_local::ThreadLocal},
    runtime::{Symbol, find},
};

/// Also gives where a threaded build's interpreter has its statement and its stack.
pub(super) fn offsets(minor: u8) -> Option<(Offsets, [u64; 2])> {
    let old = Offsets { context_size: 96, context_code: 64, stack_type: 40, package_extension: 0 };
    let new = Offsets { context_size: 104, context_code: 72, stack_type: 44, ..old };
    Some(match minor {
        30 => (old, [224, 240]),
        32 => (new, [224, 240]),
        34 => (new, [208, 224]),
        36 | 38 | 40 | 42 | 44 => (Offsets { package_extension: 32, ..new }, [208, 224]),
        _ => return None,
    })
}

pub(super) fn recognize(symbols: &[Symbol], is_64_bit: bool) -> Option<Build> {
    let evaluator = find(symbols, "Perl_runops_standard")?;
    let minor = *find(symbols, "PL_version")?.contents.first()?;
    let interpreter = || {
        let (offsets, in_interpreter) = offsets(minor)
            .ok_or("only versions 5.30 to 5.44 can be read; run it with one of those")?;
        let globals = find(symbols, "PL_curcop").zip(find(symbols, "PL_curstackinfo"));
        let found = match globals {
            Some((statement, stack)) => {
                Some((ThreadLocal::default(), [statement.address, stack.address]))
            }
            None => (find(symbols, "PL_thr_key").and_then(|key| ThreadLocal::of_key(key.address)))
                .zip(Some(in_interpreter)),
        };
        let (interpreter, [statement, stack]) =
            found.filter(|_| is_64_bit).ok_or("only builds for x86-64 can be read")?;
        let settings = Settings { interpreter, statement, stack, offsets, unused: [0; 3] };
        Ok(Interpreter::new(UnwinderId::PERL, zerocopy::transmute!(settings)))
    };
    Some(Build {
        name: format!("Perl 5.{minor}"),
        evaluator: evaluator.ranges(),
        // An `eval` in a callback runs in an evaluator of its own, and so does a `defer` block.
        calls: Calls::PartlyUnrecorded,
        interpreter: interpreter(),
    })
}
