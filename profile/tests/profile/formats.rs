use std::{
    io::Read,
    time::{Duration, SystemTime},
};

use flate2::read::GzDecoder;
use profd_profile::{PprofWriter, Profile, ProfileBuilder, SourceLine, printable};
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
            prop_assert!(!steers_a_terminal(&read.to_folded().unwrap()));
            prop_assert!(!steers_a_terminal(&read.to_flamegraph("")));
            prop_assert!(serde_json::from_slice::<Value>(&read.to_firefox("")).is_ok());
        }
    }

    #[test]
    fn folded_text_keeps_the_time_and_reads_back(profile in any_profile()) {
        let text = profile.to_folded().unwrap();
        prop_assert!(!steers_a_terminal(&text));
        let read = Profile::from_folded(&text).unwrap();
        prop_assert_eq!(read.total_count() * PERIOD, profile.total_value());
        prop_assert_eq!(read.to_folded().unwrap(), text);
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
        prop_assert_eq!(tree.root().weight().value, profile.total_value());
        let placed: Vec<_> = tree.root().layout(|weight| weight.value as f64, 0.0).collect();
        for &(parent, depth, left) in &placed {
            let mut next = left;
            for child in parent.children() {
                prop_assert!(placed.contains(&(child, depth + 1, next)));
                next += child.weight().value as f64;
            }
            prop_assert!(next <= left + parent.weight().value as f64);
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
        builder.finish(SystemTime::now(), Duration::ZERO, PERIOD).to_folded().unwrap(),
        "a\\nb;[truncated];outer;inlined:;libc.so.6+0x1a2b;vfs_read_[k] 21\n"
    );
}

#[test]
fn folded_text_is_read_as_people_save_it() {
    for text in [
        "\u{feff}a;b 1\r\n\r\na;c d 2\r\n",
        "# made by hand\n a;b\t1 \na;c d  1\na;c d 1",
        "a;b 1\ra;c d 2\r",
        "# interval: 100\n#mode: 2\n# a;b 7\na;b 1.0\na;c d 2e0\n## duration: 24000",
    ] {
        assert_eq!(
            Profile::from_folded(text).unwrap().to_folded().unwrap(),
            "a;b 1\na;c d 2\n",
            "{text:?}"
        );
    }
    for bad in ["a;b", "a;b -1", "a;b 1,5", "a;b inf", "#a;b 1", "a;b 99999999999999999999"] {
        let error = Profile::from_folded(&format!("a 1\r\n\r\n{bad}\r\n")).unwrap_err();
        assert!(error.to_string().starts_with("line 3:"), "{error}");
    }
}

#[test]
fn counts_with_fractions_keep_their_worth_in_sums_and_in_files() {
    let mut profile = Profile::from_folded("a;b 0.004\na;c 2.5").unwrap();
    profile.merge(&Profile::from_folded("a;c 1").unwrap()).unwrap();
    let saved = Profile::from_pprof(&profile.to_pprof()).unwrap();
    assert_eq!(saved.to_folded().unwrap(), "a;b 0.004\na;c 3.5\n");
    assert!(saved.to_flamegraph("").contains("<title>c (3.5 samples, 99.89%)"));
}

#[test]
fn two_counts_are_refused_and_a_name_that_ends_in_a_number_is_not() {
    let error = Profile::from_folded("# diff\na;b 18 20\na;c 0 3\n").unwrap_err();
    assert!(error.to_string().contains("two counts"), "{error}");
    assert_eq!(Profile::from_folded("a;GC Thread 1 20\na;c 3\n").unwrap().total_count(), 23);
    let marked = "# one count a line\na;GC Thread 1 20\n";
    assert_eq!(Profile::from_folded(marked).unwrap().to_folded().unwrap(), marked);
}

#[test]
fn a_flame_graph_keeps_the_widest_frames_that_a_browser_can_open() {
    let line = |number: u32| {
        format!("s{number};{} {}\n", ["f"; 100].join(";"), 1 + 9 * u32::from(number == 7))
    };
    let svg =
        Profile::from_folded(&(0..1000).map(line).collect::<String>()).unwrap().to_flamegraph("t");
    assert_eq!(svg.matches("<g>").count(), 50_000);
    assert_eq!(svg.matches("<title>f (10 samples").count(), 100);
    assert_eq!(svg.matches("<title>s").count(), 1000);
    assert!(svg.contains("t (51001 narrow frames are left out)"));
}

#[test]
fn a_pprof_file_that_is_written_in_parts_is_their_sum() {
    let parts = [
        profile(&[("main;a", 1), ("main;b", 2)]),
        profile(&[]),
        profile(&[("main;b", 4), ("c", 8)]),
    ];
    let (mut writer, mut sum) = (PprofWriter::default(), parts[2].clone());
    for part in &parts[..2] {
        writer.add(part);
        sum.merge(part).unwrap();
    }
    let read = Profile::from_pprof(&writer.finish(&parts[2])).unwrap();
    assert_eq!(read.to_folded().unwrap(), sum.to_folded().unwrap());
    assert_eq!((read.duration(), read.period()), (parts[2].duration(), parts[2].period()));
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
