//! Under `-X perf`, Python enters each function through a generated trampoline that bears its name.
//! Where the function's own frame was read, that would show it twice.

use profd_profile::FrameKind;

use super::frame_table::FrameTable;
use crate::tally::Frame;

pub(super) fn is_name_of_one(name: &str) -> bool {
    name.starts_with("py::")
}

/// `frames` are leaf first, and of a process that is known to have trampolines.
pub(super) fn remove(frames: &mut Vec<Frame>, frame_table: &FrameTable) {
    let is_python =
        |frame: &Frame| matches!(frame, Frame::Code(it, _) if it.kind == FrameKind::Python);
    if !frames.iter().any(is_python) {
        return;
    }
    let mut callee = None;
    frames.retain(|frame| {
        let callee = callee.replace(frame.clone());
        // The newest may not have been read from the map yet.
        let calls_python = || callee.as_ref().is_some_and(is_python);
        !frame_table.test_name(frame, |name| name.map_or_else(calls_python, is_name_of_one))
    });
}
