//! `profctl inspect`.

use serde_json::{Value, json};

use crate::{
    readelf::Readelf,
    scratch::{SPLIT_APP, Scratch, hex, scratch},
};

fn assert_agrees_with_readelf(scratch: &Scratch, file: &str, machine: &str) {
    let ours = scratch.json(&format!("profctl inspect --json {file}"));
    let readelf = Readelf { scratch, file };
    assert_eq!(ours["machine"], machine);
    assert_eq!(ours["class"], readelf.header("Class:"));
    assert_eq!(ours["entry"], hex(&readelf.header("Entry point address:")));
    assert!(readelf.header("Data:").contains(ours["endian"].as_str().unwrap()));
    assert!(readelf.header("Type:").starts_with(ours["type"].as_str().unwrap()));
    assert!(
        readelf
            .header("OS/ABI:")
            .replace("System V", "SYSV")
            .ends_with(ours["abi"].as_str().unwrap())
    );
    assert_eq!(ours["build_id"].as_str().unwrap_or_default(), scratch.build_id(file));
    let dynamic = readelf.dynamic();
    let needed = dynamic.iter().filter(|entry| entry["tag"] == "NEEDED");
    assert_eq!(ours["needed"], needed.map(|entry| entry["string"].clone()).collect::<Value>());
    for (table, theirs) in [
        ("sections", readelf.sections()),
        ("segments", readelf.segments()),
        ("symbols", readelf.symbols(".symtab")),
        ("dynamic_symbols", readelf.symbols(".dynsym")),
        ("dynamic", dynamic),
        ("relocations", readelf.relocations()),
    ] {
        let ours = ours[table].as_array().unwrap();
        assert_eq!(ours.len(), theirs.len(), "{table} of {file}");
        for (ours, theirs) in ours.iter().zip(theirs) {
            let agrees = theirs.as_object().unwrap().iter().all(|(key, value)| ours[key] == *value);
            assert!(agrees, "{table} of {file}:\n{ours}\n{theirs}");
        }
    }
}

#[test]
fn agrees_with_readelf() {
    let scratch = scratch!("g++", "clang-19", "ld.lld", "mold");
    let cross = |target| {
        format!("clang-19 --target={target} -fuse-ld=lld -shared -fPIC -nostdlib imports.c chain.c")
    };
    for (build, machine) in [
        ("gcc -g chain.c -Wl,-rpath,/opt/lib", "x86_64"),
        ("gcc -g -gz -c chain.c", "x86_64"),
        ("gcc -static chain.c", "x86_64"),
        ("gcc -m32 chain.c", "i386"),
        ("gcc -m32 -c chain.c", "i386"),
        ("g++ -fuse-ld=mold shape.cc measure.cc", "x86_64"),
        ("g++ -fuse-ld=gold -no-pie shape.cc measure.cc", "x86_64"),
        ("gcc chain.c -o app; objcopy --only-keep-debug app a.out; cp a.out app; true", "x86_64"),
        ("cp $(gcc -print-file-name=libc.so.6) app; true", "x86_64"),
        ("cp $(gcc -print-file-name=libstdc++.so.6) app; true", "x86_64"),
        ("clang-19 --target=aarch64-linux-gnu -g -c chain.c", "aarch64"),
        ("clang-19 --target=armv7-linux-gnueabi -g -c chain.c", "arm"),
        (&cross("armv7-linux-gnueabi"), "arm"),
        (&cross("aarch64-linux-gnu"), "aarch64"),
        (&cross("aarch64_be-linux-gnu"), "aarch64"),
        (&cross("powerpc-linux-gnu"), "ppc"),
        (&cross("riscv64-linux-gnu -mno-relax"), "riscv"),
    ] {
        println!("{build}");
        scratch.sh(&format!("{build} -o app"));
        assert_agrees_with_readelf(&scratch, "app", machine);
    }
}

#[test]
fn has_symbol_looks_in_both_tables() {
    let scratch = scratch!("g++");
    scratch.sh(SPLIT_APP);
    scratch.sh("g++ shape.cc measure.cc -o shapes");
    assert_eq!(scratch.sh("profctl inspect app --has-symbol '^out.r$'"), "outer\n");
    assert_eq!(
        scratch.json("profctl inspect bare --json --has-symbol start_main"),
        json!(["__libc_start_main"])
    );
    assert_eq!(
        scratch.sh("profctl inspect shapes --has-symbol Shape::area"),
        "_ZNK8geometry5Shape4areaEv\n"
    );
    assert_eq!(scratch.fail("profctl inspect bare --has-symbol outer").stderr, "");
    assert_eq!(scratch.run("profctl inspect app --has-symbol '('").code, Some(2));
}

#[test]
fn scopes_nest_as_the_calls_do() {
    let scratch = scratch!();
    scratch.sh(SPLIT_APP);
    let mark = scratch.address("app", "mark");
    let report = scratch.json("profctl inspect app --scopes --json");
    let (mut scopes, mut path) = (&report["scopes"], Vec::new());
    let range = |scope: &Value| scope["start"].as_u64().unwrap()..scope["end"].as_u64().unwrap();
    let text = scratch.sh("profctl inspect app --scopes");
    while let Some(scope) = scopes.as_array().unwrap().iter().find(|it| range(it).contains(&mark)) {
        let (name, range) = (scope["name"].as_str().unwrap(), range(scope));
        let line =
            format!("{}{:#x}..{:#x} {name}", "  ".repeat(path.len()), range.start, range.end);
        assert!(text.lines().any(|it| it.starts_with(&line)), "no {line:?} in {text}");
        path.push((name, scope["call_line"].as_u64()));
        scopes = &scope["children"];
    }
    assert_eq!(path, [("outer", None), ("middle", Some(12)), ("leaf", Some(8))]);
}

#[test]
fn says_what_stands_in_the_way_and_the_fix() {
    let scratch = scratch!("dwz", "clang-19", "ld.lld");
    scratch.sh(SPLIT_APP);
    scratch.sh("
        objcopy --strip-debug app symbols
        echo '.skip 4096, 0xf4' > opaque.s; gcc -g -shared -nostdlib opaque.s chain.c -fPIC -o opaque
        cp app one; cp app two; dwz -m common one two; rm common; objcopy --strip-all --keep-section=.gnu_debugaltlink one");
    for (file, names, fix) in [
        ("app", "lines", None),
        ("symbols", "functions", Some("-g")),
        ("bare", "exports", Some("DEBUGINFOD_URLS")),
        ("one", "exports", Some("DEBUGINFOD_URLS")),
        ("opaque", "lines", Some("-fasynchronous-unwind-tables")),
        ("app.debug", "lines", Some("holds no code")),
    ] {
        let report = scratch.json(&format!("profctl inspect {file} --json"));
        assert_eq!(report["names"], names);
        let problems = report["problems"].as_array().unwrap();
        assert_eq!(problems.len(), fix.iter().len(), "{file}: {problems:?}");
        let text = scratch.sh(&format!("profctl inspect {file}"));
        assert_eq!(
            text.lines()
                .find(|line| line.starts_with("Problem"))
                .map(|line| line.contains(fix.unwrap())),
            fix.map(|_| true)
        );
    }
    scratch.sh("clang-19 --target=powerpc-linux-gnu -fuse-ld=lld -shared -fPIC -nostdlib chain.c -o foreign");
    assert!(scratch.sh("profctl inspect foreign").contains("cannot be fully unwound"));
}
