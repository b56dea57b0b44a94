//! Where dSYM bundles lie, and the DWARF files in them.

use std::fs;
use std::path::{Path, PathBuf};

const DWARF_DIRECTORY: &str = "Contents/Resources/DWARF";
/// A bundle holds one, as a rule.
const MOST_FILES: usize = 8;

/// Beside the binary, and beside each bundle that holds it: `Mail.app.dSYM` for `Mail.app/…/Mail`.
pub(super) fn bundles(binary: &Path) -> impl Iterator<Item = PathBuf> {
    let around = binary.ancestors().skip(1).filter(|directory| directory.extension().is_some());
    std::iter::once(binary).chain(around).map(|path| path.with_added_extension("dSYM"))
}

/// The file of a bundle that is named like the binary.
pub(super) fn namesake(bundle: &Path, binary: &Path) -> PathBuf {
    bundle.join(DWARF_DIRECTORY).join(binary.file_name().unwrap_or_default())
}

/// All files of a bundle on the host. Cargo, for one, renames a binary and its bundle but not these.
pub(super) fn files(bundle: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(bundle.join(DWARF_DIRECTORY)).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.take(MOST_FILES).map(|entry| entry.path()).collect();
    files.sort();
    files
}
