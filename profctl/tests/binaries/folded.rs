//! Identical code folding, by linkers and by compilers.

use crate::scratch::{Scratch, scratch};

/// What `file` says of the code where `app` has `symbol`.
fn at(scratch: &Scratch, file: &str, symbol: &str) -> String {
    scratch.symbolize(file, scratch.address("app", symbol)).stdout
}

fn name_at(scratch: &Scratch, file: &str, symbol: &str) -> String {
    at(scratch, file, symbol).rsplit_once(" at ").unwrap().0.into()
}

#[test]
fn functions_that_a_linker_folded_are_all_shown_and_aliases_are_not() {
    let scratch = scratch!("ld.lld", "ld.gold", "mold");
    scratch.sh("gcc -O1 -g -fPIC -ffunction-sections -c folded.c; echo 'OLD {};' >versions");
    for linker in ["lld", "gold", "mold"] {
        scratch.sh(&format!(
            "gcc -shared -fuse-ld={linker} -Wl,--icf=all,-Bsymbolic,--version-script=versions folded.o -o app
            strip --strip-debug app -o symtab; strip -R .comment app -o dynsym"
        ));
        let hot = scratch.address("app", "the_hot_one");
        assert_eq!(hot, scratch.address("app", "cold"), "{linker} folded nothing");
        for file in ["app", "symtab", "dynsym"] {
            // The loop has inlined calls and lines, which are those of `cold`.
            let all = scratch.sh(&format!(
                "printf '%x\\n' $(seq {hot} {}) | profctl symbolize -fipe {file} | sort -u",
                hot + 32
            ));
            assert_eq!(all, "cold or the_hot_one at ??:?\n", "{linker} {file}");
            for (symbol, name) in [
                ("handler_250", "handler_100 or others"),
                ("__libc_reserve", "reserve"),
                ("fallback", "hook"),
                ("old_scan", "scan"),
                ("open_file", if file == "app" { "start" } else { "start or open_file" }),
            ] {
                assert_eq!(name_at(&scratch, file, symbol), name, "{linker} {file}");
            }
        }
        assert!(at(&scratch, "app", "reserve").starts_with("reserve at folded.c:"), "{linker}");
    }
    scratch.sh(
        "gcc -shared -fuse-ld=bfd -Wl,--version-script=versions folded.o -o app; strip app -o bare",
    );
    assert_eq!(name_at(&scratch, "bare", "open_file"), "start");
}

#[test]
fn functions_that_gcc_merged_are_all_shown() {
    let scratch = scratch!();
    scratch.sh("
        gcc -O2 -g -fPIC -fno-semantic-interposition -shared merged.c -o app
        strip --strip-debug app -o symtab");
    for file in ["app", "symtab"] {
        assert_eq!(at(&scratch, file, "second"), "first or second at ??:?\n");
        assert_eq!(name_at(&scratch, file, "callee"), "callee");
    }
    assert_eq!(at(&scratch, "app", "kept"), "kept or replaced at ??:?\n");
}

#[test]
fn template_instances_are_folded_and_the_variants_of_a_constructor_are_not() {
    let scratch = scratch!("clang-19", "ld.lld");
    for compiler in ["gcc", "clang-19"] {
        scratch.sh(&format!(
            "{compiler} -O2 -g -fPIC -ffunction-sections -c folded.cc
            ld.lld -shared -Bsymbolic --icf=all folded.o -o app; strip --strip-debug app -o symtab"
        ));
        for file in ["app", "symtab"] {
            let both = "void keep<int>(int*) or void keep<char>(char*)";
            assert_eq!(name_at(&scratch, file, "_Z4keepIcEvPT_"), both, "{compiler}");
            assert_eq!(name_at(&scratch, file, "_ZN4BaseC2Ev"), "Base::Base()", "{compiler}");
        }
    }
    let destructor = at(&scratch, "app", "_ZN7DerivedD2Ev");
    assert!(destructor.starts_with("Base::~Base() at folded.cc:"), "{destructor}");
}
