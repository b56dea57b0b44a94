//! Writing a file whole or not at all.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use rustix::fs::{Access, AtFlags, CWD};
use tempfile::NamedTempFile;

use crate::rights::as_caller;
use crate::{interrupts, user::User};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub(crate) enum Destination {
    /// Replaced in one step.
    File {
        path: PathBuf,
        keeps_old: bool,
    },
    /// A device or a pipe, which must stay what it is.
    Stream(PathBuf),
    Stdout,
    Stderr,
}

impl Destination {
    /// Fails now if writing would fail later, and leaves no trace.
    pub(super) fn check(path: &Path, keeps_old: bool) -> io::Result<Self> {
        match path.to_str() {
            // Opening them again would take rights that writing to them does not.
            Some("/dev/stdout" | "/dev/fd/1" | "/proc/self/fd/1") => Ok(Self::Stdout),
            Some("/dev/stderr" | "/dev/fd/2" | "/proc/self/fd/2") => Ok(Self::Stderr),
            _ => as_caller(|| Self::at(path, keeps_old)),
        }
    }

    fn at(path: &Path, keeps_old: bool) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(fs::Metadata::is_dir)
            || path.as_os_str().as_encoded_bytes().ends_with(b"/")
        {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        if let Some(existing) = existing {
            // A file that is kept as `.old` is not written.
            if !(keeps_old && existing.is_file()) {
                rustix::fs::accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?;
            }
            // `/dev/fd/3` looks like a plain file when that descriptor is one.
            let names_a_descriptor =
                ["/dev", "/dev/fd", "/proc/self/fd"].map(Path::new).contains(&directory(path));
            if !existing.is_file() || names_a_descriptor {
                return Ok(Self::Stream(path.to_owned()));
            }
        }
        let path = if keeps_old { path.to_owned() } else { through_own_links(path)? };
        interrupts::deferred(|| temporary_in(directory(&path)).map(drop))?;
        Ok(Self::File { path, keeps_old })
    }

    /// Whether writing would put an end to a file that is there.
    pub(super) fn replaces_a_file(&self) -> bool {
        matches!(self, Self::File { path, .. } if path.exists())
    }

    pub(crate) fn write(&self, contents: &[u8], owner: Option<&User>) -> io::Result<()> {
        match self {
            Self::Stdout => io::stdout().write_all(contents).and_then(|()| io::stdout().flush()),
            Self::Stderr => io::stderr().write_all(contents),
            Self::Stream(path) => {
                as_caller(|| File::options().append(true).open(path))?.write_all(contents)
            }
            // A signal would leave the temporary file behind.
            Self::File { path, keeps_old } => interrupts::deferred(|| {
                as_caller(|| replace(path, contents, *keeps_old)).map(|file| give(&file, owner))
            }),
        }
    }
}

fn replace(path: &Path, contents: &[u8], keeps_old: bool) -> io::Result<File> {
    let file = filled(temporary_in(directory(path))?, contents)?;
    if let Ok(replaced) = fs::symlink_metadata(path) {
        if replaced.is_file() {
            // A file that was made private stays so. Some file systems have no modes.
            let _ = file.as_file().set_permissions(Permissions::from_mode(replaced.mode() & 0o666));
        }
        if keeps_old {
            fs::rename(path, path.with_added_extension("old"))?;
        }
    }
    Ok(file.persist(path)?)
}

/// A place of last resort for a profile that cannot be recorded again.
pub(super) fn rescue(pprof: &[u8], owner: Option<&User>) -> io::Result<PathBuf> {
    let (file, path) = as_caller(|| {
        let file = tempfile::Builder::new().prefix("profile-").suffix(".pb.gz").tempfile()?;
        Ok(filled(file, pprof)?.keep()?)
    })?;
    give(&file, owner);
    Ok(path)
}

fn filled(mut file: NamedTempFile, contents: &[u8]) -> io::Result<NamedTempFile> {
    file.as_file_mut().write_all(contents)?;
    file.as_file().sync_all().map(|()| file)
}

fn give(file: &File, owner: Option<&User>) {
    if let Some(owner) = owner
        && !file.metadata().is_ok_and(|it| it.uid() == owner.uid)
        && let Err(error) = fchown(file, Some(owner.uid), Some(owner.gid))
    {
        crate::console::warn(format_args!("cannot give the output to user {}: {error}", owner.uid));
    }
}

/// Follows symbolic links, up to one that another user could have put there to steer the write.
fn through_own_links(path: &Path) -> io::Result<PathBuf> {
    let is_own = |uid| uid == 0 || uid == rustix::process::geteuid().as_raw();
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
        Destination::check(&at("first"), false).unwrap().write(b"new", None).unwrap();
        assert_eq!(fs::read(at("file")).unwrap(), b"new");
        assert!(at("first").is_symlink() && at("second").is_symlink());
        assert!(Destination::check(&at("loop"), false).is_err());
    }
}
