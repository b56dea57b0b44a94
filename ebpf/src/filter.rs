//! The keys of `FILTER_KEYS`, a trie of the names and paths to which sampling is limited.
//!
//! A key is a [`Subject`] and then the start of a text, so one lookup tries every pattern. The
//! program looks up a name with a NUL after it, and a path with a `/` and a NUL.

/// The most that the kernel allows a trie.
pub const KEY_BYTES: usize = 256;
/// The most keys of one filter. The trie has room for two, so that a change leaves no gap.
pub const MAX_KEYS: u32 = 2048;
/// The value of `FILTER_ID` while every process is sampled. Each filter has another.
pub const NO_FILTER: u64 = 0;

/// What a key's text is.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Subject {
    /// The name of one of a task's cgroups, or of a cgroup above it.
    CgroupName,
    /// The path of one of its cgroups.
    CgroupPath,
    /// Its executable's name.
    ExecutableName,
    /// Its executable's path.
    ExecutablePath,
}
