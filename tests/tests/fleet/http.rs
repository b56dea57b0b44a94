//! The HTTP listener, before the tools that it is for.

use std::process::Command;

use profd_tests::{World, count, curl, matches, read_profile, run};

#[test]
fn pprof_and_prometheus_read_it() {
    let Some(world) = World::new(&["gcc", "go", "curl", "promtool"]) else { return };
    let _work = world.spawn(Command::new(world.gcc("work.c", "work", &[])).arg("3600000"));
    let daemon = world.daemon(&[
        "--frequency=99",
        "--http-listen=127.0.0.1:0",
        &format!("--otlp-endpoint=http://127.0.0.1:{}", profd_tests::free_port()),
    ]);
    let root = format!("http://{}", daemon.process.word_after("serving HTTP on "));
    let profile = format!("{root}/debug/pprof/profile");
    profd_tests::eventually("names", || {
        (daemon.profile(&["--comm", "work"]).total_count() > 0).then_some(())
    });

    let pprof = |url: &str| {
        let mut go = Command::new("go");
        run(go
            .args(["tool", "pprof", "-top", url])
            .env("PPROF_TMPDIR", world.path(""))
            .env("NO_PROXY", "*"))
    };
    let listing = pprof(&format!("{profile}?seconds=1")).ok().stdout;
    assert!(listing.contains("Type: cpu") && listing.contains(" spin"), "{listing}");
    assert!(pprof(&format!("{profile}?seconds=1&where=comm")).stderr.contains("LABEL=VALUE"));
    let waits = pprof(&format!("{profile}?seconds=1&type=off-cpu")).ok().stdout;
    assert!(waits.contains("Type: off_cpu") && waits.contains("schedule"), "{waits}");
    assert!(pprof(&format!("{profile}?type=block")).stderr.contains("cpu, off-cpu, wall"));
    assert!(
        pprof(&format!("{profile}?type=heap&where=pid%3D1")).stderr.contains("use profctl record")
    );
    let file = world.path("scraped.pb.gz");
    curl(&[
        "-o",
        file.to_str().unwrap(),
        &format!("{profile}?seconds=2&where=comm%3Dwork&debug=0"),
    ])
    .ok();
    let scraped = read_profile(&file);
    assert_eq!(scraped.duration().as_secs(), 2);
    assert!(count(&scraped, |sample| matches(sample, "_start;*;main;work")) > 0);
    assert_eq!(count(&scraped, |sample| sample.label("comm") != Some("work")), 0);
    assert!(curl(&[&format!("{profile}?seconds=0")]).stdout.contains("from 1 to 3600"));

    assert_eq!(curl(&[&format!("{root}/healthz")]).ok().stdout, "ok\n");
    let metrics = curl(&[&format!("{root}/metrics")]).ok().stdout;
    std::fs::write(world.path("metrics"), &metrics).unwrap();
    world.script("promtool check metrics <metrics");
    let counts = metrics.lines().filter(|line| line.starts_with("profd_samples_total"));
    let samples: u64 =
        counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
    assert!(
        (scraped.total_count()..=daemon.counter("/samples/total")).contains(&samples),
        "{metrics}"
    );
    assert!(
        metrics.contains("\nprofd_frequency_hertz 99\n")
            && metrics.contains("profd_otlp_requests_total")
    );
}
