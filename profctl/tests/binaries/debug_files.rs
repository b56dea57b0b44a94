//! Each place where toolchains put debug information.

use std::fs::File;

use profd_symbols::{Detail, Part, Source};

use crate::scratch::{NO_NAME, SPLIT_APP, SYMBOL_ONLY, names, scratch, whole_chain};

#[test]
fn a_build_id_tree() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    scratch.sh(&format!("mv app.debug {}", scratch.place_by_id("tree", "app")));
    scratch.assert_mark("bare", NO_NAME);
    scratch.assert_whole_chain("bare --debug-dir . --debug-dir tree");
    scratch.fail("profctl symbolize -e bare --debug-dir absent 0").says("--debug-dir absent");
}

#[test]
fn a_debug_file_read_directly() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    scratch.assert_whole_chain("app.debug");
}

#[test]
fn a_debug_link_in_each_of_its_places() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    scratch.sh("mkdir -p bin/.debug tree$PWD/bin; objcopy --add-gnu-debuglink=app.debug bare bin/linked; ln -s bin/linked alias");
    for place in ["bin", "bin/.debug", "tree$PWD/bin", "tree"] {
        scratch.assert_mark("bin/linked --debug-dir tree", NO_NAME);
        scratch.sh(&format!("cp app.debug {place}"));
        scratch.assert_whole_chain("bin/linked --debug-dir tree");
        scratch.assert_whole_chain("alias --debug-dir tree");
        scratch.sh(&format!("rm {place}/app.debug"));
    }
}

#[test]
fn compressed_sections() {
    let scratch = scratch!("readelf");
    scratch.sh(SPLIT_APP);
    for (format, sign) in [("zlib", "ZLIB"), ("zlib-gnu", ".zdebug_info"), ("zstd", "ZSTD")] {
        scratch.sh(&format!("objcopy --compress-debug-sections={format} app packed"));
        assert!(scratch.sh("readelf -tW packed").contains(sign));
        scratch.assert_whole_chain("packed");
    }
}

#[test]
fn mini_debug_info() {
    let scratch = scratch!("xz");
    scratch.sh(SPLIT_APP);
    scratch.sh("
        objcopy --strip-all --keep-symbol=outer app.debug mini
        xz mini
        objcopy --add-section .gnu_debugdata=mini.xz bare");
    scratch.assert_mark("bare", SYMBOL_ONLY);
}

#[test]
fn a_supplement_from_dwz() {
    for (options, place) in [
        ("-M $PWD/shared/common", "shared/common"),
        ("-M shared/common", "shared/common"),
        ("-M /usr/lib/debug/.dwz/profd-test/common", "tree/.dwz/profd-test/common"),
        ("-M shared/common --dwarf-5", "shared/common"),
    ] {
        let scratch = scratch!("dwz");
        scratch.sh(&format!(
            "
            gcc -O2 -g chain.c -o app
            gcc -O2 -g chain.c -o other -DVARIANT=1
            dwz -m made {options} app other
            mkdir -p tree $(dirname {place})"
        ));
        let without = scratch.symbolize("app --debug-dir tree", scratch.address("app", "mark"));
        assert!(!without.says("common (build-id").stdout.contains("leaf"), "{without:?}");
        scratch.sh(&format!("mv made {place}"));
        scratch.assert_whole_chain("app --debug-dir tree");
    }
}

#[test]
fn a_supplement_beside_where_a_build_id_link_leads() {
    let scratch = scratch!("dwz");
    scratch.sh(SPLIT_APP);
    scratch.sh(&format!(
        "
        mkdir -p store/bin
        cp app.debug store/bin/one; mv app.debug store/bin/two
        dwz -m store/common -M ../common store/bin/*
        ln -s $PWD/store/bin/one {}",
        scratch.place_by_id("tree", "app")
    ));
    scratch.assert_whole_chain("bare --debug-dir tree");
}

#[test]
fn split_dwarf_loose_and_packaged() {
    for (compiler, packager) in [
        ("gcc -gdwarf-4", "dwp"),
        ("gcc -gdwarf-5", "llvm-dwp-19"),
        ("clang-19 -gdwarf-4", "llvm-dwp-19"),
        ("clang-19 -gdwarf-5", "llvm-dwp-19"),
    ] {
        let scratch = scratch!("clang-19", "dwp", "llvm-dwp-19");
        // The second unit's ranges and addresses do not start at offset 0.
        scratch.sh(&format!(
            "
            {compiler} -O2 -gsplit-dwarf -ffunction-sections -c discarded.c chain.c
            gcc discarded.o chain.o -o app"
        ));
        scratch.assert_whole_chain("app");

        scratch.sh(&format!(
            "{packager} -o package discarded.dwo chain.dwo; mkdir moved; mv *.dwo moved"
        ));
        let without = scratch.symbolize("app", scratch.address("app", "mark"));
        assert!(!without.says("chain.dwo was not found").stdout.contains("leaf"), "{compiler}");
        scratch.assert_whole_chain("app --debug-dir moved");

        scratch.sh("mv package app.dwp");
        scratch.assert_whole_chain("app");
    }
}

#[test]
fn a_split_unit_of_another_build_is_not_used() {
    let scratch = scratch!();
    scratch.sh("
        gcc -O2 -g -gsplit-dwarf -c chain.c
        gcc chain.o -o app
        gcc -O2 -g -gsplit-dwarf -c chain.c -Dleaf=impostor");
    let run = scratch.symbolize("app", scratch.address("app", "mark"));
    assert!(run.says("does not hold the unit").stdout.starts_with("outer at"));
}

#[test]
fn the_root_of_the_process() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    scratch.sh("mkdir -p root/opt root/store; objcopy --add-gnu-debuglink=app.debug bare root/opt/app; mv app.debug root/store");
    let source = Source {
        file: File::open(scratch.path("root/opt/app")).unwrap(),
        path: "/opt/app".into(),
        root: Some(File::open(scratch.path("root")).unwrap().into()),
        part: Part::Whole,
    };
    let by_id = scratch.place_by_id("root/usr/lib/debug", "app");
    for place in ["root/opt/app.debug", &by_id] {
        assert_eq!(scratch.cache().index_file(&source).unwrap().detail(), Detail::Exports);
        scratch.sh(&format!("ln -s /store/app.debug {place}"));
        let index = scratch.cache().index_file(&source).unwrap();
        assert_eq!(names(&index, scratch.address("app", "mark")), ["leaf", "middle", "outer"]);
        scratch.sh(&format!("rm {place}"));
    }
}

#[test]
fn better_information_replaces_an_index_in_use() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    scratch.sh("objcopy --add-gnu-debuglink=app.debug bare; mv app.debug full; objcopy --strip-debug full symbols");
    let (cache, source) = (scratch.cache(), Source::open(&scratch.path("bare")).unwrap());
    let module = cache.module_info(&source).unwrap();
    let improve = |index| cache.improve(&source, &module, index).unwrap();
    let mark = scratch.address("app", "mark");

    let first = cache.index(&source, &module).unwrap();
    assert!(names(&first, mark).is_empty() && improve(&first).is_none());
    scratch.sh("mv symbols app.debug");
    let second = improve(&first).unwrap();
    assert_eq!(names(&second, mark), ["outer"]);
    scratch.sh("mv full app.debug");
    let third = improve(&second).unwrap();
    assert_eq!(names(&third, mark), ["leaf", "middle", "outer"]);
    assert!(improve(&third).is_none());
    assert_eq!(scratch.symbolize("bare", mark).stdout, whole_chain());
    scratch.sh("rm app.debug");
    assert!(improve(&third).is_none(), "a poorer index replaced a better one");
}
