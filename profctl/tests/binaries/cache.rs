//! The cache directory and `profctl cache`.

use std::{fs, os::unix::fs::PermissionsExt};

use profd_symbols::{CacheOptions, Source};

use crate::scratch::{SPLIT_APP, names, open_cache, scratch};

#[test]
fn warm_list_and_clear() {
    let scratch = scratch!();
    scratch.sh("gcc -O2 -g chain.c -o app; cp app copy");
    assert_eq!(scratch.sh("profctl cache warm app"), "app: indexed\n");
    assert_eq!(
        scratch.sh("profctl cache warm app copy"),
        "app: already cached\ncopy: already cached\n"
    );
    assert_eq!(fs::metadata(scratch.path("cache")).unwrap().permissions().mode() & 0o777, 0o700);

    let entries = scratch.json("profctl cache list --json");
    let index = entries.as_array().unwrap().iter().find(|it| it["kind"] == "index").unwrap();
    assert_eq!(index["build_id"], scratch.build_id("app"));
    assert_eq!(index["path"], scratch.path("app").to_str().unwrap());
    assert!(scratch.sh("profctl cache list").contains(&scratch.build_id("app")));
    assert_eq!(scratch.sh("profctl cache list --json --cache-dir elsewhere"), "[]\n");

    assert_eq!(
        scratch.sh("touch cache/notes.index; profctl cache clear >&2; ls cache"),
        "notes.index\n"
    );
    let run = scratch.run("profctl cache warm chain.c app");
    assert_eq!(
        (run.says("chain.c: it is not an ELF file").code, &*run.stdout),
        (Some(1), "app: indexed\n")
    );
}

#[test]
fn a_corrupt_truncated_or_deleted_entry_is_rebuilt() {
    let scratch = scratch!();
    scratch.sh("gcc -O2 -g chain.c -o app");
    for damage in [
        "printf 'XXXX' | dd of=$entry bs=1 seek=70 conv=notrunc",
        "truncate -s -1 $entry",
        "truncate -s 0 $entry",
        "rm $entry",
        "rm $entry; mkfifo $entry",
        "rm -rf cache",
    ] {
        scratch.sh(&format!("profctl cache warm app; for entry in cache/*; do {damage}; done"));
        assert_eq!(
            scratch.sh("profctl cache warm app app"),
            "app: indexed\napp: already cached\n",
            "{damage}"
        );
        scratch.assert_whole_chain("app");
    }
}

#[test]
fn the_size_limit_holds_and_evicted_indexes_keep_working() {
    let scratch = scratch!();
    let size_limit = 5 * 4096;
    let cache =
        open_cache(CacheOptions { size_limit: Some(size_limit), ..scratch.cache_options() });
    let indexes: Vec<_> = (0..8)
        .map(|variant| {
            scratch.sh(&format!("gcc -O2 -g chain.c -DVARIANT={variant} -o app"));
            let index = cache.index_file(&Source::open(&scratch.path("app")).unwrap()).unwrap();
            let files = fs::read_dir(scratch.path("cache")).unwrap();
            let used: u64 = files
                .filter(|file| file.as_ref().unwrap().file_name() != "limit")
                .map(|file| file.unwrap().metadata().unwrap().len().next_multiple_of(4096))
                .sum();
            assert!((1..=size_limit).contains(&used), "{used}");
            (index, scratch.address("app", "mark"))
        })
        .collect();
    for (index, mark) in &indexes {
        assert_eq!(names(index, *mark), ["leaf", "middle", "outer"]);
    }
}

#[test]
fn processes_share_a_directory_while_it_is_being_cleared() {
    let scratch = scratch!();
    scratch.sh("gcc -O2 -g chain.c -o app");
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| (0..8).for_each(|_| scratch.assert_whole_chain("app")));
        }
        scratch.sh("for _ in {1..20}; do profctl cache clear; done");
    });
}

#[test]
fn a_cache_that_cannot_be_made_names_the_option() {
    let scratch = scratch!();
    scratch
        .fail("profctl cache list --cache-dir chain.c/cache")
        .says("chain.c/cache")
        .says("--cache-dir");
}

#[test]
fn an_index_with_fewer_debug_files_does_not_replace_a_richer_one() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    let id = scratch.build_id("app");
    scratch.sh(&format!(
        "mkdir -p debug/.build-id/{}; mv app.debug debug/.build-id/{0}/{}.debug",
        &id[..2],
        &id[2..]
    ));
    let warm = || scratch.sh("profctl cache warm bare --debug-dir debug; profctl cache warm bare");
    assert_eq!(warm(), "bare: indexed\n".repeat(2));
    assert_eq!(warm(), "bare: already cached\n".repeat(2));
}
