//! Kernels that sampling can hang.
//!
//! In these, `copy_from_user_nofault` may take a lock that the interrupted code holds. The fix is
//! Linux commit d319f344561d.

use std::ops::Range;

use anyhow::{Result, ensure};
use aya::util::KernelVersion;

const HANGING: [Range<KernelVersion>; 2] = [
    KernelVersion::new(5, 19, 0)..KernelVersion::new(6, 1, 36),
    KernelVersion::new(6, 2, 0)..KernelVersion::new(6, 3, 10),
];

pub(super) fn refuse_a_kernel_that_can_hang() -> Result<()> {
    // This is the upstream version, which Debian and Ubuntu keep out of the release string.
    let Ok(version) = KernelVersion::current() else { return Ok(()) };
    ensure!(
        !can_hang(version),
        "on Linux {version}, reading a stack from eBPF can hang the host; upgrade to 6.1.36, \
         6.3.10 or 6.4, or if this kernel has the fix (commit d319f344561d), start profd with \
         --allow-unsafe-kernel, or set PROFD_ALLOW_UNSAFE_KERNEL=true"
    );
    Ok(())
}

fn can_hang(version: KernelVersion) -> bool {
    HANGING.iter().any(|range| range.contains(&version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bug_lives_from_5_19_until_each_series_got_its_fix() {
        let hangs = |(major, minor, patch)| can_hang(KernelVersion::new(major, minor, patch));
        assert!([(5, 19, 0), (6, 0, 19), (6, 1, 35), (6, 2, 16), (6, 3, 9)].into_iter().all(hangs));
        assert!(
            ![(5, 18, 19), (6, 1, 36), (6, 1, 300), (6, 3, 10), (6, 4, 0)].into_iter().any(hangs)
        );
    }
}
