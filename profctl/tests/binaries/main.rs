//! Naming addresses and the commands that work on binaries, on files that real toolchains made.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod agreement;
mod build_ids;
mod cache;
mod classify;
mod debug_files;
mod debuginfod;
mod dwarf;
mod folded;
mod hostile;
mod inspect;
mod jit;
mod kernel;
mod linkage_names;
mod macho;
mod readelf;
mod scratch;
mod server;
mod sizeless;
mod symbol_tables;
mod symbolize;
