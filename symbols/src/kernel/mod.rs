//! The running kernel, from `/proc/kallsyms`. Indexes hold offsets, so no file reveals where it lies.

mod bpf;
pub(crate) mod kallsyms;
mod reuse;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::time::Instant;

use profd_unwind::RuntimeAddress;

pub(crate) use self::kallsyms::index_core;
use self::kallsyms::{KernelModule, Listing};
use self::reuse::Reuse;
use crate::digest::Digest;
use crate::error::{Context, Error};
use crate::index::{Detail, Findings, Index, Summary};

pub(crate) const KALLSYMS: &str = "/proc/kallsyms";
const CORE_NOTES: &str = "/sys/kernel/notes";
/// `_stext` lies within this much of the listing.
const HEAD_BYTES: u64 = 64 << 10;

/// The kernel itself, a module, or an eBPF program.
#[derive(Clone, Debug)]
pub struct KernelImage {
    /// `[kernel]`, `[bpf]`, or a module's name in brackets.
    pub name: String,
    /// Its GNU build-id in hex, else a hash of its symbols.
    pub build_id: String,
    /// Where its code lies.
    pub range: Range<RuntimeAddress>,
    /// Its names, by offset from the start of `range`.
    pub index: Index,
}

/// What the last reading found.
#[derive(Default)]
pub(crate) struct Kernel {
    /// By a digest of their symbols.
    images: HashMap<Digest, KernelImage>,
    reuse: Reuse,
    /// From when the process last had the privilege to ask.
    bpf_functions: bpf::Functions,
}

impl Kernel {
    /// In order of address. `core_index` gives the index of the kernel itself, which has that name.
    pub(crate) fn images(
        &mut self,
        core_index: impl FnOnce(Digest, &Summary) -> Result<Index, Error>,
    ) -> Result<Vec<KernelImage>, Error> {
        self.note_ebpf_programs();
        // The kernel takes some 50 ms to write out its symbols, so first see whether they can have changed.
        let loaded = what_is_loaded(&self.bpf_functions);
        if !self.reuse.holds(loaded, Instant::now()) {
            let images = read_images(self, core_index)?;
            let is_same = images.len() == self.images.len()
                && images.keys().all(|name| self.images.contains_key(name));
            self.reuse.renew(loaded, Instant::now(), is_same);
            self.images = images;
        }
        let mut images: Vec<_> = self.images.values().cloned().collect();
        images.sort_by_key(|image| image.range.start);
        Ok(images)
    }

    pub(crate) fn doubt(&mut self) {
        self.reuse.doubt();
    }

    pub(crate) fn note_ebpf_programs(&mut self) {
        if let Ok(functions) = bpf::functions() {
            self.bpf_functions = functions;
        }
    }
}

/// The kernel itself, if `stored` has its index.
pub(crate) fn stored_core(stored: impl FnOnce(Digest) -> Option<Index>) -> Option<KernelImage> {
    let index = stored(core_name(&build_id(CORE_NOTES)?, None))?;
    let head = File::open(KALLSYMS).ok()?.take(HEAD_BYTES);
    let start = Some(Listing::read(BufReader::new(head)).ok()?.core.start).filter(|&it| it != 0)?;
    Some(image(start..start.checked_add(index.end()?.0)?, index))
}

/// Without a build-id, the `shape` of its symbols has to tell one kernel from another.
fn core_name(build_id: &str, shape: Option<(u64, usize)>) -> Digest {
    Digest::of(&(build_id, rustix::system::uname().version().to_string_lossy(), shape))
}

fn what_is_loaded(bpf_functions: &bpf::Functions) -> Digest {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let modules = read("/proc/modules");
    // Name, size, state and address, but not who uses it.
    let modules: Vec<_> = modules
        .lines()
        .flat_map(|line| [0, 1, 4, 5].map(|field| line.split(' ').nth(field)))
        .collect();
    Digest::of(&(bpf_functions, modules, read("/proc/sys/kernel/kptr_restrict")))
}

fn read_images(
    known: &Kernel,
    core_index: impl FnOnce(Digest, &Summary) -> Result<Index, Error>,
) -> Result<HashMap<Digest, KernelImage>, Error> {
    let mut images = HashMap::new();
    let listing = match File::open(KALLSYMS).and_then(|file| Listing::read(BufReader::new(file))) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(images),
        result => result.to("read /proc/kallsyms")?,
    };
    if !listing.core.is_empty() {
        let build_id = build_id(CORE_NOTES);
        let shape = (listing.core.end - listing.core.start, listing.core_symbols);
        let name = match &build_id {
            Some(build_id) => core_name(build_id, None),
            None => core_name("", Some(shape)),
        };
        let index = match known.images.get(&name) {
            Some(image) => image.index.clone(),
            None => core_index(
                name,
                &summary("[kernel]", build_id.unwrap_or_else(|| name.to_string())),
            )?,
        };
        images.insert(name, image(listing.core.clone(), index));
    }
    for part in listing.parts(&known.bpf_functions) {
        let name = Digest::of(&part);
        images.insert(name, known.images.get(&name).cloned().unwrap_or_else(|| image_of(&part)));
    }
    Ok(images)
}

fn image_of(part: &KernelModule<'_>) -> KernelImage {
    let (range, index) = part.build_index();
    let notes =
        format!("/sys/module/{}/notes/.note.gnu.build-id", part.owner.trim_matches(['[', ']']));
    let build_id = build_id(&notes)
        .unwrap_or_else(|| Digest::from(&*blake3::Hasher::new().update(&index)).to_string());
    image(range, Index::in_memory(index, summary(part.owner, build_id)))
}

fn image(range: Range<u64>, index: Index) -> KernelImage {
    let Summary { path, build_id, .. } = index.summary().clone();
    KernelImage {
        name: path,
        build_id,
        range: RuntimeAddress(range.start)..RuntimeAddress(range.end),
        index,
    }
}

fn summary(name: &str, build_id: String) -> Summary {
    let findings = Findings { detail: Detail::Functions, ..Findings::default() };
    Summary { path: name.into(), build_id, findings, inputs: Vec::new() }
}

fn build_id(notes_path: &str) -> Option<String> {
    use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
    use object::{NativeEndian, read::elf::NoteIterator};

    let bytes = fs::read(notes_path).ok()?;
    let mut notes =
        NoteIterator::<FileHeader64<NativeEndian>>::new(NativeEndian, 4, &bytes).ok()?;
    std::iter::from_fn(|| notes.next().ok()?)
        .find(|note| note.name() == ELF_NOTE_GNU && note.n_type(NativeEndian) == NT_GNU_BUILD_ID)
        .map(|note| hex::encode(note.desc()))
}
