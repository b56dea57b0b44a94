//! Unwind rules, the step that applies one, and the compiler that makes them.

#![cfg_attr(not(feature = "tables"), no_std)]

mod address;

pub use address::{CodeAddress, FileOffset, LinkAddress, RuntimeAddress};
