//! The runtime of .NET 8 to 10, for x86-64.
//!
//! It claims the JIT's code. Precompiled (ReadyToRun) code lies in an *assembly*, which is indexed as a
//! binary. That index also has the names and lines of all methods, by their [`il_address`].

#[cfg(feature = "std")]
mod attach;
#[cfg(feature = "std")]
mod bounds;
mod code_map;
mod frames;
#[cfg(feature = "std")]
mod symbolize;
mod unwind;

#[cfg(feature = "std")]
pub use self::bounds::il_offsets;
pub use self::frames::Frame;
pub(crate) use self::unwind::{State, step};

const GLOBALS_SYMBOL: &str = "g_dacTable";
const CONTRACT_SYMBOL: &str = "DotNetRuntimeContractDescriptor";
pub(crate) const SYMBOLS: [&str; 2] = [GLOBALS_SYMBOL, CONTRACT_SYMBOL];

/// Further instructions of a method have no lines.
pub const MAX_IL_BYTES: u32 = 1 << 20;

/// Where an assembly's index has an instruction of the method in a row of its table of methods.
pub fn il_address(method: u32, offset: u32) -> u64 {
    (1 << 48)
        + u64::from(method) * u64::from(MAX_IL_BYTES)
        + u64::from(offset.min(MAX_IL_BYTES - 1))
}

#[cfg(feature = "std")]
pub(crate) const RUNTIME: crate::Runtime = crate::Runtime {
    kind: profd_profile::FrameKind::Dotnet,
    name: ".NET",
    marker: GLOBALS_SYMBOL,
    is_usual_file: |name| name == b"libcoreclr.so",
    generated_code: crate::GeneratedCode::Decodable,
    has_heap_per_thread: false,
    perf_map: crate::PerfMap::Live,
    copied_code: |_| None,
    attach: attach::attach,
};
