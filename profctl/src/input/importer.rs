//! Turns the runtime addresses in another tool's file into frames, from the binaries on this machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    rc::Rc,
};

use anyhow::{Result, ensure};
use foldhash::HashMap;
use profd_profile::{FrameKind, LocationId, ProfileBuilder, SourceLine, StackId, UNNAMED_JIT};
use profd_unwind::{LinkAddress, Rule};

use crate::{
    binary_files::{BinaryFiles, Evidence, Executable, link_address, look_up},
    console::{self, some_of},
};

const MAX_PROFILE_BYTES: usize = 4 << 30;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct MappedFile {
    pub(super) path: String,
    pub(super) evidence: Evidence,
}

#[derive(Clone)]
struct Region {
    end: u64,
    /// What turns an address into an offset in the file, wrapping.
    bias: u64,
    /// A position in [`Importer::modules`]; `None` for generated code.
    module: Option<usize>,
}

/// By the start of each region.
#[derive(Clone, Default)]
pub(super) struct AddressSpace(Rc<BTreeMap<u64, Region>>);

impl AddressSpace {
    fn insert(&mut self, start: u64, new: Region) {
        let regions = Rc::make_mut(&mut self.0);
        let overlapping = regions.range(..new.end).rev().take_while(|(_, old)| old.end > start);
        for (old_start, old) in
            overlapping.map(|(&start, old)| (start, old.clone())).collect::<Vec<_>>()
        {
            regions.remove(&old_start);
            regions
                .extend((old_start < start).then_some((old_start, Region { end: start, ..old })));
            regions.extend((old.end > new.end).then_some((new.end, old)));
        }
        regions.insert(start, new);
    }

    fn find(&self, address: u64) -> Option<&Region> {
        self.0.range(..=address).next_back().map(|it| it.1).filter(|it| address < it.end)
    }
}

struct Module {
    file: MappedFile,
    /// It is looked for at its first frame.
    found: Option<Result<Executable>>,
}

pub(super) struct Importer<'a> {
    pub(super) builder: ProfileBuilder,
    binaries: &'a BinaryFiles,
    modules: Vec<Module>,
    positions: HashMap<MappedFile, usize>,
    /// By module and offset.
    locations: HashMap<(usize, u64), LocationId>,
}

impl<'a> Importer<'a> {
    pub(super) fn new(binaries: &'a BinaryFiles) -> Self {
        let (builder, modules, positions, locations) = Default::default();
        Self { builder, binaries, modules, positions, locations }
    }

    /// Without a file, it is generated code.
    pub(super) fn map(
        &mut self,
        space: &mut AddressSpace,
        range: Range<u64>,
        offset: u64,
        file: Option<MappedFile>,
    ) {
        let module = file.map(|file| {
            *self.positions.entry(file.clone()).or_insert_with(|| {
                self.modules.push(Module { file, found: None });
                self.modules.len() - 1
            })
        });
        if !range.is_empty() {
            space.insert(
                range.start,
                Region { end: range.end, bias: offset.wrapping_sub(range.start), module },
            );
        }
    }

    /// `address` lies inside an instruction.
    pub(super) fn location(&mut self, space: &AddressSpace, address: u64) -> LocationId {
        let (module, offset) = match space.find(address) {
            Some(&Region { module: Some(module), bias, .. }) => {
                (module, address.wrapping_add(bias))
            }
            Some(_) => {
                return self.builder.location_of_kind(
                    FrameKind::Jit,
                    None,
                    0,
                    &[SourceLine::named(UNNAMED_JIT)],
                );
            }
            None => return self.builder.location(None, 0, &[]),
        };
        *self.locations.entry((module, offset)).or_insert_with(|| {
            let Module { file, found } = &mut self.modules[module];
            let found =
                found.get_or_insert_with(|| self.binaries.executable(&file.path, &file.evidence));
            if let Ok(Executable { module, index, .. }) = found
                && let Some(address) = link_address(module.code_segments(), offset)
            {
                let mapping = self.builder.mapping(&file.path, module.build_id());
                return look_up(index, address, |lines| {
                    self.builder.location(Some(mapping), address.0, lines)
                });
            }
            let build_id = if let Evidence::BuildId(id) = &file.evidence { id } else { "" };
            let mapping = self.builder.unread_mapping(&file.path, build_id);
            self.builder.location(Some(mapping), offset, &[])
        })
    }

    /// How to leave the frame at an address that [`Self::location`] has been given. `None` in generated code.
    pub(super) fn rule(&self, space: &AddressSpace, address: u64) -> Option<Rule> {
        let Some(region) = space.find(address) else { return Some(Rule::MISSING) };
        let executable =
            self.modules[region.module?].found.as_ref().and_then(|found| found.as_ref().ok());
        let rule = |Executable { module, .. }: &Executable| {
            let link: LinkAddress =
                link_address(module.code_segments(), address.wrapping_add(region.bias))?;
            Some(module.unwind_table().rule_at(link))
        };
        Some(executable.and_then(rule).unwrap_or(Rule::MISSING))
    }

    pub(super) fn stack(&mut self, leaf_first: &[LocationId]) -> Result<StackId> {
        ensure!(
            self.builder.bytes() <= MAX_PROFILE_BYTES,
            "its stacks take more than {} GiB; record a shorter time, or fewer processes",
            MAX_PROFILE_BYTES >> 30
        );
        Ok(leaf_first
            .iter()
            .rev()
            .fold(StackId::EMPTY, |caller, &it| self.builder.call(caller, it)))
    }

    /// Warns of the binaries that were not found.
    pub(super) fn finish(self) -> ProfileBuilder {
        let failure = |it: &Module| {
            Some(format!("{} ({})", it.file.path, it.found.as_ref()?.as_ref().err()?))
        };
        let files = self.modules.iter().filter(|module| module.file.path.starts_with('/'));
        let missing: BTreeSet<_> = files.filter_map(failure).collect();
        if !missing.is_empty() {
            console::warn(format_args!(
                "there are no names for {}; give --symfs a directory with the profiled binaries",
                some_of(missing)
            ));
        }
        self.builder
    }
}
