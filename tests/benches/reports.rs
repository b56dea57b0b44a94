//! `profctl report` and `diff` on large files, beside `go tool pprof`.

use std::{
    fs,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::{Duration, SystemTime},
};

use profd_profile::{ProfileBuilder, SourceLine};
use profd_tests::{Spread, World, built};

const ROUNDS: usize = 3;
const FUNCTIONS: u64 = 20_000;
const CALL_SITES: u64 = 4;
const PERIOD: u64 = 10_000_000;

fn random(seed: (u64, u64)) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(seed)
}

/// Distinct stacks of 20 frames. Each function has a few call sites, and each of those one callee.
fn file(stacks: u64, seed: u64) -> Vec<u8> {
    let mut builder = ProfileBuilder::new();
    let (binary, series) =
        (builder.mapping("/bin/app", "c0ffee"), builder.labels(&[("comm", "app")]));
    let location = |site: u64| {
        let (name, line) = (
            format!("function_{}", site / CALL_SITES),
            u32::try_from(site % CALL_SITES).unwrap() + 2,
        );
        builder.location(
            Some(binary),
            site + 1,
            &[SourceLine { file: "app.c", line, start_line: 1, ..SourceLine::named(&name) }],
        )
    };
    let locations: Vec<_> = (0..FUNCTIONS * CALL_SITES).map(location).collect();
    for stack in 0..stacks {
        // Multiplying by an odd number permutes, so no two take the same way in their last 12 calls.
        let (way, mut function) = (stack.wrapping_mul(0x9e37_79b9) % (1 << 24), 0);
        let call = |depth: u64| {
            let site = function * CALL_SITES + (way >> (2 * (19 - depth))) % CALL_SITES;
            function = random((site, 0)) % FUNCTIONS;
            locations[usize::try_from(site).unwrap()]
        };
        let mut frames: Vec<_> = (0..20).map(call).collect();
        frames.reverse();
        let count = 1 + random((stack, seed)) % 3;
        builder.sample(series, &frames, count, count * PERIOD);
    }
    builder.finish(SystemTime::now(), Duration::from_hours(1), PERIOD).to_pprof()
}

/// Its seconds, and its peak resident MiB.
fn measure(world: &World, command: &str) -> [f64; 2] {
    world.script(&format!("command time -o spent -f '%e %M' {command} >/dev/null"));
    let spent = fs::read_to_string(world.path("spent")).unwrap();
    let (seconds, kibibytes) = spent.trim().split_once(' ').unwrap();
    [seconds.parse().unwrap(), kibibytes.parse::<f64>().unwrap() / 1024.0]
}

fn main() {
    let Some(world) = World::new(&["go", "time"]) else { return };
    for (size, stacks) in [("small", 200_000), ("large", 2_000_000)] {
        for seed in [1, 2] {
            fs::write(world.path(format!("{size}{seed}.pb.gz")), file(stacks, seed)).unwrap();
        }
    }
    // Go builds its tool at the first use.
    let pprof = world.script("go tool -n pprof").stdout.trim().to_owned() + " -top -symbolize none";
    for (ours, theirs) in [
        ("report SIZE1.pb.gz", "large1.pb.gz"),
        ("diff SIZE1.pb.gz SIZE2.pb.gz", "-diff_base large1.pb.gz large2.pb.gz"),
    ] {
        let of = |size| format!("{} {}", built("profctl").display(), ours.replace("SIZE", size));
        let commands = [of("large"), format!("{pprof} {theirs}"), of("small")];
        let rounds: Vec<_> =
            (0..ROUNDS).map(|_| commands.each_ref().map(|it| measure(&world, it))).collect();
        for (figure, unit) in ["s", "MiB"].into_iter().enumerate() {
            let ratio = |other: usize| {
                Spread::of(rounds.iter().map(|it| it[0][figure] / it[other][figure]))
            };
            let own = Spread::of(rounds.iter().map(|it| it[0][figure]));
            println!(
                "{ours}: {own} {unit}; {:.2} of pprof's; {} times that of a tenth of the stacks",
                ratio(1),
                ratio(2)
            );
        }
    }
}
