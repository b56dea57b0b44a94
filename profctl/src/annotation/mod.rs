//! One function's source lines and instructions, with their shares.

mod disassembly;
mod rows;
mod source;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::PathBuf,
    rc::Rc,
    time::SystemTime,
};

use anyhow::{Result, anyhow};
use profd_profile::{AddressKind, Frame, FrameKind, Function, Mapping, Profile, Share};
use profd_unwind::LinkAddress;

pub(crate) use self::rows::Row;
use self::source::{SourceFile, Wanted};
use crate::binary_files::{BinaryFiles, Evidence, Executable, link_address};

/// So many lines are shown before and after each that has samples.
const CONTEXT: u32 = 3;
const SAFEPOINTS: &str = "in compiled Java, time goes to the line of the next safepoint, such as a loop's head, \
    unless the JVM runs with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";

pub(crate) struct Annotation {
    pub(crate) share: Share,
    /// Heaviest first.
    pub(crate) sources: Vec<Block<Line>>,
    pub(crate) binaries: Vec<Block<Instruction>>,
    /// What is missing, or may be wrong.
    pub(crate) warnings: Vec<String>,
}

/// What the function has in one file.
pub(crate) struct Block<T> {
    /// Where it was found, and what the profile calls it.
    pub(crate) path: String,
    pub(crate) recorded_path: String,
    pub(crate) entries: Vec<T>,
}

pub(crate) struct Line {
    /// 0 stands for the samples that have no line.
    pub(crate) number: u32,
    /// `None` without the source.
    pub(crate) text: Option<String>,
    pub(crate) share: Share,
}

pub(crate) struct Instruction {
    pub(crate) address: u64,
    pub(crate) text: String,
    /// The innermost file and line, if they are known.
    pub(crate) source: Option<(String, u32)>,
    pub(crate) share: Share,
}

/// Reads each file once.
pub(crate) struct Annotator {
    binaries: BinaryFiles,
    source_dirs: Vec<PathBuf>,
    /// By path and build-id.
    sources: HashMap<(String, String), Rc<Vec<SourceFile>>>,
    executables: HashMap<(String, String), Rc<Result<Executable>>>,
}

impl Annotator {
    pub(crate) fn new(binaries: BinaryFiles, source_dirs: Vec<PathBuf>) -> Self {
        Self { binaries, source_dirs, sources: HashMap::new(), executables: HashMap::new() }
    }

