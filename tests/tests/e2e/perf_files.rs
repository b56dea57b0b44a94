//! The files of perf and gperftools, beside those tools' own reports.

use std::fs;

use profd_profile::Profile;
use profd_tests::{World, count, matches, read_profile, stacks};

fn converted(world: &World, file: &str) -> Profile {
    world.script(&format!("profctl report {file} -o converted.pb.gz"));
    read_profile(world.path("converted.pb.gz"))
}

/// How many samples the file has, and how many end in each of the workload's two functions.
fn ours(world: &World, file: &str) -> [u64; 3] {
    let profile = converted(world, file);
    let own =
        |name| count(&profile, |it| it.frames().next_back().is_some_and(|it| it.name == name));
    [profile.total_count(), own("in_stock"), own("render")]
}

/// Likewise, from a report whose lines begin with a number and end with a function.
fn theirs(world: &World, command: &str) -> [u64; 3] {
    let report = world.script(command).stdout;
    let number = |line: &str| line.split_whitespace().next()?.parse::<u64>().ok();
    let counts = ["", " in_stock", " render"].map(|end| {
        report.lines().filter(|it| it.trim_end().ends_with(end)).filter_map(number).sum()
    });
    assert!(counts.iter().all(|&it| it > 10), "{report}");
    counts
}

/// Whatever is cut off or overwritten, there is a result or one error.
fn assert_survives_damage(world: &World, file: &str) {
    let bytes = fs::read(world.path(file)).unwrap();
    for step in 1..12 {
        let (at, mut damaged) = (bytes.len() * step * step * step / 1400, bytes.clone());
        if step % 2 == 0 {
            damaged.truncate(at);
        } else {
            damaged[at..].iter_mut().take(24).for_each(|it| *it = !*it);
        }
        fs::write(world.path("damaged"), damaged).unwrap();
        world.script("profctl report damaged || [ $? = 1 ]");
    }
}

#[test]
fn perf_data_and_perf_script_agree_with_perf_report() {
    let Some(world) = World::new(&["gcc", "perf"]) else { return };
    world.gcc("shop/shop.c", "plain", &[]);
    world.gcc("shop/shop.c", "framed", &["-O0", "-fno-omit-frame-pointer"]);
    let perf = "HOME=$PWD perf";
    for (options, program, pattern) in [
        ("-g -z -o perf.data", "framed", "*;main;serve;in_stock"),
        ("--call-graph dwarf -o perf.data", "plain", "_start;*;main;serve;in_stock"),
        ("-o - >perf.data", "plain", "in_stock"),
    ] {
        world.script(&format!("rm -f perf.data; {perf} record -q -e cpu-clock -F 499 {options} ./{program} 100000; {perf} script -i perf.data >script.txt"));
        let report =
            format!("{perf} report -i perf.data --stdio --no-children -g none -F sample,sym");
        let expected = theirs(&world, &report);
        for file in ["script.txt", "perf.data"] {
            assert_eq!(ours(&world, file), expected, "{options}: {file}");
        }
        let profile = converted(&world, "perf.data");
        assert!(
            count(&profile, |it| matches(it, pattern)) + 3 >= expected[1],
            "{}",
            stacks(&profile, |_| true)
        );
        assert_survives_damage(&world, "perf.data");
    }

    // Another build in its place gives no names, and the right one is found by its build-id.
    world.script(&format!("{perf} record -q -N -e cpu-clock -o perf.data ./plain 100000; mkdir kept; mv plain kept; cp framed plain; rm -r cache"));
    assert_eq!(ours(&world, "perf.data")[1..], [0, 0]);
    assert!(ours(&world, "perf.data --symfs kept")[1] > 10);
}

#[test]
fn gperftools_files_agree_with_pprof_and_a_heap_that_doubled_fails_the_gate() {
    let Some(world) = World::new(&["gcc", "g++", "go"]) else { return };
    world.gcc("shop/shop.c", "shop", &[]);
    world.compile("g++", "leak.cpp", "leak", &["-O1", "-g"]);
    world.script(
        "CPUPROFILE=cpu.prof CPUPROFILE_FREQUENCY=250 LD_PRELOAD=libprofiler.so.0 ./shop 100000
        for it in 10 20; do HEAPPROFILE=$it LD_PRELOAD=libtcmalloc.so.4 ./leak $it; done",
    );
    let top = "go tool pprof -top -nodefraction 0";
    assert_eq!(
        ours(&world, "cpu.prof"),
        theirs(&world, &format!("{top} -sample_index samples shop cpu.prof"))
    );
    for (index, bytes, row) in
        [("inuse_space", 10 << 20, "10.0 MiB"), ("alloc_space", 40 << 20, "30.0 MiB")]
    {
        let file = format!("10.0001.heap --sample-index {index}");
        let total = converted(&world, &file).total_value();
        assert!((bytes..bytes + (1 << 17)).contains(&total), "{total}");
        world.script(&format!(
            "{top} -unit B -sample_index {index} leak 10.0001.heap | grep 'of {total}B total'"
        ));
        world.script(&format!("profctl report {file} | grep '{row} .*shop::'"));
    }
    world
        .profctl(&["diff", "10.0001.heap", "20.0001.heap", "--fail-above=10"])
        .fails(4, &["shop::remember() (+"]);
    world.script("profctl diff 10.0001.heap 10.0001.heap --fail-above 1");
    for file in ["cpu.prof", "10.0001.heap"] {
        assert_survives_damage(&world, file);
    }
}
