//! How a worker gets the further files that a binary refers to.

use crate::bytes::Bytes;
use crate::elf::Elf;
use crate::index::Findings;
use crate::want::Want;

pub(crate) trait Files {
    fn find(&mut self, want: Want) -> Vec<Found>;
}

/// A file's contents, or why they were not handed over.
pub(crate) struct Found {
    pub(crate) path: String,
    pub(crate) bytes: Result<Bytes, String>,
}

impl Found {
    pub(crate) fn elf(&self) -> Result<Elf<'_>, String> {
        Elf::parse(self.bytes.as_ref()?)
    }
}

/// The files that pass `check`. A want is asked for only when it is reached; each refusal is a warning.
pub(crate) fn usable(
    files: &mut dyn Files,
    wants: impl IntoIterator<Item = Want>,
    findings: &mut Findings,
    mut check: impl FnMut(&Found) -> Result<(), String>,
) -> impl Iterator<Item = Found> {
    wants.into_iter().flat_map(|want| files.find(want)).filter(move |found| {
        let warn = |reason| findings.warn(format!("{} is not used: {reason}", found.path));
        check(found).map_err(warn).is_ok()
    })
}

/// The first of the [`usable`] files, among those that are ELF.
pub(crate) fn first_usable(
    files: &mut dyn Files,
    wants: impl IntoIterator<Item = Want>,
    findings: &mut Findings,
    mut check: impl FnMut(&Elf<'_>) -> Result<(), String>,
) -> Option<Found> {
    usable(files, wants, findings, |found| check(&found.elf()?)).next()
}
