//! The files that `perf inject --jit` makes of a real run of node, and `profctl repair`.

use std::fs;

use profd_symbols::Source;

use crate::{
    readelf::Readelf,
    scratch::{Scratch, names, scratch, skip},
};

/// The module info must lead from where the code lies in the file to its name.
fn assert_named_by_sections(scratch: &Scratch, file: &str) {
    let sections = Readelf { scratch, file }.sections();
    let text = sections.iter().find(|section| section["name"] == ".text").unwrap();
    let [offset, address, size] =
        ["offset", "address", "size"].map(|key| text[key].as_u64().unwrap());
    let (cache, source) = (scratch.cache(), Source::open(&scratch.path(file)).unwrap());
    let module = cache.module_info(&source).unwrap();
    let [code] = module.code_segments() else { panic!("{:?}", module.code_segments()) };
    assert_eq!(code.address.0 + offset - code.file_offset.0, address);
    let index = cache.index(&source, &module).unwrap();
    for inside in [address, address + size - 1] {
        assert!(matches!(names(&index, inside)[..], [name] if name.contains("hotLoop")), "{file}");
    }
    assert!(names(&index, address - 1).is_empty() && names(&index, address + size).is_empty());
}

#[test]
fn real_files_are_read_by_their_sections_and_repaired() {
    let scratch = scratch!("perf", "node");
    if scratch.run("perf record -qNB -o probe.data -e cpu-clock:u true").code != Some(0) {
        return skip("perf may not record");
    }
    let files = scratch.sh("
        perf record -qNB -o perf.data -k mono -e cpu-clock:u node --perf-prof hot.js >&2
        perf inject --jit -i perf.data -o injected.data >&2
        grep -l '[*^]hotLoop' jitted-*.so");
    for file in files.lines() {
        scratch.sh(&format!("profctl repair {file} -o fixed.so"));
        assert_named_by_sections(&scratch, file);
        assert_named_by_sections(&scratch, "fixed.so");

        let [before, after] = [file, "fixed.so"].map(|file| Readelf { scratch: &scratch, file });
        let contents = |readelf: &Readelf<'_>| {
            let (bytes, mut sections) =
                (fs::read(scratch.path(readelf.file)).unwrap(), readelf.sections());
            for section in &mut sections {
                let [offset, size] = ["offset", "size"]
                    .map(|key| usize::try_from(section[key].as_u64().unwrap()).unwrap());
                section["offset"] = bytes[offset..][..size].into();
            }
            sections
        };
        assert_eq!(contents(&before), contents(&after));
        assert_eq!(scratch.build_id(file), scratch.build_id("fixed.so"));
        assert_eq!(after.segments().len(), 0);
        let text = after.sections().into_iter().find(|section| section["name"] == ".text").unwrap();
        assert_eq!(text["offset"], text["address"]);
        let complaints = |file| scratch.succeed(&format!("readelf -hlSsn {file}")).stderr;
        assert_eq!(complaints("fixed.so"), complaints(file));

        // Other versions of perf write files that are in order.
        let original =
            before.sections().into_iter().find(|section| section["name"] == ".text").unwrap();
        let is_faulty = original["offset"] != original["address"];
        assert_eq!(
            scratch.sh(&format!("profctl inspect {file}")).contains("profctl repair"),
            is_faulty
        );
        assert!(!scratch.sh("profctl inspect fixed.so").contains("profctl repair"));

        scratch.sh(&format!(
            "
            profctl repair fixed.so -o - | cmp - fixed.so
            profctl repair {file} -o {file}; cmp {file} fixed.so"
        ));
    }
    scratch.fail("profctl repair fixed.so -o absent/out").says("cannot write absent/out");
}

#[test]
fn a_binary_that_needs_its_program_headers_is_not_repaired() {
    let scratch = scratch!();
    for flags in ["", "-static", "-shared -fPIC"] {
        scratch.sh(&format!("gcc {flags} chain.c -o app; cp app before"));
        scratch.fail("profctl repair app -o app").says("perf inject");
        scratch.sh("cmp app before");
    }
}
