//! The images of one program, of which the pipeline hears only those that samples hit. A process
//! has thousands within reach in the shared cache alone.
//!
//! They come from a survey of its regions, from the shared cache, and from what dyld announces. That
//! is only the process's own word, but is there for one that has ended before it could be surveyed.

use std::{
    collections::BTreeMap, fs, os::unix::fs::MetadataExt, path::PathBuf, sync::Arc, time::Duration,
};

use profd_symbols::Part;
use profd_unwind::RuntimeAddress;

use super::{
    libproc,
    shared_cache::SharedCache,
    xnu::{Uuid, Xnu},
};
use crate::{
    clock::Timestamp,
    sampler::{FileMapping, FileName, Origin, Pid},
};

pub(super) const MAX_ANNOUNCED_BY_ONE: usize = 1024;
pub(super) const MAX_ANNOUNCED: usize = 32_768;
const MAX_REPORTED: usize = 4096;
/// Generated code is in no region of a file, so the pause between surveys doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// What libproc says of a process at one moment.
pub(super) struct Survey {
    regions: Vec<FileMapping>,
    shares_our_cache: bool,
}

impl Survey {
    pub(super) fn take(xnu: &dyn Xnu, pid: Pid) -> Option<Self> {
        let (seems_to, regions) =
            (libproc::shares_our_cache(xnu, pid)?, libproc::code_regions(xnu, pid));
        // Driver extensions have a cache of their own, at the same addresses.
        let is_driver = regions.first().is_some_and(|executable| {
            executable.name.path.ancestors().any(|it| it.extension() == Some("dext".as_ref()))
        });
        Some(Self { regions, shares_our_cache: seems_to && !is_driver })
    }
}

/// Each announcement holds a clone, so that those of all programs together can be bounded.
#[derive(Clone, Default)]
pub(super) struct Allowance(Arc<()>);

