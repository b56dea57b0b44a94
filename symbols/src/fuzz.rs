//! Each parser with the checks that must hold on any input. The fuzz targets and the property tests
//! both call these.

use std::collections::BTreeMap;
use std::io::Write;

use profd_unwind::LinkAddress;

use crate::binary::Binary;
use crate::bytes::{Bytes, anonymous_file};
use crate::files::{Files, Found};
use crate::index::{Index, Reach, Summary};
use crate::kernel::kallsyms::{Listing, index_core};
use crate::part::Part;
use crate::store::Entry;
use crate::want::Want;

/// Answers a few requests with the input itself, so that it is also read as each kind of debug file.
struct Mirror<'a>(std::iter::RepeatN<&'a [u8]>);

impl Files for Mirror<'_> {
    fn find(&mut self, _: Want) -> Vec<Found> {
        let found = self
            .0
            .next()
            .map(|bytes| Found { path: "itself".into(), bytes: Ok(Bytes::Owned(bytes.to_vec())) });
        found.into_iter().collect()
    }
}

/// An ELF or Mach-O file, an assembly or a shared cache: its identity, symbols, stubs and DWARF, `inspect` and `repair`.
pub fn binary(data: &[u8]) {
    // Mappings are aligned, and the readers rely on that.
    let data = data.to_vec();
    let files = &mut Mirror(std::iter::repeat_n(&data, 4));
    let image = Part::Image { name: "libsystem_kernel.dylib".into(), cache: "itself".into() };
    for part in [Part::Whole, Part::Architecture("arm64".into()), image] {
        let Ok(subcaches) = crate::macho::subcaches(&data, &part, files) else { continue };
        let Ok(binary) = Binary::parse(&data, &part, &subcaches) else { continue };
        assert!(binary.identity().is_valid());
        check_written(binary.index(files, Reach::Everything).1);
        let _ = binary.inspect();
        match binary {
            Binary::Elf(binary) => _ = binary.repair(),
            Binary::MachO(_) | Binary::Assembly(_) => _ = binary.unwind_table(),
        }
        return;
    }
}

/// An index, as a worker that has been taken over might write it.
pub fn index(data: &[u8]) {
    let entry = Entry { summary: Summary::default(), body: data.to_vec().into() };
    let Some(index) = Index::new(entry, crate::index::Provenance::Built) else { return };
    let starts = index.ranges().map(|(range, _)| range.start).take(1000);
    for address in starts.chain([0, 1 << 20, u64::MAX].map(LinkAddress)) {
        assert!(index.lookup(address).count() <= crate::index::DEEPEST_CHAIN as usize);
        index.is_static(address);
    }
}

/// A file in the cache directory.
pub fn entry(data: &[u8]) {
    let mut file = anonymous_file().expect("a file in memory");
    file.write_all(data).expect("room in memory");
    if let Ok(entry) = Entry::<serde_json::Value>::read(&file, "entry".as_ref()) {
        assert!(entry.body.len() < data.len());
    }
}

/// `/proc/kallsyms`.
pub fn kallsyms(data: &[u8]) {
    if let Ok(bytes) = index_core(data) {
        check_written(bytes);
    }
    for part in Listing::read(data).expect("memory can be read").parts(&BTreeMap::new()) {
        check_written(part.build_index().1);
    }
}

/// A linkage name.
pub fn name(data: &[u8]) {
    let name = String::from_utf8_lossy(data);
    assert!(crate::demangle(&name).len() <= name.len() + crate::demangle::LONGEST_NAME);
}