    pub(crate) fn annotate(
        &mut self,
        profile: &Profile,
        function: &Function,
        with_instructions: bool,
    ) -> Annotation {
        let holds = |frame: &Frame<'_>| function.holds(frame);
        let share = profile.places(holds, |_| ()).remove(&()).unwrap_or_default();
        let mut annotation =
            Annotation { share, sources: Vec::new(), binaries: Vec::new(), warnings: Vec::new() };
        // Lines of two builds do not add up.
        let file_of = |it: &Frame<'_>| {
            (it.file.to_owned(), it.mapping.map_or("", |it| it.build_id).to_owned())
        };
        let mut files = BTreeMap::<_, BTreeMap<_, _>>::new();
        for ((file, line), share) in profile.places(holds, |it| (file_of(it), it.line)) {
            files.entry(file).or_default().insert(line, share);
        }
        let examples = profile.places(holds, |&frame| frame);
        if share.own.value > 0 && examples.keys().any(|frame| frame.kind == FrameKind::Jvm) {
            annotation.warnings.push(SAFEPOINTS.to_owned());
        }
        for (key, lines) in files {
            let frames: Vec<_> = examples.keys().filter(|frame| file_of(frame) == key).collect();
            let block = self.lines(key, &frames, &lines, profile.start(), &mut annotation.warnings);
            annotation.sources.push(block);
        }
        annotation.sources.sort_by_key(|it| {
            std::cmp::Reverse(
                it.entries.iter().map(|it| u128::from(it.share.total.value)).sum::<u128>(),
            )
        });
        if with_instructions {
            let mut binaries = BTreeMap::<_, BTreeMap<_, _>>::new();
            for ((mapping, address), share) in profile.places(holds, |it| (it.mapping, it.address))
            {
                binaries.entry(mapping).or_default().insert(address, share);
            }
            let symbols: BTreeSet<_> =
                examples.keys().flat_map(|frame| [frame.linkage_name, frame.function]).collect();
            for (mapping, addresses) in binaries {
                match self.instructions(mapping, &symbols, addresses) {
                    Ok(block) => annotation.binaries.push(block),
                    Err(error) => {
                        annotation.warnings.push(format!("there are no instructions: {error:#}"));
                    }
                }
            }
        }
        annotation
    }

    fn lines(
        &mut self,
        (path, build_id): (String, String),
        frames: &[&Frame<'_>],
        shares: &BTreeMap<u32, Share>,
        profiled: Option<SystemTime>,
        warnings: &mut Vec<String>,
    ) -> Block<Line> {
        let candidates =
            (self.sources.entry((path.clone(), build_id.clone()))).or_insert_with(|| {
                source::find(&path, &build_id, &self.source_dirs, self.binaries.cache()).into()
            });
        let wanted = Wanted { frames, profiled };
        let file = candidates.iter().min_by_key(|file| file.doubt(&wanted).is_some());
        warnings.extend(match file {
            Some(file) => file
                .doubt(&wanted)
                .map(|doubt| format!("{} may be of another version: {doubt}", file.place)),
            None if path.is_empty() => Some(
                "there are samples without a source line; those take debug information, and a format that keeps them".to_owned(),
            ),
            None => {
                Some(format!("cannot read {path}; give --source-dir the directory of its sources"))
            }
        });
        let around = |line: u32| line.saturating_sub(CONTEXT).max(1)..=line.saturating_add(CONTEXT);
        let starts = frames.iter().map(|frame| frame.start_line).filter(|&line| line > 0);
        let first = starts.clone().min().unwrap_or(0);
        let context = shares
            .keys()
            .filter(|&&line| line > 0)
            .flat_map(|&line| around(line).filter(move |&it| it >= first.min(line)));
        let text = |number: u32| file?.lines.get((number as usize).checked_sub(1)?).cloned();
        let mut numbers: BTreeSet<_> =
            context.chain(starts).filter(|&it| text(it).is_some()).collect();
        numbers.extend(shares.keys());
        let line = |number| Line {
            number,
            text: text(number),
            share: shares.get(&number).copied().unwrap_or_default(),
        };
        Block {
            path: file.map_or(&path, |file| &file.place).clone(),
            recorded_path: path,
            entries: numbers.into_iter().map(line).collect(),
        }
    }

    fn instructions(
        &mut self,
        mapping: Option<Mapping<'_>>,
        symbols: &BTreeSet<&str>,
        shares: BTreeMap<u64, Share>,
    ) -> Result<Block<Instruction>> {
        let Mapping { path, build_id, addresses, .. } =
            mapping.filter(|it| !it.is_kernel && !it.build_id.is_empty()).ok_or_else(|| {
                anyhow!("that takes native code in user space, and its binary's build-id")
            })?;
        let found = (self.executables.entry((path.to_owned(), build_id.to_owned())))
            .or_insert_with(|| {
                self.binaries.executable(path, &Evidence::BuildId(build_id.to_owned())).into()
            });
        let executable = found
            .as_ref()
            .as_ref()
            .map_err(|error| anyhow!("{path}: {error:#}; give --symfs a directory that has it"))?;
        let linked = |(address, share)| match addresses {
            AddressKind::Linked => Some((LinkAddress(address), share)),
            AddressKind::FileOffset => {
                Some((link_address(executable.module.code_segments(), address)?, share))
            }
        };
        let entries = disassembly::annotate(
            executable,
            symbols,
            &shares.into_iter().filter_map(linked).collect(),
        )?;
        Ok(Block { path: path.to_owned(), recorded_path: path.to_owned(), entries })
    }
}
