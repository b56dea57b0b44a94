use std::{
    io::Read,
    time::{Duration, SystemTime},
};

use flate2::read::GzDecoder;
use profd_profile::{Profile, ProfileBuilder, SourceLine, printable};
use proptest::{collection::vec, prelude::*};
use serde_json::Value;

use crate::generate::{PERIOD, any_profile, contents, profile, seeded};

fn steers_a_terminal(text: &str) -> bool {
    text.chars().any(|c| c != '\n' && c.is_control() || c == '\u{202e}')
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn pprof_keeps_everything(profile in any_profile()) {
        let read = Profile::from_pprof(&profile.to_pprof()).unwrap();
        prop_assert_eq!(contents(&read), contents(&profile));
        let header = |it: &Profile| (it.start(), it.duration(), it.period());
        prop_assert_eq!(header(&read), header(&profile));
    }

    #[test]
    fn damaged_pprof_is_refused_or_can_be_used(
        profile in any_profile(),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = Vec::new();
        GzDecoder::new(&*profile.to_pprof()).read_to_end(&mut bytes).unwrap();
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        if let Ok(read) = Profile::from_pprof(&bytes) {
            prop_assert!(!steers_a_terminal(&read.to_folded()));
            prop_assert!(!steers_a_terminal(&read.to_flamegraph("")));
            prop_assert!(serde_json::from_slice::<Value>(&read.to_firefox("")).is_ok());
        }
    }

    #[test]
    fn folded_text_keeps_the_time_and_reads_back(profile in any_profile()) {
        let text = profile.to_folded();
        prop_assert!(!steers_a_terminal(&text));
        let read = Profile::from_folded(&text).unwrap();
        prop_assert_eq!(read.total_count() * PERIOD, profile.total_value());
        prop_assert_eq!(read.to_folded(), text);
    }

    #[test]
    fn names_stay_text_in_a_flame_graph(profile in any_profile()) {
        let svg = profile.to_flamegraph("</text><script>");
        prop_assert!(!steers_a_terminal(&svg));
        prop_assert_eq!(svg.matches("<script").count(), 1);
        prop_assert_eq!(svg.matches("]]>").count(), 1);
        prop_assert_eq!(svg.matches("</title>").count(), svg.matches("<g>").count());
    }

    #[test]
    fn firefox_weights_keep_the_time(profile in any_profile()) {
        let document: Value = serde_json::from_slice(&profile.to_firefox("")).unwrap();
        let threads = document["threads"].as_array().unwrap();
        let weights = threads.iter().flat_map(|it| it["samples"]["weight"].as_array().unwrap());
        let sum: u64 = weights.map(|weight| weight.as_u64().unwrap()).sum();
        prop_assert_eq!(sum * PERIOD, profile.total_value());
    }

    #[test]
    fn children_lie_side_by_side_within_their_parent(profile in any_profile()) {
        let tree = profile.call_tree();
        prop_assert_eq!(tree.root().weight(), profile.total_value());
        let placed: Vec<_> = tree.root().layout(|value| value as f64, 0.0).collect();
        for &(parent, depth, left) in &placed {
            let mut next = left;
            for child in parent.children() {
                prop_assert!(placed.contains(&(child, depth + 1, next)));
                next += child.weight() as f64;
            }
            prop_assert!(next <= left + parent.weight() as f64);
        }
    }

    #[test]
    fn printable_text_is_harmless_and_stays_so(text in vec(any::<char>(), 0..20)) {
        let text = String::from_iter(text);
        let once = printable(&text);
        prop_assert!(!steers_a_terminal(&once) && !once.contains('\n'));
        prop_assert_eq!(printable(&once), &*once);
    }
}

#[test]
fn folded_lines_are_as_documented() {
    let mut builder = ProfileBuilder::new();
    let (libc, kernel) =
        (builder.mapping("/lib/libc.so.6", ""), builder.kernel_mapping("[kernel]", ""));
    let stack = [
        builder.location(Some(kernel), 1, &[SourceLine::named("vfs_read")]),
        builder.location(Some(libc), 0x1a2b, &[]),
        builder.location(Some(libc), 2, &["inlined;", "outer"].map(SourceLine::named)),
        builder.truncated(),
    ];
    let labels = builder.labels(&[("comm", "a\nb")]);
    builder.sample(labels, &stack, 1, 20 * PERIOD);
    builder.sample(labels, &stack, 1, PERIOD);
    assert_eq!(
        builder.finish(SystemTime::now(), Duration::ZERO, PERIOD).to_folded(),
        "a\\nb;[truncated];outer;inlined:;libc.so.6+0x1a2b;vfs_read_[k] 21\n"
    );
}

#[test]
fn folded_text_is_read_as_people_save_it() {
    for text in [
        "\u{feff}a;b 1\r\n\r\na;c d 2\r\n",
        "# made by hand\n a;b\t1 \na;c d  1\na;c d 1",
        "a;b 1\ra;c d 2\r",
    ] {
        assert_eq!(Profile::from_folded(text).unwrap().to_folded(), "a;b 1\na;c d 2\n", "{text:?}");
    }
    for bad in ["a;b", "a;b -1", "a;b 1.5", "a;b 99999999999999999999"] {
        let error = Profile::from_folded(&format!("a 1\r\n\r\n{bad}\r\n")).unwrap_err();
        assert!(error.to_string().starts_with("line 3:"), "{error}");
    }
}

#[test]
fn a_function_is_one_frame_whatever_sorts_between_its_stacks() {
    let svg = profile(&[("f", 1), ("f::g", 1), ("f;h", 2)]).to_flamegraph("");
    assert_eq!(svg.matches("<title>f (").count(), 1);
    assert!(svg.contains("<title>f (3 samples, 75.00%)"));
}

#[test]
fn a_very_deep_stack_needs_no_deep_recursion() {
    let profile = Profile::from_folded(&format!("{} 1", vec!["f"; 30_000].join(";"))).unwrap();
    assert_eq!(profile.to_flamegraph("").matches("<g>").count(), 30_001);
}

#[test]
fn a_cut_pprof_file_is_refused() {
    let bytes = profile(&[("main;work", 3)]).to_pprof();
    for length in 0..bytes.len() {
        assert!(Profile::from_pprof(&bytes[..length]).is_err(), "{length}");
    }
}
