//! Going back to the binaries that a saved profile came from.

use std::{
    collections::{BTreeSet, HashMap},
    env,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Result, anyhow, bail, ensure};
use profd_profile::{AddressKind, Frame, Mapping, Profile, SourceLine, unnamed_function};
use profd_symbols::{
    Cache, CacheOptions, CodeSegment, Detail, Index, ModuleInfo, Part, Source, demangle,
};
use profd_unwind::LinkAddress;

use crate::{
    console::{self, some_of},
    user::User,
};

const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

pub(crate) struct BinaryFiles {
    cache: Cache,
    symfs: Option<PathBuf>,
    /// A time at which the profile was complete.
    pub(crate) profiled_by: SystemTime,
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
        link_address(segments, frame.address)
    }
}

/// A binary with its code.
pub(crate) struct Executable {
    pub(crate) file: File,
    pub(crate) module: ModuleInfo,
    pub(crate) index: Index,
}

/// What tells a binary from another build of it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Evidence {
    BuildId(String),
    /// For lack of that: how its code was mapped.
    Mapping {
        inode: u64,
        offset: u64,
        length: u64,
    },
}

pub(crate) fn link_address(segments: &[CodeSegment], file_offset: u64) -> Option<LinkAddress> {
    segments.iter().find_map(|segment| {
        let offset =
            file_offset.checked_sub(segment.file_offset.0).filter(|&it| it < segment.size)?;
        Some(LinkAddress(segment.address.0 + offset))
    })
}

