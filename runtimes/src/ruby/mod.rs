//! Ruby 3.1 to 4.0. A function is an *iseq* (instruction sequence) or a C function, together with
//! its method entry. A position counts words into the instructions.

#[cfg(feature = "std")]
mod description;
mod jit;
mod layout;
mod names;
#[cfg(all(test, feature = "std", target_os = "linux", target_arch = "x86_64"))]
mod tests;
mod unwind;
#[cfg(feature = "std")]
mod versions;

pub(crate) use self::{
    jit::{find_root, leave_jit},
    unwind::State,
};

pub(crate) const SYMBOLS: [&str; 5] =
    ["rb_id2str", "rb_iseq_eval", "rb_profile_frames", "rb_vm_exec", "ruby_api_version"];

#[cfg(feature = "std")]
pub(crate) const LANGUAGE: crate::interpreter::Language = crate::interpreter::Language {
    kind: profd_profile::FrameKind::Ruby,
    unwinder: crate::interpreter::UnwinderId::RUBY,
    is_usual_file: |name| name.strip_prefix(b"lib").unwrap_or(name).starts_with(b"ruby"),
    recognize: versions::recognize,
    decode: description::decode,
    name_from_source: None,
};
