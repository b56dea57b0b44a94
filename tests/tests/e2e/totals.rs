//! Total CPU times, held against the kernel's own accounts.

use std::{fs, path::Path, process::Command};

use profd_profile::{Profile, Sample};
use profd_tests::{FREQUENCY, Guest, World, count, has_frame, read_json, read_profile, stacks};

fn seconds(profile: &Profile, test: impl Fn(&Sample) -> bool) -> f64 {
    profile.samples().filter(test).map(|sample| sample.value as f64 / 1e9).sum()
}

/// Allows the error of random sampling at that rate, and a `share` for what else differs.
#[track_caller]
fn assert_near(sampled: f64, counted: f64, hertz: u32, share: f64) {
    println!("{sampled:.3} s sampled and {counted:.3} s counted");
    let room = 5.0 * (counted / f64::from(hertz)).sqrt() + share * counted;
    assert!(room < 0.7 * counted, "{counted} s is too little to tell");
    assert!((sampled - counted).abs() < room, "{sampled} s sampled and {counted} s counted");
}

// With a fixed period, each of these gets none of its time or five times as much. They have a
// real-time priority, since waiting for a CPU would blur their period.
#[test]
fn work_at_the_sampling_rate_gets_its_time() {
    let Some(world) = World::new(&["gcc", "chrt"]) else { return };
    world.gcc("periodic.c", "periodic", &[]);
    let daemon = world.daemon(&["--frequency", "49"]);
    let run = world.script("chrt -f 1 ./periodic 49 0.2 12");
    let sampled = seconds(&daemon.profile(&["--comm", "periodic"]), |_| true);
    assert_near(sampled, run.time_in("main").as_secs_f64(), 49, 0.1);

    let hertz = FREQUENCY.to_string();
    let command = ["chrt", "-f", "1", "./periodic", &hertz, "0.2", "3"];
    let run = world.profctl(&[&["record", "-o", "a.pb.gz", "--"], &command[..]].concat());
    let sampled = seconds(&read_profile(world.path("a.pb.gz")), |_| true);
    assert_near(sampled, run.ok().time_in("main").as_secs_f64(), FREQUENCY, 0.3);
}

#[test]
fn an_excluded_cpu_gets_no_samples_but_its_mappings_are_followed() {
    let Some(world) = World::new(&["gcc", "taskset"]) else { return };
    world.gcc("split.c", "split", &[]);
    let daemon = world.daemon(&["--exclude-cpus", "1-4095"]);
    world.script(
        "cp split moved; taskset -c 1 ./split 200
        taskset -c 1 ./moved 600 >started & until [ -s started ]; do sleep 0.01; done
        taskset -pc 0 $!; wait $!",
    );
    let profile = daemon.profile(&[]);
    let of = |comm| move |it: &Sample| it.label("comm") == Some(comm) && has_frame(it, "main");
    assert_eq!((count(&profile, of("split")), daemon.counter("/cpus")), (0, 1));
    assert!(count(&profile, of("moved")) > 50, "{}", stacks(&profile, |_| true));
    let warnings = world.profctl(&["record", "--", "true"]).ok().stderr;
    assert!(warnings.contains("CPUs other than 1-4095"), "{warnings}");
    daemon.stop();

    let mut profd = Command::new(profd_tests::built("profd"));
    profd.args(["--config=/dev/null", "--state-dir=state", "--exclude-cpus=0-4095"]);
    world.spawn(&mut profd).finish().fails(1, &["exclude_cpus leaves no CPU"]);
}

const SCRIPT: &str = r"
setting=/proc/sys/kernel/perf_event_max_sample_rate
profd --frequency 49 --cache-dir /cache --state-dir /tmp/state 2>log &
until grep listening log; do cat log; kill -0 $!; sleep 1; done
until profctl query --since 1h --timeout 5m --format folded -o - | grep -q do_syscall_64; do sleep 2; done
record() {
    name=$1; shift
    profctl record --timeout 5m -o $name.pb.gz $@ >$name.out 2>$name.err
}
note_softirq_time() { awk '/^cpu0/ { print $8 } NF == 2 && /\./ { print $1 }' /proc/stat /proc/uptime >>softirq; }

ip link set lo up
# Otherwise TCP would join a short path's packets into a few large ones.
echo 0 >/proc/sys/net/ipv4/tcp_tso_rtt_log
packets &
sender=$!
# A frame outside the kernel's own code has the daemon read /proc/kallsyms again, which leaves this CPU no idle time.
record warm -F 499 -d 11s
idle() { awk '/^cpu0/ { print $5 }' /proc/stat; }
until before=$(idle); sleep 1; [ $(($(idle) - before)) -gt 20 ]; do :; done
profctl record --timeout 5m -o packets.pb.gz -F 499 2>packets.err &
until grep Recording packets.err; do sleep 0.1; done
note_softirq_time; sleep 8; note_softirq_time
kill $! $sender
wait $!
record quiet -F 997 -d 1s

