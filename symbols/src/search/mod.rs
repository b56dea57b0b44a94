//! Finds the files that a worker asks for. What it asks for comes out of an untrusted binary, so every
//! path stays inside the root of the process that ran it, and only binaries are handed over.

mod debuginfod;
mod dsym;
mod format;

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

pub(crate) use self::debuginfod::Debuginfod;
use self::format::open_as;
use crate::digest::Stamp;
use crate::error::{Context, Error, is_transient};
use crate::index::{Detail, Summary};
use crate::open::{normalize, open_regular};
use crate::part::Part;
use crate::store::Store;
use crate::want::{Candidate, Input, Want};

const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";

/// A binary, and where to look for its debug information.
#[derive(Debug)]
pub struct Source {
    /// The binary. Its file offset is neither used nor moved.
    pub file: File,
    /// Its path as the process sees it.
    pub path: PathBuf,
    /// The root directory of the process. `None` is the host's.
    pub root: Option<OwnedFd>,
    /// Which binary in the file is meant.
    pub part: Part,
}

impl Source {
    /// A binary or a dSYM bundle on the host. Anything but a regular file is refused without blocking.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let in_bundle = dsym::files(path);
        let path = if let [only] = &in_bundle[..] { only } else { path };
        let file = open_regular(None, path).to(format!("open {}", path.display()))?;
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        Ok(Self { file, path, root: None, part: Part::Whole })
    }
}

pub(crate) struct Search<'a> {
    pub(crate) source: &'a Source,
    pub(crate) debug_dirs: &'a [PathBuf],
    pub(crate) debuginfod: &'a Debuginfod,
    pub(crate) store: &'a Store,
    /// Set once a file could not be opened for a reason that may pass.
    pub(crate) was_hindered: Cell<bool>,
}

/// A path, and the directory that it may not leave.
type RootedPath<'a> = (Option<BorrowedFd<'a>>, PathBuf);

