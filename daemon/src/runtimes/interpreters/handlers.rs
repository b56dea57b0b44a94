//! An evaluator that leaves the instructions to a callee: Ruby's `vm_exec_core`, or in a tail-calling
//! CPython a handler for each bytecode, which jumps to the next. Stripping takes their names.

use std::sync::Arc;

use crate::tally::Frame;

/// Makes each handler a part of the evaluator's frame, as it is in other builds. So are the few
/// helpers that the evaluator calls by itself, which cannot be told from handlers.
pub(super) fn fold(
    frames: &mut Vec<Frame>,
    stack_pointers: &mut Vec<u64>,
    is_evaluator: impl Fn(&Frame) -> bool,
) {
    let is_handler = |pair: &[Frame]| match pair {
        [Frame::Code(own, _), caller @ Frame::Code(binary, _)] => {
            Arc::ptr_eq(own, binary) && is_evaluator(caller) && !is_evaluator(&pair[0])
        }
        _ => false,
    };
    let handlers: Vec<_> = frames.windows(2).map(is_handler).collect();
    remove(frames, &handlers);
    remove(stack_pointers, &handlers);
}

fn remove<T>(list: &mut Vec<T>, marks: &[bool]) {
    let mut marks = marks.iter();
    list.retain(|_| marks.next() != Some(&true));
}
