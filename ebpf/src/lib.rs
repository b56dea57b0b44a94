//! What the kernel program and the daemon share: settings, map entries and ring-buffer records.
//!
//! The program itself is in `program/`, and its built form in `objects/`.

#![no_std]

pub mod byte_sampler;
pub mod context;
pub mod filter;
pub mod go;
pub mod inferred;
pub mod interpreter;
pub mod memory;
pub mod rate_limit;
pub mod records;
pub mod rules;
pub mod settings;

/// The built program, aligned as an ELF parser needs it.
#[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
pub const OBJECT: &[u8] = {
    #[repr(C, align(8))]
    struct Aligned<Bytes: ?Sized>(Bytes);
    #[cfg(target_arch = "aarch64")]
    const ALIGNED: &Aligned<[u8]> = &Aligned(*include_bytes!("../objects/aarch64.o"));
    #[cfg(target_arch = "x86_64")]
    const ALIGNED: &Aligned<[u8]> = &Aligned(*include_bytes!("../objects/x86_64.o"));
    &ALIGNED.0
};