impl Allowance {
    pub(super) fn used(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

#[derive(Clone)]
pub(super) struct Announcement {
    pub path: PathBuf,
    pub uuid: Uuid,
    pub time: Timestamp,
    pub allowance: Allowance,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum CachePlace {
    #[default]
    Unknown,
    At(u64),
    /// Another cache, or one at an unknown address.
    Foreign,
}

#[derive(Default)]
pub(super) struct Images {
    /// From its exec, or else from its first survey.
    executable_inode: Option<u64>,
    /// The start of the executable, once that has been reported.
    pub executable: Option<RuntimeAddress>,
    cache: CachePlace,
    /// By the address of their headers. Forks share them.
    announced: Arc<BTreeMap<u64, Announcement>>,
    /// These two are by their starts.
    surveyed: BTreeMap<u64, FileMapping>,
    reported: BTreeMap<u64, FileMapping>,
    next_survey: Timestamp,
    pause: Duration,
}

impl Images {
    pub(super) fn after_exec(inode: u64) -> Self {
        Self { executable_inode: Some(inode).filter(|&inode| inode != 0), ..Self::default() }
    }

    pub(super) fn for_child(&self) -> Self {
        let (executable_inode, announced) = (self.executable_inode, self.announced.clone());
        let surveyed = self.surveyed.clone();
        Self { executable_inode, cache: self.cache, announced, surveyed, ..Self::default() }
    }

    pub(super) fn announce_cache(&mut self, uuid: Uuid, address: u64, ours: Option<&SharedCache>) {
        let is_ours = ours.is_some_and(|ours| ours.uuid == uuid);
        self.cache = if is_ours { CachePlace::At(address) } else { CachePlace::Foreign };
    }

    pub(super) fn announce(
        &mut self,
        address: u64,
        new: Announcement,
        cache: Option<&SharedCache>,
    ) {
        if self.is_in_cache(address, cache)
            || self.announced.len() >= MAX_ANNOUNCED_BY_ONE
            || new.allowance.used() + self.announced.len() > MAX_ANNOUNCED
        {
            return;
        }
        // The end of an announced image is a guess.
        if let Some((_, before)) = self.reported.range_mut(..address).next_back() {
            before.range.end = before.range.end.min(RuntimeAddress(address));
        }
        Arc::make_mut(&mut self.announced).insert(address, new);
    }

    pub(super) fn knows(&self, address: u64) -> bool {
        self.announced.contains_key(&address) || self.surveyed.contains_key(&address)
    }

    pub(super) fn unload(&mut self, address: u64, allowance: &Allowance) {
        // Changing a map that is shared copies it.
        if allowance.used() + self.announced.len() > MAX_ANNOUNCED {
            self.announced = Arc::default();
        }
        Arc::make_mut(&mut self.announced).remove(&address);
        self.surveyed.remove(&address);
        self.reported.remove(&address);
    }

    pub(super) fn wants_survey(
        &self,
        mut addresses: impl Iterator<Item = RuntimeAddress>,
        cache: Option<&SharedCache>,
        now: Timestamp,
    ) -> bool {
        let is_known = |RuntimeAddress(address)| {
            self.is_in_cache(address, cache) || covering(&self.surveyed, address).is_some()
        };
        now >= self.next_survey && (self.surveyed.is_empty() || !addresses.all(is_known))
    }

    /// `None` if the process could not be read.
    pub(super) fn adopt(
        &mut self,
        survey: Option<Survey>,
        cache: Option<&SharedCache>,
        now: Timestamp,
    ) {
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.next_survey = now + self.pause;
        let Some(Survey { regions, shares_our_cache }) = survey else { return };
        // Exec is logged a moment before libproc shows the new program.
        let has = |inode| regions.iter().any(|region| region.name.inode == inode);
        if !self.executable_inode.is_none_or(has) {
            return;
        }
        if self.cache == CachePlace::Unknown {
            let usual = cache.filter(|_| shares_our_cache).map(|cache| cache.usual_address);
            self.cache = usual.map_or(CachePlace::Foreign, CachePlace::At);
        }
        // Nothing is mapped below the executable.
        self.executable_inode = self.executable_inode.or(regions.first().map(|it| it.name.inode));
        let regions = regions.into_iter().take(MAX_REPORTED);
        self.surveyed = regions.map(|region| (region.range.start.0, region)).collect();
    }

    /// The executable, the first time that it is known.
    pub(super) fn report_executable(&mut self) -> Option<FileMapping> {
        let inode = self.executable_inode.filter(|_| self.executable.is_none())?;
        let is_it = |image: &FileMapping| image.name.inode == inode;
        let surveyed = self.surveyed.values().find(|region| is_it(region)).cloned();
        let lowest = || self.announced_at(*self.announced.first_key_value()?.0).filter(is_it);
        let image = surveyed.or_else(lowest)?;
        self.executable = Some(image.range.start);
        self.reported.insert(image.range.start.0, image.clone());
        Some(image)
    }

    /// The image that held `address` at `time`, the first time that it is hit.
    pub(super) fn report(
        &mut self,
        RuntimeAddress(address): RuntimeAddress,
        time: Timestamp,
        cache: Option<&SharedCache>,
    ) -> Option<FileMapping> {
        if covering(&self.reported, address).is_some() || self.reported.len() >= MAX_REPORTED {
            return None;
        }
        let image = match (self.cache, cache) {
            (CachePlace::At(base), Some(cache)) if cache.spans(base, address) => {
                cache.image_at(base, address)
            }
            _ => covering(&self.surveyed, address).cloned().or_else(|| self.announced_at(address)),
        }?;
        let start = image.range.start.0;
        if self.announced.get(&start).is_some_and(|loaded| loaded.time > time) {
            return None;
        }
        self.reported.insert(start, image.clone());
        Some(image)
    }

    pub(super) fn reported(&self) -> impl Iterator<Item = &FileMapping> {
        self.reported.values()
    }

    fn is_in_cache(&self, address: u64, cache: Option<&SharedCache>) -> bool {
        matches!((self.cache, cache), (CachePlace::At(base), Some(cache)) if cache.spans(base, address))
    }

    /// dyld gives no size, so the file's stands in. Its layout says how much of that is code.
    fn announced_at(&self, address: u64) -> Option<FileMapping> {
        let (&start, image) = self.announced.range(..=address).next_back()?;
        if self.surveyed.contains_key(&start) || self.reported.contains_key(&start) {
            return None;
        }
        let file = fs::metadata(&image.path).ok()?;
        let after = start.checked_add(1)?;
        let next = [
            self.announced.range(after..).next().map(|it| *it.0),
            self.surveyed.range(after..).next().map(|it| *it.0),
        ];
        let end = next.into_iter().flatten().fold(start.checked_add(file.size())?, u64::min);
        let part = Part::Loaded(format!("{:032x}", u128::from_be_bytes(image.uuid)));
        (address < end).then(|| FileMapping {
            name: FileName {
                path: image.path.clone(),
                inode: file.ino(),
                part,
                ..FileName::default()
            },
            range: RuntimeAddress(start)..RuntimeAddress(end),
            origin: Origin::CodeStart(RuntimeAddress(start)),
            seen: image.time,
        })
    }
}

fn covering(images: &BTreeMap<u64, FileMapping>, address: u64) -> Option<&FileMapping> {
    let (_, image) = images.range(..=address).next_back()?;
    (address < image.range.end.0).then_some(image)
}