/// What we write ourselves is ordered, has names, and reads the same by range and by address.
fn check_written(bytes: Vec<u8>) {
    let index = Index::in_memory(bytes, Summary::default());
    let mut end = LinkAddress(0);
    for (range, frames) in index.ranges() {
        assert!(end <= range.start && range.start < range.end);
        end = range.end;
        let frames: Vec<_> = frames.collect();
        assert!(!frames.is_empty() && frames.iter().all(|frame| !frame.name.is_empty()));
        assert!(index.lookup(LinkAddress(end.0 - 1)).eq(frames));
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::sample::Index as Position;

    use super::*;
    use crate::testing::config;
    use crate::{elf::Elf, indexing::elf};

    type Damage = Vec<(Position, u8)>;

    fn damage() -> impl Strategy<Value = Damage> {
        let byte = prop_oneof![any::<u8>(), Just(0), Just(0x80), Just(0xff)];
        prop::collection::vec((any::<Position>(), byte), 1..24)
    }

    fn damaged(original: &[u8], damage: &Damage) -> Vec<u8> {
        let mut bytes = original.to_vec();
        for (position, byte) in damage {
            *position.get_mut(&mut bytes) = *byte;
        }
        bytes
    }

    /// Small, so that most damage lands in something that is parsed.
    fn build(flags: &str) -> Vec<u8> {
        let directory = tempfile::tempdir().unwrap();
        let source = "int far(int); static inline int twice(int x) { return far(x) * far(x + 1); }\n\
                      int near(int x) { return x ? twice(x) : 0; }";
        std::fs::write(directory.path().join("a.c"), source).unwrap();
        let mut compiler = Command::new("cc");
        compiler
            .args("-O2 -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro a.c -o a".split(' '))
            .args(flags.split(' '));
        assert!(compiler.current_dir(&directory).status().expect("cc is installed").success());
        std::fs::read(directory.path().join("a")).unwrap()
    }

    #[test]
    fn damaged_binaries_never_panic() {
        for flags in
            ["-shared -gdwarf-5", "-shared -gdwarf-4 -gz", "-shared -g -gsplit-dwarf", "-c -g"]
        {
            let original = build(flags);
            assert!(Elf::parse(&original).is_ok());
            proptest!(config(1000), |(damage in damage())| binary(&damaged(&original, &damage)));
        }
    }

    #[test]
    fn damaged_macho_files_never_panic() {
        let directory = tempfile::tempdir().unwrap();
        let build = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/macho/build");
        assert!(Command::new(build).current_dir(&directory).status().unwrap().success());
        let dsym = "arm64/app.dSYM/Contents/Resources/DWARF/app";
        for name in
            ["arm64/app", "x86_64/app", "arm64/app.o", "universal/app", dsym, "unsplit_cache"]
        {
            let original = std::fs::read(directory.path().join(name)).unwrap();
            // Most of such a file is padding.
            let is_used =
                |&at: &usize| original[at.saturating_sub(8)..=at].iter().any(|&it| it != 0);
            let used: Vec<_> = (0..original.len()).filter(is_used).collect();
            proptest!(config(400), |(damage in damage())| {
                let mut bytes = original.clone();
                for (position, byte) in damage {
                    bytes[*position.get(&used)] = byte;
                }
                binary(&bytes);
            });
        }
    }

    #[test]
    fn damaged_indexes_never_panic() {
        let binary = build("-shared -g");
        let no_files = &mut Mirror(std::iter::repeat_n(&[], 0));
        let (_, original) = elf::index(&Elf::parse(&binary).unwrap(), no_files, Reach::Everything);
        proptest!(config(4000), |(damage in damage())| index(&damaged(&original, &damage)));
    }

    proptest! {
        #![proptest_config(config(500))]

        #[test]
        fn any_kallsyms_gives_ordered_indexes(text in r"((f{14}|0{14})[0-9a-f]{2} [tTdW] (_stext|_etext|__pfx_a|[a-c])(\t\[(bpf|a|b)\])?\n|.{0,20}\n){0,30}") {
            kallsyms(text.as_bytes());
        }

        #[test]
        fn any_name_is_demangled_or_left(text in "_[ZR][0-9A-Za-z_.$@]{0,40}") {
            name(text.as_bytes());
        }

        #[test]
        fn any_entry_is_read_or_refused(tail in prop::collection::vec(0_u8..4, 0..200)) {
            entry(&[b"profdsym", &tail[..]].concat());
        }
    }
}
