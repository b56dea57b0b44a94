//! Writing a file whole or not at all.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use rustix::fs::Access;
use tempfile::NamedTempFile;

use crate::user::User;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub(crate) enum Destination {
    /// Replaced in one step.
    File { path: PathBuf, keeps_old: bool },
    /// A device or a pipe, which must stay what it is.
    Stream(PathBuf),
}

impl Destination {
    /// Fails now if writing would fail later, and leaves no trace.
    pub(super) fn check(path: &Path, keeps_old: bool, owner: Option<&User>) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(fs::Metadata::is_dir)
            || path.as_os_str().as_encoded_bytes().ends_with(b"/")
        {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        if let Some(existing) = existing {
            rustix::fs::access(path, Access::WRITE_OK)?;
            // `/dev/stdout` looks like a plain file when stdout is one.
            let names_a_descriptor =
                ["/dev", "/dev/fd", "/proc/self/fd"].map(Path::new).contains(&directory(path));
            if !existing.is_file() || names_a_descriptor {
                return Ok(Self::Stream(path.to_owned()));
            }
        }
        let path = if keeps_old { path.to_owned() } else { through_own_links(path, owner)? };
        temporary_in(directory(&path))?;
        Ok(Self::File { path, keeps_old })
    }

    pub(crate) fn write(&self, contents: &[u8], owner: Option<&User>) -> io::Result<()> {
        let (path, keeps_old) = match self {
            Self::Stream(path) => {
                return File::options().append(true).open(path)?.write_all(contents);
            }
            Self::File { path, keeps_old } => (path, *keeps_old),
        };
        let file = filled(temporary_in(directory(path))?, contents, owner)?;
        if let Ok(replaced) = fs::symlink_metadata(path) {
            if replaced.is_file() {
                // A file that was made private stays so. Some file systems have no modes.
                let _ =
                    file.as_file().set_permissions(Permissions::from_mode(replaced.mode() & 0o666));
            }
            if keeps_old {
                fs::rename(path, path.with_added_extension("old"))?;
            }
        }
        file.persist(path)?;
        Ok(())
    }
}

/// A place of last resort for a profile that cannot be recorded again.
pub(super) fn rescue(pprof: &[u8], owner: Option<&User>) -> io::Result<PathBuf> {
    let file = tempfile::Builder::new().prefix("profile-").suffix(".pb.gz").tempfile()?;
    Ok(filled(file, pprof, owner)?.keep()?.1)
}

fn filled(
    mut file: NamedTempFile,
    contents: &[u8],
    owner: Option<&User>,
) -> io::Result<NamedTempFile> {
    file.as_file_mut().write_all(contents)?;
    file.as_file().sync_all()?;
    if let Some(owner) = owner
        && let Err(error) = fchown(&file, Some(owner.uid), Some(owner.gid))
    {
        crate::console::warn(format_args!("cannot give the output to user {}: {error}", owner.uid));
    }
    Ok(file)
}

/// Follows symbolic links, up to one that a stranger could have put there to steer root's write.
fn through_own_links(path: &Path, owner: Option<&User>) -> io::Result<PathBuf> {
    let is_own = |uid| {
        uid == rustix::process::geteuid().as_raw() || owner.is_some_and(|owner| owner.uid == uid)
    };
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        match fs::symlink_metadata(&path) {
            Ok(link) if link.is_symlink() && is_own(link.uid()) => {
                path = directory(&path).join(fs::read_link(&path)?);
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => return Ok(path),
        }
    }
    Err(rustix::io::Errno::LOOP.into())
}

fn directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn temporary_in(directory: &Path) -> io::Result<NamedTempFile> {
    let file = tempfile::Builder::new()
        .prefix(".profctl-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(directory);
    // The message would name the temporary file, which means nothing to the user.
    file.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            io::Error::other("its directory does not exist or takes no files")
        }
        kind => kind.into(),
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_chain_of_links_is_written_through_and_a_loop_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        for (link, target) in [("first", "second"), ("second", "file"), ("loop", "loop")] {
            symlink(target, at(link)).unwrap();
        }
        Destination::check(&at("first"), false, None).unwrap().write(b"new", None).unwrap();
        assert_eq!(fs::read(at("file")).unwrap(), b"new");
        assert!(at("first").is_symlink() && at("second").is_symlink());
        assert!(Destination::check(&at("loop"), false, None).is_err());
    }
}
