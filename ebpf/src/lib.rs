//! What the kernel program and the daemon share: settings, map entries and ring-buffer records.
//!
//! The program itself is in `program/`, and its built form in `objects/`.

#![no_std]

pub mod records;
pub mod rules;
pub mod settings;

/// The built program, aligned as an ELF parser needs it.
#[cfg(not(target_arch = "bpf"))]
pub const OBJECT: &[u8] = {
    #[repr(C, align(8))]
    struct Aligned<Bytes: ?Sized>(Bytes);
    const ALIGNED: &Aligned<[u8]> = &Aligned(*include_bytes!("../objects/x86_64.o"));
    &ALIGNED.0
};
