//! What GCC and clang make of `fixtures/cpp`, held against `llvm-cxxfilt`.

use std::{process::Command, sync::LazyLock};

use regex::Regex;

use crate::{demangle, testing::skip};

/// Each of these is in the output of both compilers, except that GCC 12 lacks the last three.
const EXPECTED: [&str; 11] = [
    "void shop::with_concept<int>(int)",
    "void shop::with_clause<int>(int)",
    "void shop::with_arguments<int, char, double>(int, char, double)",
    "void shop::with_fold<int, long>(int, long)",
    "void shop::abbreviated<int, int, char [6]>(int, int const&, char const (&) [6])",
    "void shop::with_value<shop::Either{.whole = 1}>()",
    "shop::Box<int>::Box<int>(int)",
    "shop::Cart@shop.cart::add(shop::Cart@shop.cart::Item, shop::Cart@shop.cart::Item*)",
    "shop::Point::second(this shop::Point)",
    "int shop::Point::first<shop::Point>(this shop::Point&&)",
    "shop::Box<int>::friend shake(shop::Box<int>)",
];

#[test]
fn gcc_agrees_with_llvm_cxxfilt() {
    check("g++", "-fmodules-ts -x c++", &EXPECTED[..8]);
}

#[test]
fn clang_agrees_with_llvm_cxxfilt() {
    check("clang++-19", "", &EXPECTED);
}

fn check(compiler: &str, module_flags: &str, expected: &[&str]) {
    for tool in [compiler, "llvm-cxxfilt-19", "llvm-nm-19"] {
        if Command::new(tool).arg("--version").output().is_err() {
            return skip(&format!("{tool} is not installed"));
        }
    }
    let script = format!(
        "{compiler} -std=c++23 -w -c \"$0/modern.cc\" {module_flags} \"$0/module.cppm\"
        llvm-nm-19 --defined-only *.o | awk '$2 ~ /[tTW]/ && $3 ~ /^_Z/ {{ print $3 }}' >symbols
        llvm-cxxfilt-19 <symbols | paste symbols -"
    );
    let (directory, mut shell) = (tempfile::tempdir().unwrap(), Command::new("sh"));
    shell.args(["-ec", &script, concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/cpp")]);
    let output = shell.current_dir(&directory).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines = String::from_utf8(output.stdout).unwrap();

    let (mut texts, mut agreeing) = (Vec::new(), 0);
    for (symbol, theirs) in lines.lines().filter_map(|line| line.split_once('\t')) {
        let ours = demangle(symbol);
        assert_ne!(ours, symbol);
        if agree(&ours, theirs) {
            agreeing += 1;
        } else {
            let is_excused = theirs == symbol || KNOWN_DIFFERENCES.is_match(symbol);
            assert!(is_excused, "{symbol}\n{ours}\n{theirs}");
        }
        texts.push(ours);
    }
    assert!(texts.len() > 400 && agreeing > texts.len() * 8 / 10, "{agreeing} of {}", texts.len());
    for text in expected {
        assert!(texts.iter().any(|it| it == text), "{text}");
    }
}

/// LLVM 19 confuses the parameters of a generic lambda with those of templates around it, and does
/// not expand a declared pack. It names an inherited constructor after the derived class, puts a
/// function inside its result's declarator, and writes folds in another way.
static KNOWN_DIFFERENCES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"Ul(Dp|[ROK])*(T|S\w?_)|TpT[kn]|CI[125]|with_array|RA\d+_Kc|with_sum").unwrap()
});

/// Whether two texts differ only in spelling. Where LLVM has a placeholder or a constraint, any
/// text will do.
fn agree(ours: &str, theirs: &str) -> bool {
    static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(, )?(\$\w+|\b(auto|T\d*)\b)( const|&|\.\.\.)*| requires .*").unwrap()
    });
    let [ours, theirs] = [ours, theirs].map(respell);
    let squeeze = |text: &str| text.replace([' ', '(', ')'], "");
    let (ours, pieces) =
        (squeeze(&ours), PLACEHOLDER.split(&theirs).map(squeeze).collect::<Vec<_>>());
    let [first, middle @ .., last] = &pieces[..] else { return pieces == [ours] };
    let rest = ours.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    rest.and_then(|rest| middle.iter().try_fold(rest, |rest, it| Some(rest.split_once(it)?.1)))
        .is_some()
}

fn respell(text: &str) -> String {
    static RULES: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
        [
            (r"\((?:unsigned int|(?:unsigned )?long(?: long)?)\)(-?\d+)", "$1"),
            (r"\b(\d+)u?l{0,2}\b", "$1"),
            (r"\{parm#\d+\}|\bfp\d*\b", "fp"),
            (r"\{lambda|'lambda\d*'", "lambda"),
            (r"#\d+\}", ""),
            (r" \[clone ([^\]]*)\]", "$1"),
        ]
        .map(|(pattern, replacement)| (Regex::new(pattern).unwrap(), replacement))
    });
    RULES.iter().fold(text.to_owned(), |text, (rule, with)| rule.replace_all(&text, *with).into())
}