impl Search<'_> {
    /// How the requests that led to an index would be answered now.
    pub(crate) fn repeat(&self, summary: &Summary) -> Vec<Input> {
        // A download that has served its purpose is not fetched again when the cache has dropped it.
        let has_served =
            self.debuginfod.is_configured() && summary.findings.detail == Detail::Lines;
        let repeat = |input: &Input| match input.want {
            Want::Download(_) if input.was_found && has_served => input.clone(),
            _ => Input::new(input.want.clone(), &self.find(&input.want)),
        };
        summary.inputs.iter().map(repeat).collect()
    }

    pub(crate) fn find(&self, want: &Want) -> Vec<Candidate> {
        if let Want::Download(id) = want
            && is_build_id(id)
        {
            return self.debuginfod.find(id, "debuginfo", self.store);
        }
        let mut seen = Vec::from_iter(Stamp::of(&self.source.file));
        let mut candidates = Vec::new();
        for (root, path) in self.places(want) {
            let opened = open_as(want.format(), root, &path);
            self.was_hindered.update(|was| was || opened.as_ref().is_err_and(is_transient));
            let file = match opened {
                Ok((stamp, _)) if seen.contains(&stamp) => continue,
                Ok((stamp, file)) => {
                    seen.push(stamp);
                    Ok(file)
                }
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound
                            | io::ErrorKind::NotADirectory
                            | io::ErrorKind::InvalidFilename
                    ) =>
                {
                    continue;
                }
                Err(_)
                    if candidates
                        .iter()
                        .any(|other: &Candidate| path == Path::new(&other.path)) =>
                {
                    continue;
                }
                Err(error) => Err(error.to_string()),
            };
            // A supplement's path may be relative to where a link in a `.build-id` tree leads.
            let path = if root.is_none() && file.is_ok() {
                path.canonicalize().unwrap_or(path)
            } else {
                path
            };
            candidates.push(Candidate { path: path.display().to_string(), file });
        }
        candidates
    }

    fn root(&self) -> Option<BorrowedFd<'_>> {
        self.source.root.as_ref().map(AsFd::as_fd)
    }

    fn places(&self, want: &Want) -> Vec<RootedPath<'_>> {
        let root = self.root();
        let directory = self.source.path.parent().unwrap_or(Path::new("/"));
        match want {
            Want::BuildId(id) if is_build_id(id) => {
                self.in_debug_dirs(format!(".build-id/{}/{}.debug", &id[..2], &id[2..]).as_ref())
            }
            Want::DebugLink(name) if is_file_name(name) => {
                let mut places =
                    vec![(root, directory.join(name)), (root, directory.join(".debug").join(name))];
                places.extend(self.in_debug_dirs(&directory.join(name)));
                places.extend(self.by_file_name(name.as_ref()));
                places
            }
            Want::Supplement(path) => {
                let path = directory.join(path);
                let mut places = self.in_debug_dirs(
                    normalize(&path).strip_prefix(SYSTEM_DEBUG_DIR).unwrap_or(&path),
                );
                places.extend(self.by_file_name(&path));
                places.push((root, path));
                places
            }
            Want::SplitUnit { directory: compiled_in, name } => {
                let mut places = vec![
                    (root, directory.join(compiled_in).join(name)),
                    (root, directory.join(name)),
                ];
                places.extend(self.by_file_name(name.as_ref()));
                places
            }
            Want::Package => {
                let path = self.source.path.with_added_extension("dwp");
                [self.by_file_name(&path), self.in_debug_dirs(&path)].concat()
            }
            Want::Dsym => self.in_dsyms(),
            Want::Pdb => {
                let path = self.source.path.with_extension("pdb");
                [vec![(root, path.clone())], self.by_file_name(&path)].concat()
            }
            Want::Subcache(suffix) if is_file_name(suffix) => {
                let Part::Image { cache, .. } = &self.source.part else { return Vec::new() };
                let mut path = cache.clone().into_os_string();
                path.push(suffix);
                vec![(None, path.into())]
            }
            _ => Vec::new(),
        }
    }

    fn in_dsyms(&self) -> Vec<RootedPath<'_>> {
        let binary = &self.source.path;
        let mut bundles = Vec::new();
        for bundle in dsym::bundles(binary) {
            let name = bundle.file_name().unwrap_or_default().to_owned();
            bundles.push((self.root(), bundle));
            bundles.extend(self.debug_dirs.iter().map(|directory| (None, directory.join(&name))));
        }
        let mut places = Vec::new();
        for (root, bundle) in bundles {
            places.push((root, dsym::namesake(&bundle, binary)));
            if root.is_none() {
                places.extend(dsym::files(&bundle).into_iter().map(|file| (None, file)));
            }
        }
        places
    }

    /// The last part of `path`, beside the binary and directly in each given debug directory.
    fn by_file_name(&self, path: &Path) -> Vec<RootedPath<'_>> {
        let Some(name) = path.file_name() else { return Vec::new() };
        let beside = (self.root(), self.source.path.with_file_name(name));
        std::iter::once(beside)
            .chain(self.debug_dirs.iter().map(|directory| (None, directory.join(name))))
            .collect()
    }

    /// `path` under each of the host's debug directories, then under the process's own.
    fn in_debug_dirs(&self, path: &Path) -> Vec<RootedPath<'_>> {
        let relative: PathBuf = normalize(path).components().skip(1).collect();
        let system = Path::new(SYSTEM_DEBUG_DIR);
        let host = self
            .debug_dirs
            .iter()
            .map(PathBuf::as_path)
            .chain([system])
            .map(|directory| (None, directory));
        let own = self.source.root.iter().map(|root| (Some(root.as_fd()), system));
        host.chain(own).map(|(root, directory)| (root, directory.join(&relative))).collect()
    }
}

fn is_file_name(name: &str) -> bool {
    Path::new(name).file_name().is_some_and(|last| last == name)
}

fn is_build_id(id: &str) -> bool {
    id.len() >= 2 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}
