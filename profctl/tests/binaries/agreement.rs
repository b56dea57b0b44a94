//! Agreement with `llvm-addr2line` on large, real binaries. `--nocapture` shows the figures.

use std::{collections::BTreeMap, fmt::Write, fs};

use crate::scratch::{Scratch, hex, scratch, skip};

const ADDRESSES: usize = 100_000;

/// A function, and its file and line.
type Frame<'a> = (&'a str, &'a str);

/// How an answer differs from LLVM's, from harmless to grave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    None,
    /// The function has several symbols at one address, and each tool picked another.
    Alias,
    /// Neither has a line, and LLVM guesses a file from the order of the symbol table.
    GuessedFile,
    /// LLVM names an untyped label inside the function.
    Label,
    /// Inlined functions have no linkage name, and LLVM gives only the last part of their names.
    Path,
    /// Several functions share the code, and LLVM picks one.
    Folded,
    Unexplained,
}

struct Function {
    start: u64,
    size: u64,
    symbols: usize,
    names: Vec<String>,
    labels: Vec<String>,
}

/// The functions in a symbol table, in order of address.
fn functions(scratch: &Scratch, file: &str) -> Vec<Function> {
    let (mut functions, mut labels) = (BTreeMap::new(), Vec::new());
    for line in scratch.sh(&format!("readelf -sW '{file}'")).lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        if let [_, address, size, "FUNC" | "IFUNC", _, _, section, name, ..] = words[..]
            && section != "UND"
        {
            let start = hex(address);
            let function = functions.entry(start).or_insert(Function {
                start,
                size: 0,
                symbols: 0,
                names: Vec::new(),
                labels: Vec::new(),
            });
            function.size = function.size.max(size.parse().unwrap_or_else(|_| hex(size)));
            function.symbols += 1;
            function.names.extend([name, name.split('@').next().unwrap()].map(String::from));
        } else if let [_, address, _, "NOTYPE", _, _, _, name] = words[..] {
            labels.push((hex(address), name.to_owned()));
        }
    }
    for (address, name) in labels {
        if let Some((_, function)) = functions.range_mut(..=address).next_back() {
            function.labels.push(name);
        }
    }
    functions.into_values().collect()
}

/// Spread evenly over the bytes of all functions.
fn addresses(functions: &[Function]) -> Vec<(u64, &Function)> {
    let total: u64 = functions.iter().map(|function| function.size).sum();
    let (mut rest, mut passed) = (functions, 0);
    let address = |number| {
        let position = number as u64 * total / ADDRESSES as u64;
        while position >= passed + rest[0].size {
            (passed, rest) = (passed + rest[0].size, &rest[1..]);
        }
        (rest[0].start + position - passed, &rest[0])
    };
    (0..ADDRESSES).map(address).collect()
}

/// The output of `-afi`.
fn answers(output: &str) -> Vec<Vec<Frame<'_>>> {
    let mut answers: Vec<Vec<_>> = Vec::new();
    let mut lines = output.lines();
    while let Some(line) = lines.next() {
        if line.starts_with("0x") {
            answers.push(Vec::new());
        } else {
            let place = lines.next().unwrap().split(" (discriminator").next().unwrap();
            // GNU's `?` is LLVM's line 0.
            let place = place.strip_suffix(":?").or(place.strip_suffix(":0")).unwrap_or(place);
            answers.last_mut().unwrap().push((line, place));
        }
    }
    answers
}