(sleep 1; echo 500 >$setting) &
record lowered -- periodic 1 1 4
echo 1 >$setting
record hardened -- chrt -f 1 periodic 1 0.9 5
profctl status --json >status.json
profctl doctor >doctor

mount -t securityfs securityfs /sys/kernel/security
echo confidentiality >/sys/kernel/security/lockdown
! profd --listen unix:/tmp/other --state-dir /tmp/other-state 2>lockdown
";

fn assert_idle_softirqs_count(results: &Path) {
    let numbers = fs::read_to_string(results.join("softirq")).unwrap();
    let numbers: Vec<f64> = numbers.lines().map(|it| it.parse().unwrap()).collect();
    let share = (numbers[2] - numbers[0]) / 100.0 / (numbers[3] - numbers[1]);
    let profile = read_profile(results.join("packets.pb.gz"));
    let is_idle_task = |sample: &Sample| sample.label("comm") == Some("swapper");
    let in_softirq = |sample: &Sample| has_frame(sample, "handle_softirqs");
    let idle = seconds(&profile, |sample| is_idle_task(sample) && in_softirq(sample));
    let sampled = seconds(&profile, in_softirq);
    println!("{idle:.3} s on an idle CPU");
    assert!(idle > sampled / 3.0, "{}", stacks(&profile, |_| true));
    assert!(count(&profile, |it| is_idle_task(it) && has_frame(it, "net_rx_action")) > 20);
    // An idle CPU is sampled at a quarter of the rate.
    assert_near(sampled, share * profile.duration().as_secs_f64(), 125, 0.1);
    assert!(seconds(&read_profile(results.join("quiet.pb.gz")), is_idle_task) < 0.1);
}

fn assert_throttling_is_allowed_for(results: &Path) {
    let text = |name: &str| fs::read_to_string(results.join(name)).unwrap();
    // The first shares its CPU with the daemon, which adds sampling error. The second lets the
    // timers be restarted only while it sleeps, which adds up to 2%, and would get 5% less for the pauses.
    for (name, expected) in [("lowered", 0.88..1.12), ("hardened", 0.98..1.05)] {
        let sampled = seconds(&read_profile(results.join(format!("{name}.pb.gz"))), |_| true);
        let counted = text(&format!("{name}.out"))["main ".len()..].trim().parse::<f64>().unwrap();
        println!("{name}: {sampled:.3} s sampled and {:.3} s counted", counted / 1e9);
        assert!(expected.contains(&(sampled * 1e9 / counted)), "{name}");
    }
    assert!(text("hardened.err").contains("sampling at 50 Hz and not 997"));
    assert!(text("status.json").contains("perf_event_max_sample_rate limits sampling to 50 Hz"));
    assert!(text("doctor").contains("warn  perf events   kernel.perf_event_max_sample_rate is 1,"));
}

#[test]
fn under_throttling_and_on_an_idle_cpu() {
    let Some(world) = World::new(&Guest::TOOLS) else { return };
    let Some(guest) = Guest::new(&world, "6.1") else { return };
    for name in ["periodic", "packets"] {
        guest.install(&world.gcc(&format!("{name}.c"), name, &[]));
    }
    guest.install(Path::new("/usr/bin/chrt"));
    // With time counted in instructions, a busy host costs the guest no ticks, but a second
    // CPU cannot start. /proc/stat sees an idle CPU's softirqs only while it keeps its scheduler tick.
    let results =
        guest.with_options("-icount shift=3,sleep=off -smp 1,maxcpus=240", "nohz=off").run(SCRIPT);
    assert_throttling_is_allowed_for(&results);
    assert_idle_softirqs_count(&results);

    let status = read_json(results.join("status.json"));
    let map_bytes = status["overhead"]["ebpf_map_bytes"].as_u64().unwrap();
    assert!(map_bytes < 24 << 20, "{map_bytes} bytes for 1 of 240 possible CPUs");
    let refusal = fs::read_to_string(results.join("lockdown")).unwrap();
    assert!(refusal.contains("boot with lockdown=integrity"), "{refusal}");
}

#[test]
fn status_counts_each_map_once() {
    let Some(world) = World::new(&[]) else { return };
    let [small, large] = ["4096", "16384"].map(|kib| {
        let daemon = world.daemon(&["--sample-buffer-kib", kib]);
        let bytes = daemon.counter("/overhead/ebpf_map_bytes");
        daemon.stop().ok();
        bytes
    });
    // Some kernels count no memory for a ring.
    assert!(small > 1 << 20 && large.abs_diff(small) < 13 << 20, "{small} and {large} bytes");
}
