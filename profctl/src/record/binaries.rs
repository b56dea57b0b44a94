//! Maps a command's binaries before it is forked. The daemon probes the allocators in whatever a process has
//! mapped, and its probes outlast an exec, so they are in place at the command's first instruction.

use std::{
    env,
    ffi::OsStr,
    fs::File,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use memmap2::{Mmap, MmapOptions};

use super::child::become_user;
use crate::user::User;

/// As many as can be found. The daemon follows the rest with a delay.
pub(super) fn map(program: &OsStr, user: Option<&User>) -> Vec<Mmap> {
    let Some(executable) = locate(program.as_ref()) else { return Vec::new() };
    let libraries = libraries(&executable, user).unwrap_or_default();
    let libraries =
        libraries.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new);
    #[expect(unsafe_code, reason = "mapping a file is unsafe")]
    // SAFETY: nothing reads the mapping.
    let map = |path| unsafe { MmapOptions::new().map_exec(&File::open(path).ok()?) }.ok();
    libraries.chain([executable.as_path()]).filter_map(map).collect()
}

fn locate(program: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return Some(program.to_owned()).filter(|it| it.is_file());
    }
    env::split_paths(&env::var_os("PATH")?).map(|it| it.join(program)).find(|it| it.is_file())
}

/// `ldd` may run code from the file, and so runs as the command is going to.
fn libraries(executable: &Path, user: Option<&User>) -> Option<String> {
    let mut ldd = Command::new("ldd");
    if let Some(user) = user {
        become_user(&mut ldd, user).ok()?;
    }
    String::from_utf8(ldd.arg("--").arg(executable).stdin(Stdio::null()).output().ok()?.stdout).ok()
}
