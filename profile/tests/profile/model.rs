//! Frame kinds, the identity of functions, occurrences and gauges.

use std::time::{Duration, UNIX_EPOCH};

use profd_profile::{FrameKind, Packed, Profile, ProfileBuilder, SourceLine, StackId, Weight};
use prost::encoding::{bytes, uint64};

fn one_frame(kind: FrameKind, path: &str, address: u64, line: SourceLine<'_>) -> Profile {
    let mut builder = ProfileBuilder::new();
    let (mapping, labels) = (builder.mapping(path, ""), builder.labels(&[]));
    let stack = [builder.location_of_kind(kind, Some(mapping), address, &[line])];
    builder.sample(labels, &stack, 1, 1);
    builder.finish(UNIX_EPOCH, Duration::ZERO, 1)
}

fn python(file: &str, line: u32) -> SourceLine<'_> {
    SourceLine { name: "Cart.total", linkage_name: "Cart.total", file, line, start_line: 1 }
}

#[test]
fn a_runtimes_frame_has_its_parts_in_fields_and_no_binary() {
    let now = one_frame(FrameKind::Python, "", 7, python("/app/cart.py", 12));
    let named_as_at_first =
        SourceLine { name: "Cart.total (cart.py:12)", ..python("/app/cart.py", 12) };
    let at_first = one_frame(FrameKind::Native, "[python]", 12, named_as_at_first);
    for profile in [Profile::from_pprof(&now.to_pprof()).unwrap(), now, at_first] {
        let frame = profile.sample(0).frames().next().unwrap();
        assert_eq!((frame.kind, frame.mapping, frame.address), (FrameKind::Python, None, 0));
        assert_eq!((frame.function, frame.file, frame.line), ("Cart.total", "/app/cart.py", 12));
        assert_eq!(profile.to_folded().unwrap(), "Cart.total (cart.py:12) 1\n");
    }
}

#[test]
fn generated_code_is_the_same_stack_in_every_process() {
    let [mut one, other] =
        [3, 9].map(|it| one_frame(FrameKind::Jvm, "", it, SourceLine::named("Hot.run")));
    one.merge(&other).unwrap();
    assert_eq!((one.samples().len(), one.total_count()), (1, 2));
}

#[test]
fn a_function_is_the_same_across_lines_addresses_and_release_directories() {
    let identity = |kind, address, line| {
        let profile = one_frame(kind, "/bin/app", address, line);
        profile.sample(0).frames().next().unwrap().function_name().into_owned()
    };
    for (file, line) in [("/releases/1/cart.py", 12), ("/releases/2/cart.py", 14)] {
        assert_eq!(identity(FrameKind::Python, 0, python(file, line)), "Cart.total (cart.py)");
    }
    for (address, name) in [(1, "parse::h0123456789abcdef"), (2, "parse.isra.0"), (3, "parse")] {
        assert_eq!(identity(FrameKind::Native, address, SourceLine::named(name)), "parse");
    }
}

#[test]
fn occurrences_follow_their_samples_and_make_no_series() {
    let mut builder = ProfileBuilder::new();
    let main = builder.location(None, 0, &[SourceLine::named("main")]);
    let stack = builder.call(StackId::EMPTY, main);
    for (number, pid) in (0..).zip(["1", "2", "1"]) {
        let series = builder.labels(&[("pid", pid)]);
        let sample = builder.add(series, stack, Weight { count: 1, value: 5 }).unwrap();
        let time = UNIX_EPOCH + Duration::from_millis(number);
        builder.occurrence(sample, time, 5, &[("trace_id", &format!("t{number}"))]);
    }
    let whole = builder.finish(UNIX_EPOCH, Duration::from_secs(1), 5);
    assert_eq!(whole.samples().len(), 2);

    let sent = Profile::from(&Packed::parse(&whole.pack()).unwrap());
    let mut part = Profile::default();
    part.merge(&sent.selected(&["pid=1".parse().unwrap()].into_iter().collect())).unwrap();
    let part = part.grouped_by(&["pid".to_owned()]);
    let describe = |it: profd_profile::Occurrence<'_>| {
        let (time, context) =
            (it.time.duration_since(UNIX_EPOCH).unwrap(), it.context().collect::<Vec<_>>());
        format!("{time:?} {} {context:?} in {:?}", it.value, it.sample)
    };
    assert_eq!(
        part.occurrences().map(describe).collect::<Vec<_>>(),
        [(r"0ns", "t0"), ("2ms", "t2")].map(|(time, id)| {
            format!(r#"{time} 5 [("trace_id", "{id}")] in 2 of ["1", "main"] [("pid", "1")]"#)
        })
    );
}

#[test]
fn over_time_a_sum_grows_and_a_gauge_is_replaced() {
    let of = |sample_type: &str, value| {
        let (mut file, mut value_type, mut sample) = (Vec::new(), Vec::new(), Vec::new());
        for (tag, text) in [(1, 1), (2, 2)] {
            uint64::encode(tag, &text, &mut value_type);
        }
        uint64::encode(2, &value, &mut sample);
        let strings = ["", sample_type, "bytes"].map(|text| (6, Vec::from(text)));
        for (tag, field) in [(1, value_type), (2, sample)].into_iter().chain(strings) {
            bytes::encode(tag, &field, &mut file);
        }
        Profile::from_pprof(&file).unwrap()
    };
    for (sample_type, expected) in [("alloc_space", 130), ("inuse_space", 30)] {
        let mut profile = of(sample_type, 100);
        profile.append(&of(sample_type, 30)).unwrap();
        assert_eq!(profile.total_value(), expected);
    }
}
