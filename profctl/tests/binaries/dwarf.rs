//! The shapes that compilers and linkers give DWARF.

use profd_symbols::Source;
use profd_unwind::LinkAddress;

use crate::scratch::{SYMBOL_ONLY, chain, scratch};

#[test]
fn every_version_from_both_compilers() {
    let scratch = scratch!("clang-19");
    for compiler in ["gcc", "clang-19"] {
        for flags in [
            "-gdwarf-2",
            "-gdwarf-3",
            "-gdwarf-4",
            "-gdwarf-5",
            "-g -gdwarf64",
            "-g1",
            "-g -O0",
            "-g -no-pie",
            "-g -c",
            "-g -c -m32",
        ] {
            scratch.sh(&format!("{compiler} -O2 {flags} chain.c -o app"));
            scratch.assert_whole_chain("app");
        }
    }
}

#[test]
fn paths_are_whole_and_functions_know_their_first_line() {
    let scratch = scratch!();
    for version in [4, 5] {
        scratch.sh(&format!("mkdir -p src; cp chain.[ch] src; gcc -O2 -gdwarf-{version} -fdebug-prefix-map=$PWD=/build src/chain.c -o app"));
        let index =
            scratch.cache().index_file(&Source::open(&scratch.path("app")).unwrap()).unwrap();
        let frames = index.lookup(LinkAddress(scratch.address("app", "mark")));
        assert_eq!(
            frames.map(|frame| (frame.file, frame.start_line)).collect::<Vec<_>>(),
            [("/build/src/chain.h", 7), ("/build/src/chain.c", 6), ("/build/src/chain.c", 11)]
        );
    }
}

#[test]
fn a_method_inlined_across_units_by_lto() {
    let scratch = scratch!("g++", "clang-19");
    let area = ("geometry::Shape::area() const", "shape.cc", "in area");
    let expected =
        chain(&[("leaf", "chain.h", "in leaf"), area, ("main", "measure.cc", "in main")]);
    for compiler in ["g++ -flto", "clang-19 -flto"] {
        scratch.sh(&format!("{compiler} -O2 -g shape.cc measure.cc -o app"));
        let found = scratch.symbolize("app", scratch.address("app", "mark")).stdout;
        // Only clang gives a static function a linkage name.
        assert_eq!(found.replace("leaf(int)", "leaf"), expected, "{compiler}");
    }
}

#[test]
fn the_cold_part_of_a_function() {
    let scratch = scratch!();
    for version in [4, 5] {
        scratch.sh(&format!(
            "gcc -O2 -gdwarf-{version} cold.c -o app; objcopy -N split.cold app unnamed"
        ));
        for (file, name) in [("app", "split.cold"), ("unnamed", "split")] {
            scratch.assert_mark(
                file,
                &chain(&[("leaf", "chain.h", "in leaf"), (name, "cold.c", "in split")]),
            );
        }
    }
}

#[test]
fn discarded_code_names_nothing() {
    let scratch = scratch!("ld.lld", "mold");
    for version in [4, 5] {
        scratch
            .sh(&format!("gcc -O2 -gdwarf-{version} -ffunction-sections -c discarded.c chain.c"));
        for linker in ["bfd", "gold", "lld", "mold"] {
            scratch
                .sh(&format!("gcc -fuse-ld={linker} -Wl,--gc-sections discarded.o chain.o -o app"));
            scratch.assert_whole_chain("app");
            let all = scratch.sh("printf '%x\\n' $(seq 0 45000) | profctl symbolize -fie app");
            assert!(!all.contains("discarded"), "{linker}, DWARF {version}");
        }
    }
}

#[test]
fn discarded_code_gives_no_names_to_firmware_at_address_0() {
    let scratch = scratch!();
    scratch.sh("
        printf '%s\n' 'volatile int port;' 'void live(void) { port = 1; }' \
            'void _start(void) { for (;;) live(); }' \
            'void dead(void) { port = 2; port += port; port *= port; }' > firmware.c");
    for linker in ["bfd", "lld"] {
        scratch.sh(&format!(
            "gcc -g -ffunction-sections -nostdlib -static -fuse-ld={linker} \
             -Wl,--gc-sections,-Ttext=0 firmware.c -o firmware"
        ));
        let all = scratch.sh("printf '%x\\n' $(seq 0 99) | profctl symbolize -fie firmware");
        assert!(all.starts_with("live\n") && all.contains("firmware.c:2"), "{linker}: {all}");
        assert!(!all.contains("dead") && !all.contains("firmware.c:4"), "{linker}: {all}");
    }
}

#[test]
fn a_damaged_section_falls_back_to_the_symbol_table() {
    let scratch = scratch!();
    scratch.sh("gcc -O2 -g chain.c -o app; printf '\\376%.0s' {1..300} > noise");
    for section in ["info", "abbrev", "line"] {
        scratch.sh(&format!("objcopy --update-section .debug_{section}=noise app damaged"));
        scratch.assert_mark("damaged", SYMBOL_ONLY).says("symbol table");
    }
}

#[test]
fn a_damaged_unit_costs_only_itself() {
    let scratch = scratch!();
    scratch.sh("
        gcc -O2 -g discarded.c chain.c -o app
        objcopy --dump-section .debug_info=info app
        printf '\\377\\177' | dd of=info bs=1 seek=12 conv=notrunc
        objcopy --update-section .debug_info=info app");
    scratch.assert_mark("app", &crate::scratch::whole_chain()).says("in the unit at 0x0");
    assert_eq!(
        scratch.symbolize("app", scratch.address("app", "discarded")).stdout,
        "discarded at ??:?\n"
    );
}
