//! Files that were made to hurt, or that change while they are being read.

use std::{
    fs::{self, File},
    process::Stdio,
    sync::mpsc,
};

use profd_symbols::Source;

use crate::{
    scratch::{NO_NAME, SPLIT_APP, SYMBOL_ONLY, Scratch, names, scratch, whole_chain},
    server::{Server, respond},
};

#[test]
fn what_is_no_binary_is_refused_by_every_command() {
    let scratch = scratch!();
    scratch.sh(
        "gcc -g chain.c -o app; head -c 5000 app > cut; touch empty; mkfifo fifo; mkdir directory",
    );
    for (file, reason) in [
        ("absent", "No such file"),
        ("chain.c", "not an ELF file"),
        ("empty", "not an ELF file"),
        ("cut", "truncated"),
        ("fifo", "not a regular file"),
        ("directory", "not a regular file"),
        ("/dev/zero", "not a regular file"),
    ] {
        for command in ["symbolize 0 -e", "classify -e", "inspect", "repair -o out", "cache warm"] {
            scratch.fail(&format!("timeout 60 profctl {command} {file}")).says(file).says(reason);
        }
    }
    assert!(!scratch.path("out").exists());
}

#[test]
fn what_stands_in_the_place_of_a_debug_file_is_refused() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    scratch.sh("objcopy --add-gnu-debuglink=app.debug bare");
    for (replacement, reason) in [
        ("mkfifo app.debug", "not a regular file"),
        ("ln -s /dev/zero app.debug", "not a regular file"),
        ("ln -s app.debug app.debug", "symbolic links"),
        ("cp chain.c app.debug", "not an ELF file"),
        ("head -c 5000 app > app.debug", "truncated"),
    ] {
        scratch.sh(&format!("rm app.debug; {replacement}"));
        scratch.assert_mark("bare", NO_NAME).says("app.debug is not used").says(reason);
    }
}

#[test]
fn no_path_leads_out_of_the_root_of_a_process() {
    let scratch = scratch!("dwz");
    scratch.sh(SPLIT_APP);
    scratch.sh("
        mkdir root; cp app.debug outside.debug
        objcopy --add-gnu-debuglink=app.debug bare root/linked
        gcc -O2 -g -gsplit-dwarf chain.c -o split; mv split root
        cp app root/shared; cp app second; dwz -m common -M ../common root/shared second");
    let mark = scratch.address("app", "mark");
    let index = |name: &str, is_confined: bool| {
        let mut source = Source::open(&scratch.path("root").join(name)).unwrap();
        if is_confined {
            source.path = format!("/{name}").into();
            source.root = Some(File::open(scratch.path("root")).unwrap().into());
        }
        scratch.cache().index_file(&source).unwrap()
    };
    for (name, target, warning) in [
        ("linked", "$PWD/app.debug", "inside the root of the process"),
        ("linked", "../outside.debug", "inside the root of the process"),
        ("split", "none", "not found"),
        ("shared", "none", "not found"),
    ] {
        scratch.sh(&format!("ln -sf {target} root/app.debug"));
        assert!(names(&index(name, false), mark).contains(&"leaf"), "{name}");
        let confined = index(name, true);
        assert!(!names(&confined, mark).contains(&"leaf"), "{name}");
        assert!(confined.warnings().concat().contains(warning), "{:?}", confined.warnings());
    }
}

#[test]
fn a_file_that_is_truncated_while_it_is_being_read() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    // A worker has mapped the binary by the time that it asks for the debug file.
    let binary = scratch.path("bare");
    let server = Server::start(move |stream| {
        File::create(&binary).unwrap();
        respond(stream, 404, b"");
    });
    let script = format!("DEBUGINFOD_URLS={} profctl symbolize -e bare 0", server.url);
    scratch.fail(&script).says("truncated or changed while it was being read");
}

#[test]
fn decompression_bombs() {
    let scratch = scratch!("xz");
    scratch.sh("gcc -O2 -g chain.c -o app; truncate -s 40M zeros");
    for format in ["zlib", "zstd"] {
        scratch.sh(&format!(
            "
            objcopy --update-section .debug_info=zeros app large
            objcopy --compress-debug-sections={format} large bomb"
        ));
        scratch.assert_mark("bomb", SYMBOL_ONLY).says("past the limit");

        // The same, with a header that promises little.
        let mut bytes = fs::read(scratch.path("bomb")).unwrap();
        let stated = [(40_u64 << 20).to_le_bytes(), 1_u64.to_le_bytes()].concat();
        let position = bytes.windows(16).position(|window| window == stated).unwrap();
        bytes[position..][..8].copy_from_slice(&1000_u64.to_le_bytes());
        fs::write(scratch.path("liar"), bytes).unwrap();
        scratch.assert_mark("liar", SYMBOL_ONLY).says("symbol table alone");
    }
    scratch.sh("xz -0 zeros; objcopy --strip-debug --add-section .gnu_debugdata=zeros.xz app bomb");
    scratch.assert_mark("bomb", SYMBOL_ONLY).says(".gnu_debugdata").says("limit");
}

