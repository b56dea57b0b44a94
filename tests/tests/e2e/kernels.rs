//! Debian's kernels, in virtual machines.

use std::{fs, path::Path, time::Duration};

use profd_profile::{Profile, Sample};
use profd_tests::{
    Guest, World, built, count, if_installed, matches, project_path, read_json, read_profile,
    stacks,
};

use crate::{memory, off_cpu, python};

/// Emulation is slow, so each step goes on until the daemon has caught up with it. Meanwhile
/// the ring has to hold many seconds of stack copies.
const SCRIPT: &str = r"
start() {
    profd --frequency 97 --sample-buffer-kib 65536 \
        --cache-dir /cache --state-dir /tmp/state$1 ${2:-} 2>$1.log &
    daemon=$!
    until grep listening $1.log; do cat $1.log; kill -0 $daemon; sleep 2; done
}
shows() {
    cat /proc/uptime
    profctl query --since 1h --timeout 5m --comm $1 --format folded -o - | grep -q $2
}
save() {
    while profctl query --since 1h --timeout 5m -o $1.pb.gz 2>&1 | grep 'being indexed'; do :; done
    profctl status --json >$1.json
    kill $daemon
    wait $daemon
}
records_a_rest() {
    profctl record --off-cpu --timeout 5m -o $1.pb.gz -- waits rests >$1.out
}
runs_on_cpu_1() {
    ln /bin/split /bin/$1
    until taskset -c 1 $1 1000 >/dev/null && shows $1 heavy; do :; done
}
# Each toggle patches kernel code that the other CPU is running. An emulator that mishandles this
# mostly fails here, rather than now and then further on.
taskset -c 1 sh -c 'while :; do /bin/true | cat; done' &
sh -ec 'for it in $(seq 100); do for on in 1 0; do echo $on >/proc/sys/kernel/sched_schedstats; done; done'
kill $!
# Debian's 3 would keep CAP_SYS_ADMIN with the daemon, and with it an easy way to eBPF names.
echo 2 >/proc/sys/kernel/perf_event_paranoid
mkfifo /tmp/go
kernel_code filter early_filter </tmp/go >loaded &
early=$!
exec 3>/tmp/go
until [ -s loaded ]; do sleep 1; done
start 1 --memory
runs_on_cpu_1 warm
until life enters_kernel && shows life do_syscall_64; do :; done
mkdir -p /sys/fs/cgroup/system.slice/split.service
sh -c 'echo $$ >/sys/fs/cgroup/system.slice/split.service/cgroup.procs; exec split 5000' >/dev/null
insmod /module.ko rd_nr=1 rd_size=32768
until shows dd brd_; do
    timeout 4 sh -c 'while dd if=/dev/zero of=/dev/ram0 bs=1M count=32 2>/dev/null; do :; done' || :
done
rmmod brd
echo >&3
wait $early
echo | kernel_code filter one_filter
echo | kernel_code filter other_filter
until kernel_code interrupts >/dev/null && shows kernel_code ';interrupted;.*asm_sysvec_'; do :; done
cpu=/sys/devices/system/cpu/cpu1/online
echo 0 >$cpu
until profctl status --json | grep '^  .cpus.: 1,'; do sleep 1; done
echo 1 >$cpu
runs_on_cpu_1 returned
kill -STOP $daemon; echo 0 >$cpu; echo 1 >$cpu; kill -CONT $daemon
runs_on_cpu_1 unnoticed
load_unwinders >unwinders
shows_nested
/overlay.sh $daemon
records_a_rest walked
profctl record --off-cpu --timeout 5m -d 1s -o everyone.pb.gz
waits listens </tmp/go >/dev/null &
listener=$!
until profctl dump --timeout 5m -p $listener | grep first_wait; do :; done
kill $listener
echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
echo 20000 >/sys/fs/cgroup/system.slice/cpu.max
profctl record --off-cpu --timeout 5m -o throttled.pb.gz -- \
    sh -c 'echo $$ >/sys/fs/cgroup/system.slice/split.service/cgroup.procs; exec split 300' >/dev/null
echo max >/sys/fs/cgroup/system.slice/cpu.max
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
echo 50M >/sys/fs/cgroup/system.slice/memory.max
sh -c 'echo $$ >/sys/fs/cgroup/system.slice/split.service/cgroup.procs; exec known leak' || :
profctl events --timeout 5m --json >events.json
echo max >/sys/fs/cgroup/system.slice/memory.max
profctl query --since 1h --timeout 5m --type memory --comm known -o grown.pb.gz
profctl record --timeout 5m --type heap -o heap.pb.gz -- known large 2>heap.log || :
save open

