//! The packages and the unit, under systemd on Debian's kernels.

use std::fs;

use profd_profile::Profile;
use profd_tests::{SystemdGuest, World, count, matches, stacks};

use super::{PACKAGING_TOOLS, package, read_profile};

/// Each is `split` with a function of that name, so no other binary can lend it names.
const WORKLOADS: [&str; 4] = ["in_home", "in_tmp", "in_service", "deleted"];

/// Under emulation, compiling large binaries would take longer than samples wait for them. The
/// workloads are left to the service's own workers.
const WARM: &str = r"
dpkg-deb --extract root/profd.deb deb
find deb/usr/bin root/usr/{bin,lib} -type f -size +100k |
    xargs deb/usr/bin/profctl cache warm --cache-dir root/warm || :
";

fn assert_workloads(profile: &Profile) {
    for name in WORKLOADS {
        let whole = count(profile, |it| matches(it, &format!("_start;*;main;{name};spin")));
        assert!(whole > 0, "{name}:\n{}", stacks(profile, |_| true));
    }
    let in_system_call =
        count(profile, |it| matches(it, "_start;*;main;enters_kernel;*;do_syscall_64"));
    assert!(in_system_call > 0, "{}", stacks(profile, |it| it.label("comm") == Some("life")));
}

fn assert_service(series: &str, formats: &[&'static str]) -> Option<()> {
    let world = World::new(&[&SystemdGuest::TOOLS[..], &PACKAGING_TOOLS].concat())?;
    let guest = SystemdGuest::new(&world, series)?;
    let mut script = include_str!("service.sh").to_owned();
    for &format in formats {
        fs::write(guest.path(format!("profd.{format}")), package(&world, format, 1)).unwrap();
        fs::write(guest.path(format!("newer.{format}")), package(&world, format, 2)).unwrap();
        script = format!("{script}live_as_{format}\n");
    }
    world.script(WARM);
    world.gcc("life.c", "root/usr/bin/life", &[]);
    for name in WORKLOADS.into_iter().chain(["deleted_later"]) {
        world.gcc("split.c", &format!("root/{name}"), &[&format!("-Dheavy={name}")]);
    }
    let results = guest.run(&script);
    assert_workloads(&read_profile(results.join("installed.pb.gz")));
    assert_workloads(&read_profile(results.join("upgraded.pb.gz")));
    Some(())
}

#[test]
#[ignore = "too slow to emulate unoptimized: `make guests` runs it"]
fn linux_6_1() {
    assert_service("6.1", &["deb", "rpm"]);
}

#[test]
#[ignore = "too slow to emulate unoptimized: `make guests` runs it"]
fn linux_6_12() {
    assert_service("6.12", &["deb"]);
}
