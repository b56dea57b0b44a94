//! Names come from other people's binaries.

use proptest::{prelude::*, sample::Index};

use crate::{demangle, fuzz, testing::config};

/// Between them they have most of the grammar.
const SYMBOLS: [&str; 10] = [
    "_ZN4shop10with_arrayIiLi2EEERAT0__T_S3_MNS_5PointEKFivREPFvS1_E.part.0",
    "_ZN4shop11abbreviatedITkNS_5SmallEiJiA6_cEEEvT_DpRKT0_",
    "_ZN4shop1fISt5arrayIiLm1EEQrQT__TNS3_10value_typeEXcldtfL0p_4sizeENRSt1cIiEQ1SIS4_EEEEvS3_",
    "_ZN4shop9with_castIiEEDTqusclfp_cvT_fp_tlS1_di1xLi1EEES1_",
    "_ZN4shop8with_sumIJilEEEDTfRplfp_nw_T_piLi1EEEDpT_",
    "_ZZ1fvENKUlTyTniTtTyETpTyT_T3_E_clIiEEDav",
    "_ZThn8_NH1AW3fooWP3bar1fB3tagENS1_1BEDv4_fDF16_",
    "_ZN1n1kIiEE1IIXsrNS_1VIT_EE1xEES3_P1XS7_",
    "_ZN1BCI21AIiEIJicEEEDpOT_",
    "_ZZ1fIiEvT_Ed0_NK1AcvPT_IcEEv",
];

proptest! {
    #![proptest_config(config(20_000))]

    #[test]
    fn spliced_names_never_panic(
        first in any::<Index>(),
        splices in prop::collection::vec((any::<[Index; 3]>(), 0..12_usize, 0..4_usize, "[_0-9A-Za-zé]?"), 1..4),
    ) {
        let mut symbol = first.get(&SYMBOLS).as_bytes().to_vec();
        for ([at, other, from], added, removed, letter) in splices {
            let (at, other) = (at.index(symbol.len() + 1), other.get(&SYMBOLS).as_bytes());
            let piece = other.iter().skip(from.index(other.len())).take(added);
            symbol.splice(at..symbol.len().min(at + removed), piece.chain(letter.as_bytes()).copied());
        }
        fuzz::name(&symbol);
    }
}

#[test]
fn the_names_that_are_spliced_are_whole() {
    for symbol in SYMBOLS {
        assert_ne!(demangle(symbol), symbol);
    }
}

fn substitution(index: u32) -> String {
    format!("S{}_", char::from_digit(index, 36).unwrap().to_ascii_uppercase())
}

#[test]
fn the_text_is_bounded() {
    // Each type holds the one before it twice.
    let symbol = |count: u32| {
        let types = (0..count).map(|it| ["Fv", &substitution(it).repeat(2), "E"].concat());
        format!("_Z1fIJEEv1A{}", types.collect::<String>())
    };
    assert_eq!(demangle(&symbol(1)), "void f<>(A, void (A, A))");
    assert_eq!(demangle(&symbol(35)), symbol(35));
}

#[test]
fn work_that_leaves_no_text_is_bounded() {
    // Each type expands the empty pack `T_`, with the type before it four times in the pattern.
    let symbol = |count: u32| {
        let types =
            (0..count).map(|it| ["DpFS0_", &substitution(2 * it + 1).repeat(4), "E"].concat());
        format!("_Z1fIJEEvDpT_{}", types.collect::<String>())
    };
    assert_eq!(demangle(&symbol(3)), "void f<>()");
    assert_eq!(demangle(&symbol(18)), symbol(18));
}

#[test]
fn depth_is_bounded() {
    let nestings = [
        ("_Z1f", "P", "i", ""),
        ("_Z1f", "1AI", "i", "E"),
        ("_Z1f", "PFv", "i", "E"),
        ("_Z1fI", "J", "i", "E"),
        ("_Z1fDT", "ng", "fp_", ""),
        ("_Z1fDT", "dtfp_gs", "gs1x", ""),
        ("_Z1fDT", "L_Z1fDT", "fp_", "EE"),
        ("_Z1fI", "Tt", "Ty", "E"),
        ("_Z", "Z", "1f", "E1x"),
        ("_Z", "Thn8_", "1fv", ""),
        ("_ZN", "1a", "Ev", ""),
        ("_ZN1a", "B1t", "Ev", ""),
        ("_ZN1a", "CI1N1a", "Ev", "E"),
        ("_ZN", "UlN", "1a", "EE_"),
    ];
    let run = move || {
        for (start, open, middle, close) in nestings {
            for depth in [100, 250, 500, 20_000] {
                fuzz::name(
                    [start, &open.repeat(depth), middle, &close.repeat(depth)].concat().as_bytes(),
                );
            }
        }
        let deep = format!("_Z1f{}i{}", "1AI".repeat(200), "E".repeat(200));
        assert!(demangle(&deep).starts_with("f(A<A<"));
    };
    // Half of what Rust gives a thread.
    std::thread::Builder::new().stack_size(1 << 20).spawn(run).unwrap().join().unwrap();
}