echo 2 >/proc/sys/kernel/kptr_restrict
mkdir /tmp/v1
mount -t cgroup -o none,name=systemd cgroup /tmp/v1
start 2 '--copy-stacks --only-unit split --only-cgroup /batch --only-executable life,waits,/bin/by_path'
until life enters_kernel && shows life enters_kernel; do :; done
life enters_kernel
for name in left_out by_path by_unit by_v1; do ln /bin/split /bin/$name; done
mkdir -p /tmp/v1/batch/job
left_out 300 >/dev/null
by_path 500 >/dev/null
sh -c 'echo $$ >/sys/fs/cgroup/system.slice/split.service/cgroup.procs; exec by_unit 500' >/dev/null
sh -c 'echo $$ >/tmp/v1/batch/job/cgroup.procs; exec by_v1 500' >/dev/null
records_a_rest copied
save restricted
";

/// Checks that there are `least` samples that are `relevant`, and that 99% of them are `right`.
#[track_caller]
fn assert_mostly(
    profile: &Profile,
    least: u64,
    relevant: impl Fn(&Sample) -> bool,
    right: impl Fn(&Sample) -> bool,
) {
    let (total, wrong) =
        (count(profile, &relevant), count(profile, |it| relevant(it) && !right(it)));
    println!("{wrong} wrong of {total}");
    assert!(total >= least, "only {total}:\n{}", stacks(profile, |_| true));
    assert!(
        wrong <= total / 100 + u64::from(total >= 20),
        "{}",
        stacks(profile, |it| relevant(it) && !right(it))
    );
}

fn has(sample: &Sample, test: impl Fn(&str) -> bool) -> bool {
    sample.frames().any(|frame| test(frame.name))
}

fn assert_off_cpu(results: &Path) {
    off_cpu::assert_no_tracing(&off_cpu::assert_rested(results, "walked"));
    let hidden = off_cpu::assert_rested(results, "copied");
    assert!(!hidden.samples().any(|sample| has(&sample, |name| name.starts_with("bpf_prog_"))));

    let throttled = read_profile(results.join("throttled.pb.gz"));
    let by_quota = off_cpu::time(&throttled, |it| it.label("throttled").is_some());
    assert!(by_quota > Duration::from_millis(300), "{}", stacks(&throttled, |_| true));

    let everyone = read_profile(results.join("everyone.pb.gz"));
    let blocked = |comm| {
        off_cpu::time(&everyone, |sample| {
            sample.label("comm") == Some(comm) && sample.label("state") == Some("blocked")
        })
    };
    // Both wait all along, the first for its child and the second for work.
    assert_eq!(["init", "kthreadd"].map(blocked), [everyone.duration(), Duration::ZERO]);
}

fn assert_memory(results: &Path, series: &str) {
    let kill = &read_json(results.join("events.json"))["rows"][0];
    assert!(kill["comm"] == "known" && kill["cgroup"] == "/system.slice/split.service", "{kill}");
    let grown = memory::mebibytes(&read_profile(results.join("grown.pb.gz")), "leak");
    assert!((40.0..55.0).contains(&grown), "{grown}");
    let log = fs::read_to_string(results.join("heap.log")).unwrap();
    if series == "6.1" {
        assert!(log.contains("lacks uprobes of the kind that came with Linux 6.6"), "{log}");
    } else {
        assert!(log.contains("Saved"), "{log}");
        memory::assert_sizes(&read_profile(results.join("heap.pb.gz")), &[("large", 100.0)]);
    }
}

fn assert_overlay(profile: &Profile) {
    let runs = |sample: &Sample, file: &str| {
        sample.frames().any(|frame| frame.mapping.is_some_and(|it| it.path.ends_with(file)))
    };
    for file in ["/copied_up", "/metacopy", "/ended"] {
        let is_named = |it: &Sample| matches(it, "_start;*;main;heavy;spin");
        assert!(count(profile, |it| runs(it, file) && is_named(it)) >= 10, "{file}");
        assert_mostly(profile, 10, |it| runs(it, file), |it| !it.is_truncated());
    }
    for file in ["/swapped", "/overwritten"] {
        let is_unnamed =
            |it: &Sample| has(it, |name| name.starts_with(&format!("{}+", &file[1..])));
        assert_mostly(profile, 10, |it| runs(it, file), |it| it.is_truncated() && is_unnamed(it));
    }
}

