//! The ways to install profd.

mod cargo;
mod container;
mod kubernetes;
mod packages;
mod service;

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use parking_lot::Mutex;
use profd_tests::{World, assert_whole, built, eventually, project_path, read_profile};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PACKAGING_TOOLS: [&str; 5] = ["dpkg-deb", "dpkg-shlibdeps", "rpmbuild", "objcopy", "gcc"];

/// A `deb` or `rpm` of the programs under test. Each is built once.
fn package(world: &World, format: &'static str, revision: u8) -> &'static [u8] {
    static BUILT: Mutex<BTreeMap<(&str, u8), &[u8]>> = Mutex::new(BTreeMap::new());
    let mut packages = BUILT.lock();
    packages.entry((format, revision)).or_insert_with(|| {
        let mut build = Command::new(project_path("packaging/build"));
        build.arg(format).arg(built("profd").parent().unwrap()).arg("packages");
        build.env("PROFD_REVISION", revision.to_string());
        // Unoptimized programs are large, and guests are slow.
        build.env("DPKG_DEB_COMPRESSOR_TYPE", "gzip").env("DPKG_DEB_COMPRESSOR_LEVEL", "1");
        fs::read(world.spawn(&mut build).finish().ok().stdout.trim_end()).unwrap().leak()
    })
}

/// Profiles a workload with the programs in `bin`, while the checkout and its build are hidden.
fn assert_profiles(world: &World, bin: &Path) {
    world.gcc("split.c", "split", &[]);
    for hidden in [built("profd").parent().unwrap(), &project_path("")] {
        world.run("mount", &["-t", "tmpfs", "hidden", hidden.to_str().unwrap()]).ok();
    }
    let mut profd = Command::new(bin.join("profd"));
    profd.args("--config /dev/null --state-dir state --cache-dir cache --frequency 997".split(' '));
    let daemon = world.spawn(&mut profd);
    daemon.wait_for("listening on");
    let workload = world.run("./split", &["1000"]).ok();
    let query: Vec<_> =
        "query --since 1h --timeout 5m --comm split -o split.pb.gz".split(' ').collect();
    eventually("names", || {
        let answer = world.run(bin.join("profctl"), &query).ok();
        (!answer.stderr.contains("being indexed")).then_some(())
    });
    let profile = read_profile(world.path("split.pb.gz"));
    assert_whole(&profile, "_start;*;main;heavy", workload.time_in("heavy"));
}
