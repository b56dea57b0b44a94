//! Where the daemon keeps its files unless it is told otherwise.

const IS_MAC: bool = cfg!(target_os = "macos");

pub(crate) const STATE_DIR: &str = if IS_MAC { "/var/db/profd" } else { "/var/lib/profd" };

/// Where root keeps the indexes of binaries. Anyone can write to a Mac's `/Library/Caches`.
pub const CACHE_DIR: &str =
    if IS_MAC { "/var/root/Library/Caches/profd" } else { "/var/cache/profd" };