fn assert_kernel(series: &str) -> Option<()> {
    let world = World::new(&Guest::TOOLS)?;
    let guest = Guest::new(&world, series)?;
    for name in ["split", "life", "kernel_code", "waits"] {
        guest.install(&world.gcc(&format!("{name}.c"), name, &[]));
    }
    guest.install(Path::new("/usr/bin/python3.11"));
    guest.install(&built("examples/load_unwinders"));
    world.script("strip root/bin/load_unwinders");
    let overlay = if_installed(&format!("kernels/overlay-{series}.ko"))?;
    fs::copy(overlay, world.path("root/overlay.ko")).unwrap();
    fs::copy(project_path("tests/workloads/overlay.sh"), world.path("root/overlay.sh")).unwrap();
    guest.install(&world.gcc("memory/known.c", "known", &[]));
    let results = guest.run(&(python::prepare_guest(&world, "/usr") + SCRIPT));
    assert_off_cpu(&results);
    assert_memory(&results, series);
    let accepted = fs::read_to_string(results.join("unwinders")).unwrap();
    assert_eq!(accepted.lines().count(), 20, "{accepted}");
    let profile = read_profile(results.join("open.pb.gz"));
    let status = read_json(results.join("open.json"));
    println!("{} in {}", status["truncation_reasons"], status["truncating_binaries"]);

    python::assert_nested(&profile);
    assert_overlay(&profile);

    let in_split = |sample: &Sample| sample.label("comm") == Some("split");
    assert_mostly(&profile, 200, in_split, |sample| {
        !sample.is_truncated() && sample.label("unit") == Some("split.service")
    });
    assert_mostly(
        &profile,
        200,
        |sample| in_split(sample) && has(sample, |name| name == "heavy"),
        |sample| {
            matches(sample, "_start;*;main;heavy;spin")
                || matches(sample, "_start;*;main;heavy;report")
        },
    );
    assert!(
        status["samples"]["finished_in_kernel"].as_u64()
            > status["samples"]["finished_in_daemon"].as_u64(),
        "{status:#}"
    );

    assert_eq!(status["cpus"], 2);
    assert!(status["problems"].to_string().contains("CPUs [1] came online"), "{status:#}");

    let in_kernel_thread = |sample: &Sample| has(sample, |name| name == "kthread");
    assert_mostly(&profile, 3, in_kernel_thread, |sample| {
        sample.frames().all(|frame| frame.is_kernel()) && sample.label("exe").is_none()
    });

    let in_module = |sample: &Sample| {
        sample.frames().any(|frame| frame.mapping.is_some_and(|mapping| mapping.path == "[brd]"))
    };
    assert_mostly(&profile, 1, in_module, |sample| has(sample, |name| name.starts_with("brd_")));

    for filter in ["_early_filter", "_one_filter", "_other_filter"] {
        let in_filter = |sample: &Sample| {
            has(sample, |name| name.starts_with("bpf_prog_") && name.ends_with(filter))
        };
        assert_mostly(&profile, 5, in_filter, |sample| matches(sample, "_start;*;main;filter"));
    }

    let on_interrupt = |sample: &Sample| {
        has(sample, |name| name == "interrupted")
            && has(sample, |name| name.starts_with("asm_sysvec_"))
    };
    assert_mostly(&profile, 1, on_interrupt, |sample| {
        matches(sample, "_start;*;main;interrupts;interrupted")
    });

    let restricted = read_profile(results.join("restricted.pb.gz"));
    let in_kernel = |sample: &Sample| {
        has(sample, |name| name == "enters_kernel")
            && sample.frames().any(|frame| frame.is_kernel())
    };
    assert_mostly(&restricted, 50, in_kernel, |sample| {
        let kernel = sample
            .frames()
            .filter(profd_profile::Frame::is_kernel)
            .map(|frame| (frame.name, frame.address));
        matches(sample, "_start;*;main;enters_kernel") && kernel.eq([("[kernel]", 0)])
    });

    let of = |comm| count(&restricted, |sample| sample.label("comm") == Some(comm));
    let chosen = ["by_path", "by_unit", "by_v1"].map(of);
    assert!(chosen.iter().all(|&samples| samples >= 10), "{chosen:?}");
    assert_eq!(of("left_out"), 0);
    Some(())
}

#[test]
fn linux_6_1() {
    assert_kernel("6.1");
}

#[test]
#[ignore = "it takes minutes; `make guests` runs it"]
fn linux_6_12() {
    assert_kernel("6.12");
}
