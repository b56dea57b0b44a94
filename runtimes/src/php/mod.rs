//! PHP 7.4 to 8.5. A position is a line. Without opcache, functions are freed after each request, so
//! their ids are made of their names alone.

#[cfg(feature = "std")]
mod description;
mod layout;
#[cfg(all(test, feature = "std", target_os = "linux", target_arch = "x86_64"))]
mod tests;
mod unwind;
#[cfg(feature = "std")]
mod versions;

use profd_unwind::{CodeAddress, Cursor, RuntimeAddress};

pub(crate) use self::unwind::State;
use crate::interpreter::{JitStep, JitUnwinder};

pub(crate) const SYMBOLS: [&str; 9] = [
    "execute_ex",
    "executor_globals",
    "executor_globals_offset",
    "php_version_id",
    "tsrm_get_ls_cache",
    "zend_atomic_bool_load",
    "zend_fiber_switch_context",
    "zend_get_attribute",
    "zend_weakrefs_notify",
];

#[cfg(feature = "std")]
pub(crate) const LANGUAGE: crate::interpreter::Language = crate::interpreter::Language {
    kind: profd_profile::FrameKind::Php,
    unwinder: crate::interpreter::UnwinderId::PHP,
    is_usual_file: |name| name.strip_prefix(b"lib").unwrap_or(name).starts_with(b"php"),
    recognize: versions::recognize,
    decode: description::decode,
    name_from_source: None,
};

/// The JIT's code runs inside the evaluator's own frame. The target is in the evaluator's body.
#[inline]
pub(crate) fn leave_jit(jit: &JitUnwinder, cursor: &mut Cursor) -> JitStep {
    cursor.move_to(CodeAddress::Interrupted(RuntimeAddress(jit.target)), cursor.stack_pointer());
    JitStep::Again
}