/// Gives `take` the lines at an address, innermost first. Without symbols, that is at most its function's start.
pub(crate) fn look_up<T>(
    index: &Index,
    address: LinkAddress,
    take: impl FnOnce(&[SourceLine<'_>]) -> T,
) -> T {
    let found: Vec<_> = index.lookup(address).map(|it| (demangle(it.name), it)).collect();
    let lines = found.iter().map(|(name, it)| SourceLine {
        name,
        linkage_name: it.name,
        file: it.file,
        line: it.line,
        start_line: it.start_line,
    });
    let unnamed = index
        .unnamed_function(address)
        .filter(|_| found.is_empty())
        .map(|it| unnamed_function(it.start.0));
    take(&lines.chain(unnamed.as_deref().map(SourceLine::named)).collect::<Vec<_>>())
}

impl BinaryFiles {
    /// Looks under `symfs` if there is one, else at the paths in the profile.
    pub(crate) fn new(cache_dir: PathBuf, symfs: Option<&Path>) -> Result<Self> {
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
            profiled_by: SystemTime::now(),
            known: HashMap::new(),
        })
    }

    /// Takes symbols from the files, wherever they know no less than the profile does.
    pub(crate) fn symbolize(&mut self, profile: &Profile) -> Profile {
        let mut missing = BTreeSet::new();
        let symbolized = profile.symbolized(|frame, replace| {
            let Some(binary) = self.binary_of(frame, &mut missing) else { return };
            let Some(address) = binary.address(frame) else { return };
            look_up(&binary.index, address, |lines| {
                let is_no_worse = |it: &SourceLine<'_>| {
                    (!it.file.is_empty() || frame.file.is_empty())
                        && (!it.linkage_name.is_empty() || frame.is_bare_address())
                };
                if lines.first().is_some_and(is_no_worse) {
                    replace(lines);
                }
            });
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
    pub(crate) fn hide_static(&mut self, profile: &Profile) -> Result<Profile> {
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
        let places = self
            .in_symfs(mapping.path, mapping.build_id)
            .unwrap_or_else(|| [mapping.path.into()].into());
        places
            .into_iter()
            .filter(|path| path.is_file())
            .filter_map(open)
            .max_by_key(|it| it.index.detail())
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.cache
    }

    /// It is looked for under --symfs, at its path, in perf's cache of builds, and by debuginfod.
    pub(crate) fn executable(&self, path: &str, evidence: &Evidence) -> Result<Executable> {
        let build_id = if let Evidence::BuildId(id) = evidence { id } else { "" };
        let home = User::behind_sudo().map_or_else(env::home_dir, |it| it.home());
        let in_perfs_cache =
            home.zip(build_id.split_at_checked(2)).into_iter().flat_map(|(home, (head, tail))| {
                ["elf", "vdso"]
                    .map(|name| inside(&home, &format!(".debug/.build-id/{head}/{tail}/{name}")))
            });
        let places = self
            .in_symfs(path, build_id)
            .into_iter()
            .flatten()
            .chain([path.into()])
            .chain(in_perfs_cache);
        let mut first_error = None;
        for place in
            places.filter(|it| it.is_absolute() || self.symfs.is_some()).filter(|it| it.is_file())
        {
            match self.source(&place, build_id).and_then(|it| self.open_executable(it, evidence)) {
                Ok(executable) => return Ok(executable),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        let missing = || first_error.unwrap_or_else(|| anyhow!("it is not on this machine"));
        let file = self.cache.download(build_id, None)?.ok_or_else(missing)?;
        self.open_executable(
            Source { file, path: path.into(), root: None, part: Part::Whole },
            evidence,
        )
    }

    fn open_executable(&self, source: Source, evidence: &Evidence) -> Result<Executable> {
        let module = self.cache.module_info(&source)?;
        match *evidence {
            Evidence::BuildId(ref wanted) => check_build_id(module.build_id(), wanted)?,
            Evidence::Mapping { inode, offset, length } => {
                let fills = |segment: &CodeSegment, page: u64| {
                    let (start, end) =
                        (segment.file_offset.0, segment.file_offset.0 + segment.size);
                    start / page * page == offset
                        && end.div_ceil(page) - start / page == length / page
                };
                let is_laid_out = module
                    .code_segments()
                    .iter()
                    .any(|it| PAGE_SIZES.iter().any(|&page| fills(it, page)));
                // A new file often gets the number of the one that it has replaced.
                let metadata = source.file.metadata()?;
                let is_same_file =
                    metadata.ino() == inode && metadata.modified()? <= self.profiled_by;
                ensure!(
                    is_laid_out && (is_same_file || source.root.is_some()),
                    "without a build-id, the file here may be another build; if it is not, add --symfs /"
                );
            }
        }
        ensure!(!module.code_segments().is_empty(), "only its debug file is here");
        Ok(Executable { index: self.cache.index(&source, &module)?, module, file: source.file })
    }

    fn source(&self, path: &Path, build_id: &str) -> Result<Source> {
        let part = if build_id.is_empty() { Part::Whole } else { Part::Uuid(build_id.into()) };
        let mut source = Source { part, ..Source::open(path)? };
        if let Some(symfs) = &self.symfs
            && let Ok(rest) = path.strip_prefix(symfs)
        {
            (source.path, source.root) =
                (Path::new("/").join(rest), Some(File::open(symfs)?.into()));
        }
        Ok(source)
    }

    fn in_symfs(&self, path: &str, build_id: &str) -> Option<BTreeSet<PathBuf>> {
        let symfs = self.symfs.as_ref()?;
        let mut places = vec![path.to_owned(), path.rsplit('/').next()?.to_owned()];
        if let Some((head, tail)) = build_id.split_at_checked(2) {
            for tree in [".build-id", "usr/lib/debug/.build-id"] {
                places.extend([
                    format!("{tree}/{head}/{tail}"),
                    format!("{tree}/{head}/{tail}.debug"),
                ]);
            }
        }
        Some(places.iter().map(|place| inside(symfs, place)).collect())
    }

    fn open(&self, path: &Path, mapping: Mapping<'_>) -> Result<Binary> {
        let wanted = mapping.build_id;
        ensure!(!wanted.is_empty(), "the profile has no build-id to check it against");
        let source = self.source(path, wanted)?;
        check_build_id(&self.cache.build_id(&source)?, wanted)?;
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

/// `path` comes out of the profile, and must not lead out of the directory.
pub(crate) fn inside(directory: &Path, path: &str) -> PathBuf {
    let is_name = |part: &Component<'_>| matches!(part, Component::Normal(_));
    directory.join(Path::new(path).components().filter(is_name).collect::<PathBuf>())
}

fn check_build_id(found: &str, wanted: &str) -> Result<()> {
    ensure!(
        found.eq_ignore_ascii_case(wanted),
        "its build-id is {found}, and the profile's is {wanted}"
    );
    Ok(())
}
