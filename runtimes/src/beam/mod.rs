//! The BEAM of Erlang/OTP 25 to 28, with its JIT for x86-64. A position is a line.
//!
//! Generated code runs on the Erlang process's own stack, and switches to the scheduler's to call C.
//! There it begins with a block of 16 KiB for its registers, which rbx points into.

#[cfg(feature = "std")]
mod description;
mod functions;
mod jit;
mod layout;
mod unwind;
#[cfg(feature = "std")]
mod versions;

pub(crate) use self::{jit::leave_jit, unwind::State};

pub(crate) const EVALUATOR: &str = "process_main";
pub(crate) const SYMBOLS: [&str; 8] = [
    "beam_normal_exit",
    "erts_atom_table",
    "erts_get_scheduler_data",
    "erts_lookup_function_info",
    "etp_beamasm",
    "etp_otp_release",
    EVALUATOR,
    "the_active_code_index",
];

#[cfg(feature = "std")]
pub(crate) const LANGUAGE: crate::interpreter::Language = crate::interpreter::Language {
    kind: profd_profile::FrameKind::Beam,
    unwinder: crate::interpreter::UnwinderId::BEAM,
    is_usual_file: |name| name.starts_with(b"beam."),
    recognize: versions::recognize,
    decode: description::decode,
    name_from_source: None,
};
