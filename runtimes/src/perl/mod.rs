//! Perl 5.30 to 5.44. A function is a *CV* (code value) or a file's top level, and a position is a line.

#[cfg(feature = "std")]
mod description;
mod layout;
#[cfg(all(test, feature = "std", target_os = "linux", target_arch = "x86_64"))]
mod tests;
mod unwind;
#[cfg(feature = "std")]
mod versions;

pub(crate) use self::unwind::State;

pub(crate) const SYMBOLS: [&str; 5] =
    ["PL_curcop", "PL_curstackinfo", "PL_thr_key", "PL_version", "Perl_runops_standard"];

#[cfg(feature = "std")]
pub(crate) const LANGUAGE: crate::interpreter::Language = crate::interpreter::Language {
    kind: profd_profile::FrameKind::Perl,
    unwinder: crate::interpreter::UnwinderId::PERL,
    is_usual_file: |name| name.strip_prefix(b"lib").unwrap_or(name).starts_with(b"perl"),
    recognize: versions::recognize,
    decode: description::decode,
    name_from_source: None,
};
