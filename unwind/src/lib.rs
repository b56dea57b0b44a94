//! Unwind rules, the step that applies one, and the compiler that makes them.
//!
//! A [`Rule`] says how to get from one instruction to its caller. A [`Cursor`] applies rules to a
//! thread's registers, reading the stack through a closure, so the same code runs in eBPF, in the
//! daemon and in tests. With the `tables` feature, a `TableBuilder` compiles a binary into a
//! `Table` of rules.

#![cfg_attr(not(feature = "tables"), no_std)]

mod address;
#[cfg(feature = "tables")]
mod compile;
mod cursor;
mod generated;
mod leaf;
mod machine;
mod register;
mod rule;
#[cfg(feature = "tables")]
mod table;
pub mod v8;

pub use address::{CodeAddress, FileOffset, LinkAddress, RuntimeAddress};
#[cfg(feature = "tables")]
pub use compile::TableBuilder;
pub use cursor::{Cursor, Stop};
pub use generated::InferredRule;
#[cfg(feature = "tables")]
pub use generated::{CodeReader, Inference, Run, follows_call, infer};
pub use leaf::Leaf;
#[cfg(feature = "tables")]
pub use leaf::LeafStep;
pub use machine::{Machine, WordSize};
pub use register::Register;
pub use rule::{Action, Rule, Saved};
#[cfg(feature = "tables")]
pub use table::Table;

/// The most user frames that a stack keeps, counted from the leaf.
pub const MAX_FRAMES: usize = 1024;
