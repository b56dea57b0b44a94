//! The functions of memory allocators, and what their arguments mean.

/// What a call does. Its number goes with the function's probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Signature {
    /// `malloc(size, ...)`
    Allocate,
    /// `calloc(count, size)`
    AllocateArray,
    /// `aligned_alloc(alignment, size)`
    AllocateAligned,
    /// `posix_memalign(&result, alignment, size)`
    AllocateInto,
    /// `realloc(block, size, ...)`
    Reallocate,
    /// `free(block, ...)`
    Free,
    /// `HotSpot` has given a thread so many more bytes for an object: `(class, object, size, ...)`.
    JavaObject,
    /// An `operator new(size, ...)` that can throw. The kernel probes a return by replacing the return address, and an
    /// exception that meets the replacement ends the process. So this has probes on its return instructions.
    New,
    /// One of those instructions.
    ReturnOfNew,
}

/// What the names of jemalloc, its Rust crate, tcmalloc and mimalloc begin with.
const PREFIXES: [&str; 4] = ["je_", "_rjem_", "tc_", "mi_"];
/// The further parameters of C++'s `new` and `delete`, but for those of placement.
const OVERLOADS: [&str; 6] = [
    "",
    "m",
    "RKSt9nothrow_t",
    "St11align_val_t",
    "mSt11align_val_t",
    "St11align_val_tRKSt9nothrow_t",
];

impl Signature {
    const ALL: [Self; 9] = [
        Self::Allocate,
        Self::AllocateArray,
        Self::AllocateAligned,
        Self::AllocateInto,
        Self::Reallocate,
        Self::Free,
        Self::JavaObject,
        Self::New,
        Self::ReturnOfNew,
    ];

    /// The reverse of a cast.
    #[inline]
    pub fn from_number(number: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|&it| it as u64 == number)
    }

    /// Whether it takes a uretprobe to learn the address of the block that it gives.
    pub fn needs_return_probe(self) -> bool {
        !matches!(self, Self::Free | Self::JavaObject | Self::New | Self::ReturnOfNew)
    }

    /// That of a function with one of the usual names in C, or of one of `HotSpot`'s from 11 on.
    pub fn of_function(name: &str) -> Option<Self> {
        let bare = PREFIXES.iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
        Some(match bare {
            "malloc" | "valloc" | "pvalloc" | "mallocx" => Self::Allocate,
            "zalloc" | "malloc_small" | "malloc_aligned" | "zalloc_aligned" if bare != name => {
                Self::Allocate
            }
            "calloc" => Self::AllocateArray,
            "aligned_alloc" | "memalign" => Self::AllocateAligned,
            "posix_memalign" => Self::AllocateInto,
            "realloc" | "rallocx" | "realloc_aligned" => Self::Reallocate,
            "free" | "free_sized" | "free_aligned_sized" | "dallocx" | "sdallocx" => Self::Free,
            _ if name.starts_with("_ZN11AllocTracer27send_allocation_in_new_tlabEP5Klass")
                || name.starts_with("_ZN11AllocTracer28send_allocation_outside_tlabEP5Klass") =>
            {
                Some(Self::JavaObject).filter(|_| !name.contains('.'))?
            }
            _ => return None,
        })
    }

    /// That of one of C++'s operators. The standard library's only call `malloc` and `free`.
    pub fn of_operator(name: &str) -> Option<Self> {
        let is = |starts: [&str; 2]| {
            starts.iter().filter_map(|it| name.strip_prefix(it)).any(|it| OVERLOADS.contains(&it))
        };
        let new = if name.ends_with("nothrow_t") { Self::Allocate } else { Self::New };
        (is(["_Znwm", "_Znam"]).then_some(new)).or(is(["_ZdlPv", "_ZdaPv"]).then_some(Self::Free))
    }
}
