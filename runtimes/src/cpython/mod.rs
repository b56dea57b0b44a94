//! CPython 3.9 to 3.15. A function is a *code object*, and a position counts bytes into its instructions.

#[cfg(feature = "std")]
mod description;
mod layout;
#[cfg(feature = "std")]
mod lines;
#[cfg(all(test, feature = "std", target_os = "linux"))]
mod tests;
mod unwind;
#[cfg(feature = "std")]
mod versions;

pub(crate) use self::unwind::State;

pub(crate) const SYMBOLS: [&str; 7] = [
    "PyCMethod_New",
    "PyCodec_Unregister",
    "PyEval_EvalFrameEx",
    "Py_Version",
    "_PyEval_EvalFrameDefault",
    "_PyRuntime",
    "_Py_ForgetReference",
];

#[cfg(feature = "std")]
pub(crate) const LANGUAGE: crate::interpreter::Language = crate::interpreter::Language {
    kind: profd_profile::FrameKind::Python,
    unwinder: crate::interpreter::UnwinderId::CPYTHON,
    is_usual_file: |name| name.strip_prefix(b"lib").unwrap_or(name).starts_with(b"python"),
    recognize: versions::recognize,
    decode: description::decode,
    name_from_source: None,
};
