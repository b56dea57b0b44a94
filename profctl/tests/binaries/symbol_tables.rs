//! Names without DWARF.

use std::{fs, os::unix::fs::FileExt};

use crate::scratch::{NO_NAME, SYMBOL_ONLY, hex, scratch};

#[test]
fn only_functions_get_names_and_gaps_get_none() {
    let scratch = scratch!();
    for class in ["-m64", "-m32"] {
        scratch.sh(&format!("gcc {class} -shared -nostdlib table.s -o table.so"));
        let start = scratch.address("table.so", "sized");
        let expected = [
            ("sized", 8),
            ("??", 8),
            ("sizeless", 16),
            ("untyped", 16),
            ("alias", 16),
            ("chooser", 16),
            ("??", 16),
            ("last", 16),
            ("??", 8),
        ];
        let expected: Vec<_> =
            expected.iter().flat_map(|&(name, size)| [name].repeat(size)).collect();
        let end = start + expected.len() as u64 - 1;
        let found = scratch
            .sh(&format!("printf '%x\\n' $(seq {start} {end}) | profctl symbolize -fe table.so"));
        assert_eq!(found.lines().step_by(2).collect::<Vec<_>>(), expected);
        assert_eq!(
            scratch.symbolize("table.so", scratch.address("table.so", "variable")).stdout,
            NO_NAME
        );
    }
}

#[test]
fn a_symbol_without_a_size_does_not_swallow_what_was_stripped() {
    let scratch = scratch!();
    scratch.sh("
        printf '.globl entry\\nentry: nop\\n' > entry.s
        gcc -O2 -shared -fPIC -nostdlib -fno-reorder-functions entry.s chain.c -o app
        strip app -o bare");
    assert_eq!(
        scratch.symbolize("bare", scratch.address("app", "entry")).stdout,
        "entry at ??:?\n"
    );
    scratch.assert_mark("bare", NO_NAME);
}

#[test]
fn both_classes_and_byte_orders() {
    let scratch = scratch!("clang-19", "ld.lld", "llvm-strip-19");
    for target in
        ["i386", "armv7", "thumbv7", "aarch64", "aarch64_be", "powerpc", "powerpc64le", "riscv64"]
    {
        scratch.sh(&format!(
            "
            clang-19 --target={target}-linux-gnueabi -O2 -g -fPIC -mno-relax -w -c chain.c
            ld.lld -shared chain.o -o app
            llvm-strip-19 --strip-debug app -o symbols"
        ));
        scratch.assert_whole_chain("app");
        scratch.assert_mark("symbols", SYMBOL_ONLY);
        let start = scratch.address("app", "outer") & !1;
        assert_eq!(scratch.symbolize("symbols", start).stdout, SYMBOL_ONLY, "{target}");
        assert_ne!(scratch.symbolize("symbols", start - 1).stdout, SYMBOL_ONLY, "{target}");
    }
}

#[test]
fn mapping_symbols_are_no_names() {
    let scratch = scratch!("clang-19", "ld.lld");
    for (target, code, markers) in [
        ("armv7", ".arm; nop; .word 1; .thumb; nop", ["$a", "$d", "$t"]),
        ("aarch64", "nop; .word 1; nop", ["$x", "$d", "$x"]),
    ] {
        scratch.sh(&format!(
            "
            echo '{code}; .p2align 2; named: nop; .word 2; nop' > mixed.s
            clang-19 --target={target}-linux-gnueabi -c mixed.s
            ld.lld -shared mixed.o -o app"
        ));
        let symbols = scratch.sh("readelf -sW app");
        assert!(markers.iter().all(|marker| symbols.contains(marker)), "{symbols}");
        let scopes = scratch.json("profctl inspect app --scopes --json")["scopes"].clone();
        assert_eq!(scopes.as_array().unwrap().len(), 1, "{scopes}");
        assert_eq!(scopes[0]["name"], "named");
        assert!(scopes[0]["end"].as_u64().unwrap() >= scratch.address("app", "named") + 8);
    }
}

#[test]
fn a_call_through_a_stub_leads_to_name_at_plt() {
    let scratch = scratch!("clang-19", "ld.lld", "mold", "llvm-objdump-19");
    let mut builds = Vec::new();
    for linker in ["bfd", "gold", "lld", "mold"] {
        builds.extend(
            ["", "-m32", "-Wl,-z,now"].map(|flags| format!("gcc -fuse-ld={linker} {flags}")),
        );
    }
    builds.extend(
        ["-Wl,-z,ibtplt", "-m32 -Wl,-z,ibtplt", "-fuse-ld=lld -Wl,-z,force-ibt"]
            .map(|flags| format!("gcc -fcf-protection {flags}")),
    );
    builds.extend(
        ["", "-Wl,-z,force-bti", "-Wl,-z,pac-plt"]
            .map(|flags| format!("clang-19 --target=aarch64-linux-gnu -fuse-ld=lld {flags}")),
    );
    for build in builds {
        scratch.sh(&format!(
            "{build} -O2 -shared -fPIC -nostdlib imports.c -o app; llvm-strip-19 app -o bare"
        ));
        for name in ["first", "second"] {
            let code =
                scratch.sh(&format!("llvm-objdump-19 --disassemble-symbols=calls_{name} app"));
            let call = code
                .lines()
                .rfind(|line| line.contains("\tcall") || line.contains("\tbl\t"))
                .unwrap();
            let stub = hex(call.split_whitespace().rfind(|word| word.starts_with("0x")).unwrap());
            for (file, address) in [("app", stub), ("bare", stub + 5)] {
                assert_eq!(
                    scratch.symbolize(file, address).stdout,
                    format!("{name}@plt at ??:?\n"),
                    "{build}"
                );
            }
        }
    }
}

#[test]
fn the_vdso() {
    let scratch = scratch!();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap();
    let bounds: Vec<_> = line.split(['-', ' ']).take(2).map(hex).collect();
    let mut image = vec![0; (bounds[1] - bounds[0]).try_into().unwrap()];
    fs::File::open("/proc/self/mem").unwrap().read_exact_at(&mut image, bounds[0]).unwrap();
    fs::write(scratch.path("vdso"), image).unwrap();
    let address = scratch.address("vdso", "clock_gettime@@LINUX_2.6");
    assert!(scratch.symbolize("vdso", address).stdout.contains("clock_gettime at "));
}

#[test]
fn a_file_without_section_headers_is_named_by_its_build_id() {
    let scratch = scratch!("llvm-objcopy-19");
    scratch.sh("gcc -O2 -g chain.c -o app; llvm-objcopy-19 --strip-sections app bare");
    scratch.sh(&format!("cp app {}", scratch.place_by_id("tree", "app")));
    scratch.assert_mark("bare", NO_NAME);
    scratch.assert_whole_chain("bare --debug-dir tree");
}
