//! pprof files that are written field by field: as other tools do, and to stand for huge profiles.

use profd_profile::Profile;
use prost::encoding::{bytes, uint64};

fn field(tag: u32, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    bytes::encode(tag, &body.to_vec(), &mut out);
    out
}

fn number(tag: u32, value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    uint64::encode(tag, &value, &mut out);
    out
}

/// Its text 3 has 1 MiB. Function 1 has a short name, and function 2 that text.
fn file(rest: &[Vec<u8>]) -> Vec<u8> {
    let texts = [&b""[..], b"samples", b"count", &vec![b'x'; 1 << 20]].map(|text| field(6, text));
    let functions =
        [(1, 1), (2, 3)].map(|(id, name)| field(5, &[number(1, id), number(2, name)].concat()));
    let sample_type = field(1, &[number(1, 1), number(2, 2)].concat());
    [sample_type, texts.concat(), functions.concat(), rest.concat()].concat()
}

fn location(id: u64, function: u64, lines: usize) -> Vec<u8> {
    field(4, &[number(1, id), field(4, &number(1, function)).repeat(lines)].concat())
}

fn sample(locations: &[u8], labels: usize) -> Vec<u8> {
    let label = field(3, &[number(1, 1), number(2, 3)].concat());
    field(2, &[field(1, locations), number(2, 1), label.repeat(labels)].concat())
}

#[test]
fn each_way_to_expand_is_refused_with_its_limit() {
    let roots = || (2..100).map(|id| location(id, 1, 1));
    let distinct = (2..100).map(|root| sample(&[[1; 60].as_slice(), &[root]].concat(), 0));
    for (rest, limit) in [
        (vec![sample(&[], 8000)], "labels, comments"),
        (vec![field(13, &[3; 8000])], "labels, comments"),
        (vec![field(13, &vec![0; 1 << 20])], "references to comments"),
        (vec![field(6, b"").repeat(16_000_001)], "16 million"),
        (vec![sample(&vec![1; 5 << 20], 0)], "one sample"),
        (vec![location(1, 1, 20_000), sample(&vec![1; 20_000], 0)], "one stack"),
        (vec![location(1, 1, 10_000), sample(&[1; 100], 0).repeat(300)], "250 million"),
        (vec![location(1, 2, 1), sample(&[1; 30], 0).repeat(2000)], "all stacks"),
        (roots().chain([location(1, 1, 10_000)]).chain(distinct).collect(), "distinct callers"),
    ] {
        let error = Profile::from_pprof(&file(&rest)).map(drop).unwrap_err().to_string();
        assert!(error.contains("expands to more than") && error.contains(limit), "{error}");
    }
}

#[test]
fn many_frames_that_share_their_callers_are_read() {
    let rest = [location(1, 1, 10_000), sample(&[1; 100], 1).repeat(200)];
    assert_eq!(Profile::from_pprof(&file(&rest)).unwrap().total_count(), 200);
}

#[test]
fn drop_frames_is_honoured() {
    let texts = ["", "samples", "count", "keep", "tc_malloc", "inner", "tc_.*"];
    let function = |id| field(5, &[number(1, id), number(2, id + 2), number(3, id + 2)].concat());
    let bytes = [
        field(1, &[number(1, 1), number(2, 2)].concat()),
        texts.map(|text| field(6, text.as_bytes())).concat(),
        [1, 2, 3].map(|id| [function(id), location(id, id, 1)].concat()).concat(),
        sample(&[3, 2, 1], 0),
        number(7, 6),
    ];
    let profile = Profile::from_pprof(&bytes.concat()).unwrap();
    let names: Vec<_> = profile.samples().flat_map(|it| it.frames()).map(|it| it.name).collect();
    assert_eq!(names, ["keep"]);
}
