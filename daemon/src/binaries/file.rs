//! A binary's file, and the calls to the symbol cache that read it. They all may block.

use std::{io, os::fd::OwnedFd, path::PathBuf, sync::Arc};

use profd_symbols::{Cache, Error, Index, ModuleInfo, Part, Source};

use super::Binary;
use crate::sampler::{PinnedFile, RemoteMount};

/// A binary's file, and where to look for its debug information.
pub(crate) struct OpenFile {
    pub binary: Arc<Binary>,
    pub pinned: PinnedFile,
    pub path: PathBuf,
    pub root: Option<OwnedFd>,
    pub part: Part,
    pub mount: Option<RemoteMount>,
}

impl OpenFile {
    pub(super) fn module_info(&self, cache: &Cache) -> Result<ModuleInfo, Error> {
        let source = self.source()?;
        let module = if self.is_on_fuse() {
            cache.in_subprocess().module_info(&source)?
        } else {
            cache.module_info(&source)?
        };
        // Later stages compare the file with this module's key.
        if self.pinned.was_rewritten(&source.file).map_err(cannot_open)? {
            return Err(Error::Refused("it was rewritten before it could be read".into()));
        }
        Ok(module)
    }

    pub(super) fn index(&self, cache: &Cache, module: &ModuleInfo) -> Result<Index, Error> {
        if self.is_on_fuse() {
            cache.in_subprocess().index(&self.source()?, module)
        } else {
            cache.index(&self.source()?, module)
        }
    }

    pub(super) fn improve(
        &self,
        cache: &Cache,
        module: &ModuleInfo,
        current: &Index,
    ) -> Result<Option<Index>, Error> {
        if self.is_on_fuse() {
            cache.in_subprocess().improve(&self.source()?, module, current)
        } else {
            cache.improve(&self.source()?, module, current)
        }
    }

    /// Returns once the file's server has answered, even with an error.
    pub(super) fn probe(&self, cache: &Cache) {
        match self.source() {
            Ok(source) if self.is_on_fuse() => drop(cache.in_subprocess().open(&source)),
            Ok(source) => _ = rustix::fs::fstatfs(&source.file),
            Err(_) => {}
        }
    }

    fn is_on_fuse(&self) -> bool {
        self.mount.as_ref().is_some_and(|mount| mount.is_fuse)
    }

    /// A file on FUSE is left for the subprocess to open.
    fn source(&self) -> Result<Source, Error> {
        let file = if self.is_on_fuse() {
            self.pinned.descriptor.try_clone().map(Into::into)
        } else {
            self.pinned.open()
        };
        let root = self.root.as_ref().map(OwnedFd::try_clone).transpose().map_err(cannot_open)?;
        let (path, part) = (self.path.clone(), self.part.clone());
        Ok(Source { file: file.map_err(cannot_open)?, path, root, part })
    }
}

fn cannot_open(cause: io::Error) -> Error {
    Error::Io { action: "open it".into(), cause }
}
