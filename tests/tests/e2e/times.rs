//! The time of each sample, and the events in a history.

use std::time::Duration;

use profd_profile::Profile;
use profd_tests::{Finished, World, count, has_frame, read_json, read_profile, stacks};

/// The burst of `spike`, as options. A sample's time is its millisecond.
fn range(run: &Finished) -> String {
    let ends = [("began", 0), ("ended", 1)].map(|(end, more)| run.time_in(end).as_millis() + more);
    let [since, until] = ends.map(|it| format!("{}.{:03}", it / 1000, it % 1000));
    format!("--since {since} --until {until}")
}

fn assert_only_the_burst(part: &Profile, whole: &Profile) {
    let [found, wanted] = [part, whole].map(|it| count(it, |it| has_frame(it, "burst")));
    let steady = count(part, |it| has_frame(it, "steady"));
    // The millisecond in which the burst began may have a sample from before it.
    assert!(found == wanted && found > 200 && steady <= 1, "{wanted}\n{}", stacks(part, |_| true));
    assert!(count(whole, |it| has_frame(it, "steady")) > 20);
}

#[test]
fn a_range_has_its_samples_and_no_others_also_after_a_restart() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("spike.c", "spike", &[]);
    let daemon = world.daemon(&["--window=1s"]);
    let range = range(&world.run("./spike", &[]).ok());
    let whole = daemon.profile(&["--comm", "spike"]);
    let check = || {
        world.script(&format!("profctl query --comm spike {range} -o part.pb.gz"));
        assert_only_the_burst(&read_profile(world.path("part.pb.gz")), &whole);
    };
    check();
    daemon.stop().ok();
    let daemon = world.daemon(&[]);
    check();
    let timeline = format!("profctl timeline --comm spike {range} --step 50ms --json");
    let timeline = world.script(&timeline).json();
    assert!(timeline["step_seconds"] == 0.05, "{timeline}");
    let bars = world.script(&format!("profctl timeline --comm spike {range} --step 50ms")).stdout;
    assert!(bars.contains('█'), "{bars}");
    daemon.stop().ok();

    let _daemon = world.daemon(&["--sample-time-hours=0"]);
    let widened = profd_tests::eventually("the times to go", || {
        let asked = world.script(&format!("profctl query --comm spike {range} -o part.pb.gz"));
        Some(asked.stderr).filter(|it| it.contains("in windows of"))
    });
    assert!(
        count(&read_profile(world.path("part.pb.gz")), |it| has_frame(it, "steady")) > 1,
        "{widened}"
    );
}

#[test]
fn a_recording_keeps_its_times_in_pprof_and_for_firefox() {
    let Some(world) = World::new(&["gcc", "go"]) else { return };
    world.gcc("spike.c", "spike", &[]);
    let run = world.script("profctl record -F 997 -- ./spike");
    let range = range(&run);
    world.script(&format!(
        "profctl report {range} -o part.pb.gz; profctl report -o firefox.json -o all.folded
         go tool pprof -top profile.pb.gz | grep burst"
    ));
    let whole = read_profile(world.path("profile.pb.gz"));
    assert_only_the_burst(&read_profile(world.path("part.pb.gz")), &whole);
    world
        .start(&format!("profctl report all.folded {range}"))
        .finish()
        .fails(1, &["needs the samples' times"]);

    let document = read_json(world.path("firefox.json"));
    let threads = document["threads"].as_array().unwrap();
    let thread = threads.iter().max_by_key(|it| it["samples"]["length"].as_u64()).unwrap();
    let mut time = document["meta"]["startTime"].as_f64().unwrap();
    let burst = run.time_in("began")..run.time_in("ended");
    let in_burst = thread["samples"]["timeDeltas"].as_array().unwrap().iter().filter(|delta| {
        time += delta.as_f64().unwrap();
        burst.contains(&Duration::from_secs_f64(time / 1000.0))
    });
    let (found, wanted) = (in_burst.count() as u64, count(&whole, |it| has_frame(it, "burst")));
    assert!(found.abs_diff(wanted) <= 4, "{found} of {wanted}");
    assert!(thread["frameTable"]["line"].as_array().unwrap().contains(&22.into()), "{thread}");
}

#[test]
fn a_new_build_is_an_event_and_a_restart_is_none() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let daemon = world.daemon(&["--window=1s"]);
    for id in ["aa11aa11", "aa11aa11", "bb22bb22"] {
        world.gcc("work.c", "work", &[&format!("-Wl,--build-id=0x{id}")]);
        world.run("./work", &["200"]).ok();
        daemon.profile(&["--comm", "work"]);
    }
    let events = world.script("profctl events --json").json();
    let [event] = &events["rows"].as_array().unwrap()[..] else { panic!("{events}") };
    assert!(event["build_id"] == "bb22bb22" && event["previous_build_id"] == "aa11aa11", "{event}");
    assert!(world.script("profctl events").stdout.contains("/work"));
}
