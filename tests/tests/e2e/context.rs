//! The applications' own labels, and the ids of their traces.

use std::collections::BTreeSet;

use profd_profile::{Profile, Sample};
use profd_tests::{World, count, has_frame, project_path, read_profile, stacks};

use crate::allocations;

/// Nearly all of each function's samples have its endpoint, and none has the other's.
#[track_caller]
fn assert_endpoints(profile: &Profile, prefix: &str) {
    let totals = ["heavy", "light"].map(|name| {
        let (function, endpoint) = (format!("{prefix}{name}"), format!("/{name}"));
        let labelled = |label: Option<&str>| {
            count(profile, |it| has_frame(it, &function) && it.label("endpoint") == label)
        };
        let (all, right) =
            (count(profile, |it| has_frame(it, &function)), labelled(Some(&endpoint)));
        assert!(
            right > 50 && right >= all * 8 / 10 && right + labelled(None) == all,
            "{right} of {all}:\n{}",
            stacks(profile, |_| true)
        );
        right as f64
    });
    let (share, error) =
        (totals[0] / (totals[0] + totals[1]), (0.1875 / (totals[0] + totals[1])).sqrt());
    assert!((share - 0.75).abs() < 0.02 + 4.0 * error, "{totals:?}");
    assert_eq!(count(profile, |it| it.label("secret").is_some()), 0);
}

/// Whether all of its samples, of which there are some, are of the heavy endpoint's work.
#[track_caller]
fn assert_only_heavy(profile: &Profile, prefix: &str) {
    let has = |name: &str| count(profile, |it: &Sample| has_frame(it, &format!("{prefix}{name}")));
    assert!(
        has("heavy") > 50 && has("light") + has("invalid") == 0,
        "{}",
        stacks(profile, |_| true)
    );
}

fn assert_go(version: Option<&str>) {
    let Some(world) = allocations::build_go(version, "context/go", "") else { return };
    let daemon = world.daemon(&["--app-label=endpoint"]);
    // Labels are read once the program is indexed, which at first waits for the daemon's own binaries.
    world.script("ln program first; profctl record --timeout 5m -- ./first");
    daemon.profile(&[]);
    world.script("profctl record --timeout 5m --app-label request -- ./program");
    let recorded = read_profile(world.path("profile.pb.gz"));
    assert_endpoints(&recorded, "main.");
    let requests: BTreeSet<_> = recorded.samples().filter_map(|it| it.label("request")).collect();
    assert!(requests.len() == 257 && requests.contains("[overflow]"), "{requests:?}");
    assert!(daemon.status()["problems"].to_string().contains("values of the label request"));
    let trace = format!("trace_id={:0>32}", "AB");
    world.script(&format!("profctl report profile.pb.gz --where {trace} -o one.pb.gz"));
    assert_only_heavy(&read_profile(world.path("one.pb.gz")), "main.");

    daemon.profile(&[]);
    daemon.stop().ok();
    let daemon = world.daemon(&[]);
    let stored = daemon.profile(&["--comm", "program"]);
    assert_endpoints(&stored, "main.");
    assert_eq!(
        count(&stored, |it| ["request", "trace_id", "span_id"]
            .iter()
            .any(|key| it.label(key).is_some())),
        0
    );
    let one = daemon.profile(&["--where", &trace]);
    assert_only_heavy(&one, "main.");
    let table =
        world.script("profctl query --since 1h --where trace_id!= --sort trace_id --json").json();
    assert_eq!(
        (&table["rows"][0]["labels"]["trace_id"], &table["rows"][0]["self_samples"]),
        (&format!("{:0>32}", "ab").into(), &one.total_count().into())
    );
    let spans =
        world.script(&format!("profctl labels span_id --since 1h --where {trace} --json")).json();
    assert!(spans["values"].as_array().unwrap().len() > 100, "{spans}");
}

#[test]
fn go_has_the_labels_that_are_named_and_its_ids() {
    assert_go(None);
}

macro_rules! versions {
    ($($name:ident: $version:literal),*) => {$(
        #[test]
        fn $name() {
            assert_go(Some($version));
            allocations::assert_go(Some($version));
        }
    )*};
}

versions!(version_1_21: "1.21", version_1_22: "1.22", version_1_23: "1.23", version_1_24: "1.24", version_1_25: "1.25");

#[test]
fn the_thread_context_is_read_under_each_model_of_thread_local_storage() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let variable = project_path("tests/workloads/context/variable.c").display().to_string();
    let daemon = world.daemon(&[]);
    let check = |command: &str| {
        println!("{command}");
        world.script(&format!("profctl record --timeout 5m --app-label endpoint -- {command}"));
        let profile = read_profile(world.path("profile.pb.gz"));
        assert_endpoints(&profile, "");
        assert_eq!(
            count(&profile, |it| has_frame(it, "invalid") && it.label("trace_id").is_some()),
            0
        );
        assert!(
            profile
                .samples()
                .all(|it| !has_frame(&it, "serve") || it.label("otel_service") == Some("shop"))
        );
        world.script(&format!(
            "profctl report profile.pb.gz --where span_id={:0<16} -o one.pb.gz",
            "ab"
        ));
        assert_only_heavy(&read_profile(world.path("one.pb.gz")), "");
    };
    world.gcc("context/writer.c", "alone", &[&variable]);
    world.gcc("context/writer.c", "writer", &[]);
    world.script(r"profctl cache warm alone writer $(ldd writer | grep -o '/\S*')");
    world.script("profctl record --timeout 5m -- ./alone 100");
    daemon.profile(&[]);
    check("./alone 8000");
    for (name, flags) in [
        ("initial_exec", "-ftls-model=initial-exec"),
        ("global_dynamic", "-mtls-dialect=gnu"),
        ("local_dynamic", "-ftls-model=local-dynamic"),
        ("descriptor", "-mtls-dialect=gnu2"),
    ] {
        world.gcc("context/variable.c", &format!("{name}.so"), &["-shared", "-fPIC", flags]);
        // The variable is found once its library is indexed.
        world.script(&format!("profctl cache warm {name}.so"));
        check(&format!("./writer 8000 ./{name}.so"));
    }
    // At the start, a descriptor has a place in static storage.
    check("env LD_PRELOAD=./descriptor.so ./writer 8000");
}

#[test]
fn a_key_that_cannot_be_a_label_is_refused() {
    let Some(world) = World::new(&[]) else { return };
    for (keys, reason) in [
        ("pid", "profd's own"),
        ("a b", "not a label name"),
        ("a,b,c,d,e,f,g,h,i", "the limit is 8"),
    ] {
        world.profctl(&["record", "-d1s", "--app-label", keys]).fails(2, &[reason]);
    }
}
