//! Builds a binary's index from its symbol tables, DWARF and Go's table. Only workers run this.

pub(crate) mod elf;
pub(crate) mod macho;
