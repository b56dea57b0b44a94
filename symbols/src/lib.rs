//! Compiles binaries into cached unwind tables and symbol indexes.
