//! Mach-O files from clang, lld and dsymutil: thin, universal, and in a dyld shared cache.

use crate::scratch::{NO_NAME, Scratch, hex};

const BUILD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../symbols/fixtures/macho/build");
const CACHE: &str = "dyld/dyld_shared_cache_arm64e";
/// Where `shared_cache.py` puts the first library.
const FIRST_IMAGE: u64 = 0x1_8000_4000;

fn built() -> Option<Scratch> {
    let scratch = Scratch::with_tools(&["clang-19", "ld64.lld-14", "dsymutil-19", "python3"])?;
    scratch.sh(&format!("'{BUILD}'"));
    Some(scratch)
}

fn address(scratch: &Scratch, file: &str, symbol: &str) -> u64 {
    hex(scratch.sh(&format!("llvm-nm-19 {file} | awk '$3 == \"{symbol}\" {{print $1}}'")).trim())
}

fn uuid(scratch: &Scratch, file: &str) -> String {
    scratch.sh(&format!("llvm-dwarfdump-19 --uuid {file} | awk '{{print $2}}'")).trim().into()
}

fn in_hex(uuid: &str) -> String {
    uuid.replace('-', "").to_ascii_lowercase()
}

/// The address of each instruction in `__text` but padding, one a line.
fn write_instructions(scratch: &Scratch, file: &str) -> usize {
    let count = scratch.sh(&format!(
        "llvm-objdump-19 -d --no-show-raw-insn -j __text {file} |
            awk '$1 ~ /^[0-9a-f]+:$/ && $2 !~ /^nop/ {{sub(\":\", \"\", $1); print \"0x\" $1}}' | tee addresses | wc -l"
    ));
    count.trim().parse().unwrap()
}

fn ask_llvm(scratch: &Scratch, arguments: &str) -> String {
    let answers = scratch
        .sh(&format!("llvm-symbolizer-19 --output-style=GNU -afiC --obj={arguments} <addresses"));
    // GNU's `?` is LLVM's line 0.
    answers.replace(":0\n", ":?\n")
}

fn ask_profctl(scratch: &Scratch, arguments: &str) -> String {
    let script = format!("profctl symbolize -afiC -e {arguments} <addresses | sed 's/^0x0*/0x/'");
    let run = scratch.succeed(&script);
    assert_eq!(run.stderr, "");
    run.stdout
}

#[test]
fn every_instruction_has_the_frames_that_llvm_gives() {
    let Some(scratch) = built() else { return };
    let mut compared = 0;
    for arch in ["arm64", "x86_64"] {
        for name in ["app", "libtext.dylib"] {
            compared += write_instructions(&scratch, &format!("{arch}/{name}"));
            let expected = ask_llvm(&scratch, &format!("{arch}/{name}"));
            assert!(expected.contains(if name == "app" { "\nscale\n" } else { "\ntext::fold(" }));
            for arguments in [
                format!("{arch}/{name}"),
                format!("{arch}/{name}.dSYM"),
                format!("universal/{name} --arch {arch}"),
            ] {
                assert_eq!(ask_profctl(&scratch, &arguments), expected, "{arguments}");
            }
            scratch.sh(&format!("rm -r {arch}/{name}.dSYM"));
            let expected = ask_llvm(&scratch, &format!("{arch}/{name}"));
            assert_eq!(ask_profctl(&scratch, &format!("{arch}/{name}")), expected);
        }
    }
    println!("{compared} instructions agree");
    assert!(compared > 100);
}

#[test]
fn a_stripped_function_does_not_get_the_name_before_it() {
    let Some(scratch) = built() else { return };
    for arch in ["arm64", "x86_64"] {
        let hidden = address(&scratch, &format!("{arch}/app"), "_hidden");
        scratch.sh(&format!("llvm-strip-19 -x {arch}/app -o bare; rm -rf bare.dSYM"));
        assert_eq!(scratch.symbolize("bare", hidden - 1).stdout, "work at ??:?\n");
        assert_eq!(scratch.symbolize("bare", hidden).stdout, NO_NAME);
        assert_eq!(scratch.json("profctl inspect --json bare")["names"], "exports");

        scratch.sh(&format!("cp -r {arch}/app.dSYM bare.dSYM"));
        assert!(scratch.symbolize("bare", hidden).stdout.starts_with("hidden at app.c:"));
    }
}

#[test]
fn a_dsym_is_used_only_if_its_uuid_matches() {
    let Some(scratch) = built() else { return };
    let work = address(&scratch, "arm64/app", "_work");
    let [ours, theirs] = ["arm64/app", "arm64/variant"].map(|it| in_hex(&uuid(&scratch, it)));
    scratch.sh("mkdir debug; mv arm64/app.dSYM debug; mv arm64/variant.dSYM arm64/app.dSYM");
    let run = scratch.symbolize("arm64/app", work);
    assert_eq!(
        run.says(&format!("UUID is {theirs}, but {ours} is wanted")).stdout,
        "work at ??:?\n"
    );

    let with_lines = |arguments| {
        let run = scratch.symbolize(arguments, work);
        assert!(run.stdout.starts_with("work at app.c:"), "{arguments}: {run:?}");
    };
    with_lines("arm64/app --debug-dir debug");
    scratch.sh("mkdir -p A.app/Contents/MacOS; cp arm64/app A.app/Contents/MacOS");
    scratch.sh("mv debug/app.dSYM A.app.dSYM");
    with_lines("A.app/Contents/MacOS/app");
}