#[test]
fn dwarf_that_exhausts_a_worker_leaves_the_symbol_table() {
    let scratch = scratch!();
    scratch.sh("gcc -shared -nostdlib many_ranges.s -o app");
    let victim = scratch.address("app", "victim");
    // A lower limit than the worker's own is kept, and is reached sooner.
    let run = scratch.succeed(&format!("ulimit -d 100000; profctl symbolize -fpe app {victim:x}"));
    assert_eq!(
        run.says("only symbol tables are used").says("of memory").stdout,
        "victim at ??:?\n"
    );
}

#[test]
fn requests_for_files_cannot_fill_the_memory_of_the_parent() {
    let scratch = scratch!();
    scratch.sh("gcc -shared -nostdlib many_requests.s -o app");
    let victim = scratch.address("app", "victim");
    let run = scratch.succeed(&format!("ulimit -d 100000; profctl symbolize -fpe app {victim:x}"));
    assert_eq!(run.says("too many files").stdout, "victim at ??:?\n");
}

/// Symbolizes `mark` in `bare`, and runs `script` while `$worker` waits for its debug file.
/// Gives what the script and what `profctl` printed.
fn while_a_worker_waits(scratch: &Scratch, script: &str) -> (String, String) {
    let ((asked, is_waiting), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let debug_file = fs::read(scratch.path("app.debug")).unwrap();
    let server = Server::start(move |stream| {
        asked.send(()).unwrap();
        let _ = released.recv();
        respond(stream, 200, &debug_file);
    });
    let mark = scratch.address("app", "mark");
    let symbolize =
        format!("DEBUGINFOD_URLS={} exec profctl symbolize -fipse bare {mark:x}", server.url);
    let profctl =
        scratch.command(&format!("{symbolize} 2>&1")).stdout(Stdio::piped()).spawn().unwrap();
    is_waiting.recv_timeout(std::time::Duration::from_mins(1)).unwrap();
    let seen = scratch.sh(&format!("worker=$(pgrep -nP {}); {script}", profctl.id()));
    drop(release);
    let answer = String::from_utf8(profctl.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(scratch.sh(&symbolize), whole_chain(), "after {answer}");
    (seen, answer)
}

#[test]
fn the_poor_index_of_a_worker_that_was_killed_is_not_kept() {
    let scratch = scratch!("pgrep");
    scratch.sh(SPLIT_APP);
    let (_, answer) = while_a_worker_waits(&scratch, "kill -9 $worker");
    assert!(answer.contains("was killed") && answer.ends_with(SYMBOL_ONLY), "{answer}");
}

#[test]
fn a_worker_has_limits_a_filter_and_no_capabilities() {
    let scratch = scratch!("pgrep");
    scratch.sh(SPLIT_APP);
    let (state, _) =
        while_a_worker_waits(&scratch, r"cat /proc/$worker/{status,limits} | tr -s ' \t' ' '");
    for line in [
        "Seccomp: 2",
        "NoNewPrivs: 1",
        "CapPrm: 0000000000000000",
        "Max data size 2147483648",
        "Max cpu time 120",
        "Max file size 0",
    ] {
        assert!(state.contains(line), "no {line:?} in {state}");
    }
}

#[test]
fn names_cannot_steer_a_terminal_or_forge_a_line() {
    let scratch = scratch!();
    scratch.sh("gcc -O2 chain.c -o app; objcopy --redefine-sym outer=$'a\\e[2J\\nb' app sly");
    let mark = scratch.address("app", "mark");
    for command in [
        format!("symbolize -fe sly {mark:x}"),
        format!("classify -e sly <<< {mark:x}"),
        "inspect sly".into(),
        "inspect sly --scopes".into(),
        "inspect sly --has-symbol 2J".into(),
    ] {
        let output = scratch.sh(&format!("profctl {command}"));
        assert!(output.contains(r"a\u{1b}[2J\nb") && !output.contains('\x1b'), "{output}");
    }
}

#[test]
fn names_in_json_cannot_steer_a_terminal() {
    const NAME: &str = "a\u{9b}2J\u{202e}é";
    let scratch = scratch!();
    scratch.sh(&format!("gcc -O2 chain.c -o app; objcopy --redefine-sym 'outer={NAME}' app sly"));
    let mark = scratch.address("app", "mark");
    for command in [
        format!("classify -e sly <<< {mark:x}"),
        "inspect sly".into(),
        "inspect sly --has-symbol 2J".into(),
    ] {
        let output = scratch.sh(&format!("profctl {command} --json"));
        assert!(output.contains(r"a\u009b2J\u202eé") && !output.contains(NAME), "{output}");
    }
    assert_eq!(scratch.json("profctl inspect sly --has-symbol 2J --json")[0], NAME);
}
