use profd_proto::v1::{
    Collector, NamedCount, RuntimeStatus, SampleCounts, StatusResponse, Storage,
};

use crate::{
    fake::{Fake, Script},
    run::Place,
    workload::{HOSTILE, assert_harmless},
};

fn troubled() -> Script {
    let status = StatusResponse {
        sampling: true,
        host: HOSTILE.to_owned(),
        samples: Some(SampleCounts { total: 200, truncated: 10, lost: 50, ..<_>::default() }),
        truncating_binaries: vec![NamedCount { name: HOSTILE.to_owned(), count: 10 }],
        problems: vec![HOSTILE.to_owned()],
        runtimes: vec![RuntimeStatus {
            name: "Node.js".to_owned(),
            path: HOSTILE.to_owned(),
            samples: 3,
            incomplete_samples: 4,
            unnamed_samples: 2,
            problem: "it has no map; add a flag".to_owned(),
            pids: vec![7, 9],
        }],
        storage: Some(Storage {
            write_error: "disk full".to_owned(),
            damaged_chunks: 2,
            ..<_>::default()
        }),
        ..StatusResponse::default()
    };
    Script { status, ..Script::default() }
}

#[test]
fn status_shows_losses_and_trouble_with_the_disk() {
    let place = Place::new();
    let _daemon = Fake::with(&place, troubled());
    let ran = place.profctl("status");
    ran.exits(0).prints("200 counted, 50 lost").prints("5.00% truncated (10)");
    ran.prints("history cannot be written: disk full").prints("2 damaged chunks");
    ran.prints("(pid 7, 9): 3 samples complete, 4 not").prints("it has no map; add a flag");
    ran.prints("2 of the latter are whole, but have [jit] frames without names");
    assert_harmless(&ran.stdout);
    let document = place.profctl("status --json").json();
    assert_eq!(document["runtimes"][0]["incomplete_samples"], 4);
    assert_eq!(
        (&document["samples"]["lost"], &document["storage"]["write_error"]),
        (&50.into(), &"disk full".into())
    );
}

#[test]
fn status_fails_until_the_daemon_samples() {
    let place = Place::new();
    let _daemon = Fake::start(&place);
    place.profctl("status").exits(1).says("is not sampling").prints("Sampling no;");
    place.profctl("doctor").exits(1).prints("fail daemon it answers, but is not sampling");
}

#[test]
fn a_collector_is_not_spoken_of_as_a_sampler() {
    let place = Place::new();
    let serve = |sampling, source_id: &str| {
        let collector = Some(Collector { targets: 3, following: 2, ..<_>::default() });
        let status =
            StatusResponse { sampling, collector, source_id: source_id.into(), ..<_>::default() };
        Fake::with(&place, Script { status, ..<_>::default() })
    };
    let without_its_database = serve(false, "");
    place.profctl("status").exits(1).says("is not collecting").prints("History unknown");
    place.profctl("doctor").exits(1).prints("it answers, but is not collecting");
    drop(without_its_database);

    let _collector = serve(true, "1f");
    place.profctl("status").exits(0).prints("History none yet");
    place.profctl("doctor").prints("follows 2 of 3 targets");
}

#[test]
fn doctor_gives_the_fixes() {
    let place = Place::new();
    place.write("cache", "a file");
    let ran = place.profctl("doctor");
    ran.exits(1)
        .prints("fail daemon no daemon is running")
        .prints("fix: start one with `sudo profd`");
    ran.prints("cannot be written\nfix: name another directory with --cache-dir");
    let _daemon = Fake::with(&place, troubled());
    let ran = place.profctl("doctor");
    ran.exits(0).prints("20.0% were lost").prints("5.0% are truncated").prints("disk full");
    ran.prints("(pid 7, 9): it has no map\nfix: add a flag");
    assert_harmless(&ran.stdout);
    assert_eq!(place.profctl("doctor --json").json()["can_profile"], true);
}