#[test]
fn a_slice_is_chosen_and_never_guessed() {
    let Some(scratch) = built() else { return };
    scratch
        .fail("profctl symbolize -e universal/app 0")
        .says("x86_64, arm64; choose one with --arch");
    scratch.fail("profctl inspect universal/app --arch arm64e").says("no code for arm64e");
    scratch.fail("profctl inspect arm64/app --arch x86_64").says("only for arm64");
    scratch.fail("profctl inspect /bin/sh --arch arm64").says("not a Mach-O file");
    let other = uuid(&scratch, "arm64/variant");
    scratch
        .fail(&format!("profctl symbolize -e arm64/app --build-id {other} 0"))
        .says("its UUID is");
    for arch in ["arm64", "x86_64"] {
        let thin = format!("{arch}/app");
        let arguments = format!("universal/app --build-id {}", uuid(&scratch, &thin));
        let answer = scratch.symbolize(&arguments, address(&scratch, &thin, "_main"));
        assert!(answer.stdout.starts_with("main at app.c:"), "{answer:?}");
    }
}

#[test]
fn libraries_are_read_out_of_a_shared_cache() {
    let Some(scratch) = built() else { return };
    let image = format!("{CACHE} --image libsystem_kernel.dylib");
    let report = scratch.json(&format!("profctl inspect --json {image}"));
    assert_eq!(report["build_id"], in_hex(&uuid(&scratch, "arm64/kernel.dylib")));
    let base = report["segments"][0]["address"].as_u64().unwrap();
    for name in ["read", "failed"] {
        let address = base + address(&scratch, "arm64/kernel.dylib", &format!("_{name}"));
        for arguments in [&image, "unsplit_cache --image /usr/lib/system/libsystem_kernel.dylib"] {
            assert_eq!(scratch.symbolize(arguments, address).stdout, format!("{name} at ??:?\n"));
        }
    }
    let start = FIRST_IMAGE + address(&scratch, "arm64/dyld.dylib", "_start");
    assert_eq!(
        scratch.symbolize(&format!("{CACHE} --image dyld"), start).stdout,
        "start at ??:?\n"
    );
    assert_eq!(scratch.symbolize(&image, start).stdout, NO_NAME);

    scratch.fail(&format!("profctl inspect {CACHE}")).says("choose a library with --image");
    scratch.fail(&format!("profctl inspect {CACHE} --image libz.dylib")).says("no library libz");
    scratch.fail("profctl inspect arm64/app --image dyld").says("not a dyld shared cache");
    scratch.fail(&format!("cp unsplit_cache {CACHE}.01; profctl inspect {image}")).says("UUID");
    scratch.fail(&format!("rm {CACHE}.01; profctl inspect {image}")).says("ends in .01 is missing");
}

#[test]
fn inspect_and_classify_take_them() {
    let Some(scratch) = built() else { return };
    let report = scratch.json("profctl inspect --json universal/app --arch arm64");
    let facts = ["class", "type", "machine", "names"].map(|key| report[key].as_str().unwrap());
    assert_eq!(facts, ["Mach-O64", "EXECUTE", "aarch64", "lines"]);
    assert_eq!(report["build_id"], in_hex(&uuid(&scratch, "arm64/app")));
    assert_eq!(report["entry"], address(&scratch, "arm64/app", "_main"));
    assert_eq!(report["problems"], serde_json::json!([]));
    let column = |table: &str, key: &str| {
        let rows = report[table].as_array().unwrap().iter();
        rows.flat_map(|row| [row.get(key).unwrap_or(row).as_str().unwrap(), "\n"])
            .collect::<String>()
    };
    assert_eq!(column("symbols", "name"), scratch.sh("llvm-nm-19 -pj arm64/app"));
    assert_eq!(column("dynamic_symbols", "name"), scratch.sh("llvm-nm-19 -pjg arm64/app"));
    let needed = "llvm-objdump-19 --macho --dylibs-used arm64/app | awk 'NR > 1 {print $1}'";
    assert_eq!(column("needed", ""), scratch.sh(needed));
    assert_eq!(scratch.sh("profctl inspect arm64/app --has-symbol '^main$'"), "_main\n");
    assert!(scratch.sh("profctl inspect arm64/app --scopes").contains("scale"));
    assert!(scratch.sh("profctl inspect arm64/app.o").contains("Relocations"));
    assert!(scratch.sh("profctl inspect arm64/kernel.dylib").contains("run dsymutil"));

    let mut sections = report["sections"].as_array().unwrap().iter();
    let stubs = sections.find(|it| it["name"] == "__TEXT,__stubs").unwrap()["address"].as_u64();
    let (stubs, main) = (stubs.unwrap(), address(&scratch, "arm64/app", "_main"));
    let trace = [main, main + 4, stubs, stubs + 12, 8].map(|it| format!("{it:x}")).join(" ");
    assert_eq!(
        scratch.json(&format!("printf '%s\\n' {trace} | profctl classify --json -e arm64/app")),
        serde_json::json!({"main": 2, "checksum@stub": 1, "read@stub": 1, "[unknown]": 1})
    );
}

#[test]
fn files_that_cannot_be_read_say_why() {
    let Some(scratch) = built() else { return };
    scratch.sh("head -c 2000 universal/app >cut
        printf '\\xca\\xfe\\xba\\xbe\\0\\0\\0\\x41 a Java class' >A.class
        clang-19 -target i386-apple-macos10.13 -x c -c /dev/null -o narrow.o");
    scratch.fail("profctl inspect cut --arch arm64").says("truncated or damaged Mach-O file");
    scratch.fail("profctl inspect A.class").says("nor a Mach-O file");
    scratch.fail("profctl inspect narrow.o").says("only 64-bit");
}
