//! HotSpot, the virtual machine of OpenJDK 8 to 25.
//!
//! Offsets come from the tables that it exports for debuggers. All its generated code lies in the
//! *code cache*, as *blobs*: the interpreter, stubs, and compiled methods, called *nmethods*.

#[cfg(feature = "std")]
mod attach;
mod id;
mod layout;
#[cfg(feature = "std")]
mod symbolize;
#[cfg(feature = "std")]
mod tables;
#[cfg(all(test, feature = "std"))]
mod tests;
mod unwind;

pub use self::id::class_frame;
pub(crate) use self::unwind::{State, step};

/// Every JVM exports it.
pub const FIELDS_SYMBOL: &str = "gHotSpotVMStructs";
const TYPES_SYMBOL: &str = "gHotSpotVMTypes";
/// `StubCodeDesc::_list`, which a fully stripped library lacks.
const STUBS_SYMBOL: &str = "_ZN12StubCodeDesc5_listE";
pub(crate) const SYMBOLS: [&str; 3] = [FIELDS_SYMBOL, TYPES_SYMBOL, STUBS_SYMBOL];

#[cfg(feature = "std")]
pub(crate) const RUNTIME: crate::Runtime = crate::Runtime {
    kind: profd_profile::FrameKind::Jvm,
    name: "JVM",
    marker: FIELDS_SYMBOL,
    is_usual_file: |name| name == b"libjvm.so",
    generated_code: crate::GeneratedCode::Opaque,
    has_heap_per_thread: false,
    perf_map: crate::PerfMap::Snapshot,
    copied_code: |_| None,
    attach: attach::attach,
};
