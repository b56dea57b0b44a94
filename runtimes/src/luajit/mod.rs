//! LuaJIT 2.1 for x86-64. A function is a *prototype*, and a position counts its instructions.
//!
//! Each call of the interpreter has a *C frame* on the native stack, which points to its Lua thread.
//! A *trace* is generated code, which runs just below that frame.

#[cfg(feature = "std")]
mod description;
mod jit;
mod layout;
mod prototypes;
#[cfg(feature = "std")]
mod source;
mod trace;
mod unwind;
#[cfg(feature = "std")]
mod versions;

pub(crate) use self::{jit::leave_trace, unwind::State};

pub(crate) const SYMBOLS: [&str; 3] = ["luaJIT_setmode", "lua_call", "lua_close"];

#[cfg(feature = "std")]
pub(crate) const LANGUAGE: crate::interpreter::Language = crate::interpreter::Language {
    kind: profd_profile::FrameKind::Lua,
    unwinder: crate::interpreter::UnwinderId::LUAJIT,
    is_usual_file: |name| name.strip_prefix(b"lib").unwrap_or(name).starts_with(b"luajit"),
    recognize: versions::recognize,
    decode: description::decode,
    name_from_source: Some(source::name),
};
