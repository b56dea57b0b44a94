//! Debian's kernels, in virtual machines.

use std::{fs, path::Path};

use profd_profile::{Profile, Sample};
use profd_tests::{Guest, World, count, matches, stacks};

/// Emulation is slow, so each step goes on until the daemon has caught up with it.
const SCRIPT: &str = r"
start() {
    profd --frequency 97 --cache-dir /cache --state-dir /tmp/state$1 2>$1.log &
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
start 1
ln /bin/split /bin/warm
until warm 1000 >/dev/null && shows warm heavy; do :; done
until life enters_kernel && shows life do_syscall_64; do :; done
mkdir -p /sys/fs/cgroup/system.slice/split.service
sh -c 'echo $$ >/sys/fs/cgroup/system.slice/split.service/cgroup.procs; exec split 5000' >/dev/null
insmod /module.ko rd_nr=1 rd_size=32768
until shows dd brd_; do
    timeout 4 sh -c 'while dd if=/dev/zero of=/dev/ram0 bs=1M count=32 2>/dev/null; do :; done' || :
done
rmmod brd
kernel_code filter one_filter
kernel_code filter other_filter
until kernel_code interrupts >/dev/null && shows kernel_code ';interrupted;.*asm_sysvec_'; do :; done
save open

echo 2 >/proc/sys/kernel/kptr_restrict
start 2
until life enters_kernel && shows life enters_kernel; do :; done
life enters_kernel
save restricted
";

fn read(directory: &Path, name: &str) -> Profile {
    Profile::from_pprof(&fs::read(directory.join(name)).unwrap()).unwrap()
}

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

fn assert_kernel(series: &str) -> Option<()> {
    let world = World::new(&Guest::TOOLS)?;
    let guest = Guest::new(&world, series)?;
    for name in ["split", "life", "kernel_code"] {
        guest.install(&world.gcc(&format!("{name}.c"), name, &[]));
    }
    let results = guest.run(SCRIPT);
    let profile = read(&results, "open.pb.gz");

    let in_split = |sample: &Sample| sample.label("comm") == Some("split");
    assert_mostly(&profile, 200, in_split, |sample| {
        !sample.is_truncated() && sample.label("unit") == Some("split.service")
    });
    assert_mostly(
        &profile,
        200,
        |sample| in_split(sample) && has(sample, |name| name == "heavy"),
        |sample| matches(sample, "_start;*;main;heavy;spin"),
    );
    let status: serde_json::Value =
        serde_json::from_slice(&fs::read(results.join("open.json")).unwrap()).unwrap();
    assert!(
        status["samples"]["finished_in_kernel"].as_u64()
            > status["samples"]["finished_in_daemon"].as_u64(),
        "{status:#}"
    );

    let in_kernel_thread = |sample: &Sample| has(sample, |name| name == "kthread");
    assert_mostly(&profile, 3, in_kernel_thread, |sample| {
        sample.frames().all(|frame| frame.is_kernel()) && sample.label("exe").is_none()
    });

    let in_module = |sample: &Sample| {
        sample.frames().any(|frame| frame.mapping.is_some_and(|mapping| mapping.path == "[brd]"))
    };
    assert_mostly(&profile, 1, in_module, |sample| has(sample, |name| name.starts_with("brd_")));

    for filter in ["_one_filter", "_other_filter"] {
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

    let restricted = read(&results, "restricted.pb.gz");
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
    Some(())
}

#[test]
fn linux_6_1() {
    assert_kernel("6.1");
}

#[test]
fn linux_6_12() {
    assert_kernel("6.12");
}
