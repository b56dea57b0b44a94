//! No file is trusted before its build-id has been checked, and none on its build-id alone.

use profd_symbols::Source;

use crate::scratch::{NO_NAME, SPLIT_APP, names, scratch};

#[test]
fn a_debug_file_of_another_build_gives_no_names_and_both_ids() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    scratch.sh("gcc -O2 -g chain.c -DVARIANT=1 -o other");
    let (ours, theirs) = (scratch.build_id("app"), scratch.build_id("other"));
    scratch.sh(&format!("cp other {}", scratch.place_by_id("tree", "app")));
    scratch.assert_mark("bare --debug-dir tree", NO_NAME).says(&ours).says(&theirs);

    // The link's checksum is right here, and still the ids decide.
    scratch.sh("objcopy --add-gnu-debuglink=other bare linked");
    scratch.assert_mark("linked", NO_NAME).says(&ours).says(&theirs);
    scratch.sh("mv app.debug tree/other");
    scratch.assert_mark("linked --debug-dir tree", &crate::scratch::whole_chain());
}

#[test]
fn the_build_id_option_refuses_any_other_file() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    let id = scratch.build_id("app");
    scratch.assert_whole_chain(&format!("app --build-id {}", id.to_uppercase()));
    for command in ["symbolize", "classify"] {
        for wrong in ["abcdef", &id[..16]] {
            scratch
                .fail(&format!("profctl {command} -e app --build-id {wrong}"))
                .says(&id)
                .says(wrong);
        }
    }
}

#[test]
fn ids_of_any_length() {
    let scratch = scratch!();
    for bytes in [2, 3, 8, 16, 20, 32, 100] {
        let id = "c3".repeat(bytes);
        scratch.sh(&format!("gcc -O2 -g chain.c -Wl,--build-id=0x{id} -o app; strip app -o bare"));
        scratch.sh(&format!("install -D app tree/.build-id/c3/{}.debug", &id[2..]));
        scratch.assert_whole_chain(&format!("bare --debug-dir tree --build-id {id}"));
    }
}

#[test]
fn a_go_build_id_stands_in() {
    let scratch = scratch!();
    scratch.sh(r#"
        printf '.section .note.go.buildid,"a",@note\n.long 4, 8, 4\n.ascii "Go\\0\\0aB_/cD-e"\n' > id.s
        gcc -O2 -g chain.c id.s -Wl,--build-id=none,-z,noexecstack -o app"#);
    assert_eq!(scratch.json("profctl inspect app --json")["build_id"], "aB_/cD-e");
    // There is also a warning, since this C program lacks the rest of a Go binary.
    scratch.assert_mark("app --build-id aB_/cD-e", &crate::scratch::whole_chain());
    scratch.fail("profctl symbolize -e app --build-id ab_/cd-e");
}

#[test]
fn without_an_id_the_contents_and_the_checksum_of_the_link_decide() {
    let scratch = scratch!();
    scratch.sh("
        gcc -O2 -g chain.c -Wl,--build-id=none -o app
        gcc -O2 -g chain.c -Wl,--build-id=none -DVARIANT=1 -o other
        cp app copy; cp app app.debug
        objcopy --strip-all --add-gnu-debuglink=app.debug app bare");
    let id = |name| scratch.cache().build_id(&Source::open(&scratch.path(name)).unwrap()).unwrap();
    assert_eq!(id("app"), id("copy"));
    assert_ne!(id("app"), id("other"));
    scratch.assert_whole_chain("bare");
    scratch.sh("cp other app.debug");
    scratch.assert_mark("bare", NO_NAME).says("checksum");
}

#[test]
fn files_that_claim_one_id_share_no_index_and_no_debug_file() {
    let scratch = scratch!();
    scratch.sh("
        build() { gcc -O2 -g chain.c -Wl,--build-id=0x49494949 \"$@\"; }
        build -o app
        build -Dleaf=twig -o renamed
        build -O0 -o other; strip other -o bare");
    let mark = scratch.address("app", "mark");
    for (file, innermost) in [("app", "leaf"), ("renamed", "twig"), ("app", "leaf")] {
        let index =
            scratch.cache().index_file(&Source::open(&scratch.path(file)).unwrap()).unwrap();
        assert_eq!(names(&index, mark), [innermost, "middle", "outer"]);
    }
    scratch.sh(&format!("cp app {}", scratch.place_by_id("tree", "app")));
    scratch.assert_mark("bare --debug-dir tree", NO_NAME).says("other code");
}

#[test]
fn a_file_that_was_overwritten_is_not_named_as_the_one_before() {
    let scratch = scratch!();
    scratch.sh("gcc -O2 -g chain.c -o app; gcc -O2 -g chain.c -DVARIANT=1 -o other");
    let (before, after) = (scratch.build_id("app"), scratch.build_id("other"));
    let (cache, source) = (scratch.cache(), Source::open(&scratch.path("app")).unwrap());
    let module = cache.module_info(&source).unwrap();
    scratch.sh("touch -r app time; cat other > app; touch -r time app");
    let error = cache.index(&source, &module).unwrap_err().to_string();
    assert!(error.contains(&before) && error.contains(&after), "{error}");
}
