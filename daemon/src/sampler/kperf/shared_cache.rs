//! Where each library lies in the daemon's dyld shared cache. Offsets are those of dyld's
//! `dyld_cache_format.h`. The file is the system's own; the libraries in it are read by workers.

use std::{
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use profd_symbols::Part;
use profd_unwind::RuntimeAddress;

use super::xnu::{Uuid, Xnu, field, until_nul};
use crate::{
    clock::Timestamp,
    sampler::{FileMapping, FileName, Origin},
};

const MAX_IMAGES: usize = 1 << 16;
const IMAGE_ENTRY_BYTES: usize = 32;

pub(super) struct SharedCache {
    pub uuid: Uuid,
    /// Its address in the daemon, and in most other processes.
    pub usual_address: u64,
    path: PathBuf,
    inode: u64,
    /// Each library's `__TEXT`, from the start of the cache, and its install name. Sorted.
    images: Vec<(Range<u64>, String)>,
}

impl SharedCache {
    pub(super) fn find(xnu: &dyn Xnu) -> Option<Self> {
        let (uuid, address) = xnu.shared_cache()?;
        let directories = xnu.shared_cache_directories().into_iter().flat_map(fs::read_dir);
        let mut paths = directories.flatten().flatten().map(|entry| entry.path());
        paths.find_map(|path| Self::read(&path, uuid, address).ok()?)
    }

    fn read(path: &Path, uuid: Uuid, usual_address: u64) -> io::Result<Option<Self>> {
        let file = File::open(path)?;
        let read = |offset: u64, length| {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, offset).map(|()| bytes)
        };
        let header = read(0, 0x98)?;
        if !header.starts_with(b"dyld_v1") || field::<Uuid>(&header, 0x58) != uuid {
            return Ok(None);
        }
        let first_mapping: u64 = field(&read(field::<u32>(&header, 0x10).into(), 8)?, 0);
        let count = field::<usize>(&header, 0x90).min(MAX_IMAGES);
        let mut images = Vec::new();
        for entry in
            read(field(&header, 0x88), count * IMAGE_ENTRY_BYTES)?.chunks(IMAGE_ENTRY_BYTES)
        {
            let start = field::<u64>(entry, 16).saturating_sub(first_mapping);
            let mut name = [0; 1024];
            let length = file.read_at(&mut name, field::<u32>(entry, 28).into())?;
            let name = String::from_utf8_lossy(until_nul(&name[..length])).into();
            images.push((start..start.saturating_add(field::<u32>(entry, 24).into()), name));
        }
        images.sort_by_key(|(text, _)| text.start);
        let inode = file.metadata()?.ino();
        Ok(Some(Self { uuid, usual_address, path: path.into(), inode, images }))
    }

    /// Whether `address` lies among the libraries, in a process that has the cache at `base`.
    pub(super) fn spans(&self, base: u64, address: u64) -> bool {
        let end = self.images.last().map_or(0, |(text, _)| text.end);
        address.checked_sub(base).is_some_and(|offset| offset < end)
    }

    pub(super) fn image_at(&self, base: u64, address: u64) -> Option<FileMapping> {
        let offset = address.checked_sub(base)?;
        let position = self.images.partition_point(|(text, _)| text.end <= offset);
        let (text, name) = self.images.get(position).filter(|(text, _)| text.start <= offset)?;
        let start = RuntimeAddress(base + text.start);
        let part = Part::Image { name: name.clone(), cache: self.path.clone() };
        Some(FileMapping {
            name: FileName { path: name.into(), inode: self.inode, part, ..FileName::default() },
            range: start..RuntimeAddress(base.checked_add(text.end)?),
            origin: Origin::CodeStart(start),
            seen: Timestamp::now(),
        })
    }
}
