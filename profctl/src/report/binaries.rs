//! Going back to the binaries that a saved profile came from.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    path::{Component, Path, PathBuf},
};

use anyhow::{Result, anyhow, bail, ensure};
use profd_profile::{AddressKind, Frame, Mapping, Profile, SourceLine};
use profd_symbols::{Cache, CacheOptions, CodeSegment, Detail, Index, Part, Source, demangle};
use profd_unwind::LinkAddress;

use crate::console::{self, some_of};

pub(super) struct Binaries {
    cache: Cache,
    symfs: Option<PathBuf>,
    /// By path, build-id and kind of address; `None` if no file fits.
    known: HashMap<(String, String, AddressKind), Option<Binary>>,
}

struct Binary {
    index: Index,
    /// Only for a profile whose addresses are file offsets.
    segments: Option<Vec<CodeSegment>>,
}

impl Binary {
    fn address(&self, frame: &Frame<'_>) -> Option<LinkAddress> {
        let Some(segments) = &self.segments else { return Some(LinkAddress(frame.address)) };
        segments.iter().find_map(|segment| {
            let offset = frame
                .address
                .checked_sub(segment.file_offset.0)
                .filter(|&offset| offset < segment.size)?;
            Some(LinkAddress(segment.address.0 + offset))
        })
    }
}

impl Binaries {
    /// Looks under `symfs` if there is one, else at the paths in the profile.
    pub(super) fn new(cache_dir: PathBuf, symfs: Option<&Path>) -> Result<Self> {
        let mut options = CacheOptions::new(cache_dir);
        if let Some(symfs) = symfs {
            let (name, advice) =
                (symfs.display(), "name a directory that holds the profiled binaries");
            let mut entries = fs::read_dir(symfs)
                .map_err(|error| anyhow!("--symfs {name}: {error}; {advice}"))?;
            ensure!(entries.next().is_some(), "--symfs {name} is empty; {advice}");
            options.debug_dirs.push(symfs.to_owned());
        }
        Ok(Self {
            cache: Cache::open(options)?,
            symfs: symfs.map(Path::to_owned),
            known: HashMap::new(),
        })
    }

    /// Takes symbols from the files, wherever they know no less than the profile does.
    pub(super) fn symbolize(&mut self, profile: &Profile) -> Profile {
        let mut missing = BTreeSet::new();
        let symbolized = profile.symbolized(|frame, replace| {
            let Some(binary) = self.binary_of(frame, &mut missing) else { return };
            let Some(address) = binary.address(frame) else { return };
            let found: Vec<_> =
                binary.index.lookup(address).map(|it| (demangle(it.name), it)).collect();
            if found
                .first()
                .is_some_and(|(_, innermost)| !innermost.file.is_empty() || frame.file.is_empty())
            {
                let lines = found.iter().map(|(name, it)| SourceLine {
                    name,
                    linkage_name: it.name,
                    file: it.file,
                    line: it.line,
                    start_line: it.start_line,
                });
                replace(&lines.collect::<Vec<_>>());
            }
        });
        if self.known.is_empty() {
            console::warn("--symfs changes nothing, since the profile names no binaries");
        } else if !missing.is_empty() {
            console::warn(format_args!(
                "--symfs has no matching file for {}; their names stay as saved",
                some_of(missing)
            ));
        }
        symbolized
    }

    /// Hides functions with a local symbol, and inlined ones, which have no symbol of their own.
    pub(super) fn hide_static(&mut self, profile: &Profile) -> Result<Profile> {
        let (mut unknown, mut stripped, mut could_tell) = (BTreeSet::new(), BTreeSet::new(), false);
        let shown = profile.without_frames(|frame| {
            let Some(binary) = self.binary_of(frame, &mut unknown) else { return false };
            let is_static =
                binary.address(frame).and_then(|address| binary.index.is_static(address));
            could_tell |= is_static.is_some();
            if is_static.is_none() && binary.index.detail() == Detail::Exports {
                stripped.extend(frame.mapping.map(|mapping| mapping.path.to_owned()));
            }
            frame.is_inlined || is_static == Some(true)
        });
        unknown.append(&mut stripped);
        let advice = "give --symfs a directory with the same builds, unstripped";
        match (could_tell, unknown.is_empty()) {
            (true, false) => console::warn(format_args!(
                "cannot tell which functions are static in {}; {advice}",
                some_of(unknown)
            )),
            (false, false) => {
                bail!("cannot tell which functions are static in {}; {advice}", some_of(unknown))
            }
            (false, true) if profile.samples().len() > 0 => {
                bail!(
                    "cannot tell which functions are static, since the profile names no binaries; use --exclude"
                )
            }
            _ => {}
        }
        Ok(shown)
    }

