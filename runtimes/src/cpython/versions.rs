//! Works out which version a binary is, and where that keeps what the sampler reads.

use super::layout::{Offsets, Settings};
use crate::{
    interpreter::{Build, Calls, Interpreter, UnwinderId},
    runtime::Symbol,
};

type Result<T> = std::result::Result<T, &'static str>;

/// An evaluator that holds the handlers of the bytecodes, some 200 of them, has tens of KiB.
const MAX_TAIL_CALLING_EVALUATOR_BYTES: u64 = 4096;

pub(super) fn recognize(symbols: &[Symbol], is_64_bit: bool) -> Option<Build> {
    let find = |name| crate::runtime::find(symbols, name);
    let evaluator = ["_PyEval_EvalFrameDefault", "PyEval_EvalFrameEx"]
        .into_iter()
        .find(|&it| find(it).is_some())?;
    // Before 3.11, only the functions that it has tell a version.
    let minor = match find("Py_Version").map(|symbol| &*symbol.contents) {
        Some(&[_, _, minor, ..]) => Some(minor),
        _ => find("PyCodec_Unregister").map(|_| 10).or(find("PyCMethod_New").map(|_| 9)),
    };
    let interpreter = || {
        let runtime = find("_PyRuntime").ok_or(VERSIONS)?;
        is_64_bit.then_some(()).ok_or("it is a 32-bit build; use a 64-bit one")?;
        let offsets = match minor.ok_or(VERSIONS)? {
            13.. => from_debug_offsets(&runtime.contents)?,
            _ if find("_Py_ForgetReference").is_some() => {
                return Err("it was built to trace references; use an ordinary build");
            }
            minor => from_table(minor).ok_or(VERSIONS)?,
        };
        let settings = Settings { runtime: runtime.address, offsets };
        Ok(Interpreter::new(UnwinderId::CPYTHON, zerocopy::transmute!(settings)))
    };
    let evaluator = find(evaluator)?;
    Some(Build {
        name: minor.map_or("CPython before 3.9".into(), |minor| format!("CPython 3.{minor}")),
        evaluator: evaluator.ranges(),
        calls: if minor >= Some(14) && evaluator.size <= MAX_TAIL_CALLING_EVALUATOR_BYTES {
            Calls::WithHandlers
        } else {
            Calls::Plain
        },
        interpreter: interpreter(),
    })
}

const VERSIONS: &str = "only versions 3.9 to 3.15 can be read; run it with one of those";

const V3_9: Offsets = Offsets {
    minor: 9,
    runtime_interpreters: 32,
    interpreter_next: 0,
    interpreter_threads: 8,
    thread_next: 8,
    thread_id: 176,
    thread_frame: 24,
    thread_base_frame: 0,
    thread_call: 0,
    call_frame: 0,
    call_previous: 0,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 104,
    frame_owner: 0,
    frame_copy: 0,
    code_copies: 0,
    code_name: 112,
    code_file: 104,
    code_first_line: 40,
    code_line_table: 120,
    code_instructions: 0,
    string_length: 16,
    string_kind: 2,
    string_ascii_text: 48,
    string_other_text: 72,
    bytes_length: 16,
    bytes_data: 32,
};

const V3_10: Offsets =
    Offsets { minor: 10, thread_call: 48, call_previous: 8, frame_instruction: 96, ..V3_9 };

const V3_11: Offsets = Offsets {
    minor: 11,
    runtime_interpreters: 40,
    interpreter_threads: 16,
    thread_id: 152,
    thread_frame: 0,
    thread_call: 56,
    call_frame: 8,
    call_previous: 16,
    frame_previous: 48,
    frame_instruction: 56,
    frame_owner: 68,
    code_name: 128,
    code_file: 112,
    code_first_line: 72,
    code_line_table: 136,
    code_instructions: 184,
    ..V3_10
};

const V3_12: Offsets = Offsets {
    minor: 12,
    interpreter_threads: 72,
    thread_id: 136,
    call_frame: 0,
    call_previous: 8,
    frame_previous: 8,
    frame_code: 0,
    frame_owner: 70,
    code_first_line: 68,
    code_instructions: 192,
    string_ascii_text: 40,
    string_other_text: 56,
    ..V3_11
};

pub(super) fn from_table(minor: u8) -> Option<Offsets> {
    [V3_9, V3_10, V3_11, V3_12].into_iter().find(|offsets| offsets.minor == u16::from(minor))
}

/// `_Py_DebugOffsets`, with which `_PyRuntime` begins, is words in groups: one for each structure.
pub(super) fn from_debug_offsets(runtime: &[u8]) -> Result<Offsets> {
    const FINAL_RELEASE: u8 = 0xf;
    let (words, _) = runtime.as_chunks::<8>();
    let [cookie, [level, _, minor, ..], [is_free_threaded, ..], ..] = words else {
        return Err(VERSIONS);
    };
    // Where the groups start that move from one version to the next.
    let [thread, frame, code, bytes, string] = match minor {
        13 => [19, 28, 34, 64, 67],
        14 => [22, 31, 39, 74, 77],
        15 => [22, 39, 47, 86, 89],
        _ => return Err(VERSIONS),
    };
    if cookie != b"xdebugpy" {
        return Err("its _PyRuntime does not begin with debug offsets");
    }
    if level >> 4 != FINAL_RELEASE {
        return Err("it is a pre-release; use a final one");
    }
    let at = |index: usize| {
        let offset =
            words.get(index).and_then(|word| u16::try_from(u64::from_le_bytes(*word)).ok());
        offset.ok_or("its debug offsets are out of range")
    };
    let has_copies = *minor >= 14 && *is_free_threaded != 0;
    let has_base_frame = *minor >= 15;
    Ok(Offsets {
        minor: (*minor).into(),
        runtime_interpreters: at(5)?,
        interpreter_next: at(8)?,
        interpreter_threads: at(9)?,
        thread_next: at(thread + 2)?,
        thread_id: at(thread + if has_base_frame { 8 } else { 5 })?,
        thread_frame: at(thread + 4)?,
        thread_base_frame: if has_base_frame { at(thread + 5)? } else { 0 },
        frame_previous: at(frame + 1)?,
        frame_code: at(frame + 2)?,
        frame_instruction: at(frame + 3)?,
        frame_owner: at(frame + 5)?,
        frame_copy: if has_copies { at(frame + 7)? } else { 0 },
        code_copies: if has_copies { at(code + 10)? } else { 0 },
        code_name: at(code + 3)?,
        code_file: at(code + 1)?,
        code_first_line: at(code + 5)?,
        code_line_table: at(code + 4)?,
        code_instructions: at(code + 9)?,
        string_length: at(string + 2)?,
        string_kind: if has_copies { 8 } else { 2 },
        string_ascii_text: at(string + 3)?,
        string_other_text: at(string + 3)?.saturating_add(16),
        bytes_length: at(bytes + 1)?,
        bytes_data: at(bytes + 2)?,
        ..V3_9
    })
}