fn difference(ours: &[Frame<'_>], theirs: &[Frame<'_>], function: &Function) -> Difference {
    let is_alias = |name| function.names.iter().any(|alias| alias == name);
    let extends = |(ours, theirs): (&Frame<'_>, &Frame<'_>)| {
        let path = ours.0.strip_suffix(theirs.0);
        ours.1 == theirs.1 && path.is_some_and(|it| it.is_empty() || it.ends_with("::"))
    };
    let agree = |ours: &[Frame<'_>], theirs: &[Frame<'_>]| {
        ours.len() == theirs.len() && ours.iter().zip(theirs).all(extends)
    };
    match (ours.split_last(), theirs.split_last()) {
        _ if ours == theirs => Difference::None,
        _ if agree(ours, theirs) => Difference::Path,
        (Some((&(name, "??"), [])), Some((&(their_name, _), _)))
            if !is_alias(name) && is_alias(their_name) && function.symbols > 1 =>
        {
            Difference::Folded
        }
        (Some((&(name, place), inlined)), Some((&(their_name, their_place), their_inlined)))
            if agree(inlined, their_inlined) && is_alias(name) =>
        {
            let is_guess = place == "??" && !their_place.contains(':');
            match (place == their_place, is_alias(their_name)) {
                (true, true) => Difference::Alias,
                (false, true) if is_guess => Difference::GuessedFile,
                (true, false) if function.labels.iter().any(|it| it == their_name) => {
                    Difference::Label
                }
                _ => Difference::Unexplained,
            }
        }
        _ => Difference::Unexplained,
    }
}

/// `find` prints the path of the binary.
fn compare(find: &str, most_percent_folded: usize) {
    let scratch = scratch!("llvm-addr2line-19", "python3");
    let binary = scratch.sh(find);
    let binary = binary.trim();
    // LLVM reads no symbol table from a separate debug file, unless it is given that file.
    let by_id = scratch.build_id(binary);
    let by_id = format!("/usr/lib/debug/.build-id/{}/{}.debug", &by_id[..2], &by_id[2..]);
    let full = if fs::exists(&by_id).unwrap() { &by_id } else { binary };
    if !scratch.sh(&format!("readelf -SW '{full}'")).contains(".debug_info") {
        return skip(&format!("{binary} has no debug information"));
    }
    let functions = functions(&scratch, full);
    let addresses = addresses(&functions);
    let input = addresses.iter().fold(String::new(), |mut text, (address, _)| {
        writeln!(text, "{address:#x}").unwrap();
        text
    });
    fs::write(scratch.path("addresses"), input).unwrap();
    let ours = scratch.succeed(&format!("profctl symbolize -afi -e '{binary}' < addresses"));
    let theirs = scratch.sh(&format!("llvm-addr2line-19 -afi -e '{full}' < addresses"));
    assert_eq!(ours.stderr, "");
    let (ours, theirs) = (answers(&ours.stdout), answers(&theirs));
    assert_eq!((ours.len(), theirs.len()), (ADDRESSES, ADDRESSES));
    let inlined = theirs.iter().filter(|frames| frames.len() > 1).count();
    assert!(inlined > ADDRESSES / 50, "only {inlined} addresses are in inlined code");

    let mut counts = BTreeMap::<_, usize>::new();
    for ((ours, theirs), (address, function)) in ours.iter().zip(&theirs).zip(addresses) {
        let difference = difference(ours, theirs, function);
        let count = counts.entry(difference).or_default();
        *count += 1;
        if difference == Difference::Unexplained && count.is_power_of_two() {
            println!("{difference:?} at {address:#x}\n  ours: {ours:?}\n  LLVM: {theirs:?}");
        }
    }
    println!("{binary}: {inlined} in inlined code, differences {counts:?}");
    assert!(counts.get(&Difference::Unexplained).unwrap_or(&0) * 1000 <= ADDRESSES);
    // None of these was linked with folding, so there is only what the compiler merged.
    let folded = counts.get(&Difference::Folded).copied().unwrap_or(0);
    assert!(folded * 100 <= most_percent_folded * ADDRESSES);
}

#[test]
fn glibc() {
    // It has thousands of aliases.
    compare("gcc -print-file-name=libc.so.6", 0);
}

#[test]
fn libpython() {
    compare(
        "python3 -c 'import sysconfig; print(*sysconfig.get_config_vars(\"LIBDIR\", \"INSTSONAME\"), sep=\"/\")'",
        // Its generated parser repeats itself.
        3,
    );
}

#[test]
fn cpp() {
    compare("gcc -print-file-name=libtsan.so", 1);
}

#[test]
fn rust() {
    compare("command -v profctl", 1);
}
