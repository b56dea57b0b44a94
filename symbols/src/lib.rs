//! Builds and caches the unwind tables and symbol indexes of binaries.
//!
//! A [`Cache`] turns a file into a [`ModuleInfo`], which says where its code is and how to unwind it, and
//! an [`Index`], which names its addresses. Both are flat, memory-mapped files. The binary itself is
//! parsed only by a sandboxed worker, which is this executable started again.
//!
//! ```no_run
//! use profd_symbols::{Cache, CacheOptions, Source, demangle};
//! use profd_unwind::LinkAddress;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! profd_symbols::run_worker_if_asked();
//! let cache = Cache::open(CacheOptions::new("/var/cache/profd".into()))?;
//! let index = cache.index_file(&Source::open("/usr/bin/python3".as_ref())?)?;
//! for frame in index.lookup(LinkAddress(0x52_0000)) {
//!     println!("{} at {}:{}", demangle(frame.name), frame.file, frame.line);
//! }
//! # Ok(())
//! # }
//! ```

mod assembly;
mod binary;
mod bytes;
mod cache;
mod code;
mod compression;
mod demangle;
mod digest;
mod dwarf;
mod elf;
mod error;
mod files;
mod folded;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod go;
mod index;
mod indexing;
pub mod inspect;
mod internals;
mod kernel;
mod kernel_cache;
mod machine_code;
mod macho;
mod maintenance;
mod module_info;
mod open;
mod part;
mod search;
mod store;
mod subprocess;
#[cfg(test)]
mod testing;
mod want;
mod worker;

pub use cache::{Cache, CacheOptions};
pub use demangle::demangle;
pub use error::Error;
pub use index::{Detail, Frame, Index};
pub use kernel::KernelImage;
pub use maintenance::CacheEntry;
pub use module_info::{BuildKey, CodeSegment, MarkerSymbol, ModuleInfo};
pub use part::Part;
pub use search::Source;
pub use store::DEFAULT_CACHE_LIMIT;
pub use subprocess::InSubprocess;

/// Returns at once, unless a [`Cache`] started this process to work for it. Call it first in `main`.
pub fn run_worker_if_asked() {
    let served = match std::env::args_os().nth(1) {
        Some(argument) if argument == worker::WORKER_ARGUMENT => worker::serve(),
        Some(argument) if argument == subprocess::ARGUMENT => subprocess::serve(),
        _ => return,
    };
    std::process::exit(served.inspect_err(|error| eprintln!("{error}")).is_err().into());
}
pub use internals::{GoRuntime, Internals};