    /// Adds to `missing` the path of a binary that should have a file and has none.
    fn binary_of(&mut self, frame: &Frame<'_>, missing: &mut BTreeSet<String>) -> Option<&Binary> {
        let mapping = frame
            .mapping
            .filter(|it| !it.is_kernel && !it.path.is_empty() && !it.path.starts_with('['))?;
        let key = (mapping.path.to_owned(), mapping.build_id.to_owned(), mapping.addresses);
        if !self.known.contains_key(&key) {
            let binary = self.find(mapping);
            self.known.insert(key.clone(), binary);
        }
        let binary = self.known[&key].as_ref();
        if binary.is_none() {
            missing.insert(key.0);
        }
        binary
    }

    /// The most telling of the files that have the mapping's build-id.
    fn find(&self, mapping: Mapping<'_>) -> Option<Binary> {
        let open = |path: PathBuf| {
            let opened = self.open(&path, mapping);
            opened
                .inspect_err(|error| {
                    console::warn(format_args!("{} is not used: {error}", path.display()));
                })
                .ok()
        };
        self.places(mapping)
            .into_iter()
            .filter(|path| path.is_file())
            .filter_map(open)
            .max_by_key(|it| it.index.detail())
    }

    fn places(&self, mapping: Mapping<'_>) -> BTreeSet<PathBuf> {
        let Some(symfs) = &self.symfs else { return BTreeSet::from([mapping.path.into()]) };
        let mut places = vec![mapping.path.to_owned(), mapping.file_name().to_owned()];
        if let Some((head, tail)) = mapping.build_id.split_at_checked(2) {
            for tree in [".build-id", "usr/lib/debug/.build-id"] {
                places.extend([
                    format!("{tree}/{head}/{tail}"),
                    format!("{tree}/{head}/{tail}.debug"),
                ]);
            }
        }
        // The paths come out of the profile, and must not lead out of the directory.
        let is_name = |part: &Component<'_>| matches!(part, Component::Normal(_));
        places
            .iter()
            .map(|place| {
                symfs.join(Path::new(place).components().filter(is_name).collect::<PathBuf>())
            })
            .collect()
    }

    fn open(&self, path: &Path, mapping: Mapping<'_>) -> Result<Binary> {
        let wanted = mapping.build_id;
        ensure!(!wanted.is_empty(), "the profile has no build-id to check it against");
        let mut source = Source { part: Part::Uuid(wanted.into()), ..Source::open(path)? };
        let found = self.cache.build_id(&source)?;
        ensure!(
            found.eq_ignore_ascii_case(wanted),
            "its build-id is {found}, and the profile's is {wanted}"
        );
        if let Some(symfs) = &self.symfs {
            source.path = Path::new("/").join(path.strip_prefix(symfs)?);
            source.root = Some(File::open(symfs)?.into());
        }
        let segments = match mapping.addresses {
            AddressKind::Linked => None,
            AddressKind::FileOffset => {
                Some(self.cache.module_info(&source)?.code_segments().to_vec())
            }
        };
        ensure!(
            segments.as_ref().is_none_or(|segments| !segments.is_empty()),
            "the profile has file offsets, which only the binary itself can place"
        );
        let index = self.cache.index_file(&source)?;
        for warning in index.warnings() {
            console::warn(format_args!("{}: {warning}", path.display()));
        }
        Ok(Binary { index, segments })
    }
}
