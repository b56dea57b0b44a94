//! The profile that the tests look at.

use std::time::{Duration, SystemTime};

use profd_profile::{Profile, ProfileBuilder, ProfileType, SampleType, SourceLine};

use crate::run::Place;

const PERIOD: u64 = 10_000_000;
/// Everything that a name could do to a terminal, a page or a folded line.
pub(crate) const HOSTILE: &str = "a;b\n\x1b]0;t\u{9c}<img src=x onerror='boom()'/>]]>&";
pub(crate) const HOSTILE_AS_TEXT: &str =
    "a;b\\n\\u{1b}]0;t\\u{9c}<img src=x onerror='boom()'/>]]>&";

/// 1,000 samples, and more or fewer if `hottest` does not have its usual 600.
pub(crate) fn machine(hottest: (&str, u64), start: SystemTime, duration: Duration) -> Profile {
    let web = [("comm", "web"), ("pid", "10"), ("tid", "11"), ("unit", "web.service")];
    let db = [("comm", "db"), ("pid", "20"), ("tid", "20"), ("container_name", "store")];
    let odd = [("comm", HOSTILE), ("pid", "30"), ("tid", "30"), ("unit", HOSTILE)];
    let mut builder = ProfileBuilder::new();
    for (labels, path, stack, count) in [
        (web, "/bin/web", &[("main", 5), ("serve", 21), (hottest.0, 33)][..], hottest.1),
        (web, "/bin/web", &[("main", 5), ("serve", 22), ("vfs_read", 0)], 100),
        (web, "/bin/web", &[("main", 5), ("serve", 23)], 50),
        (db, "/bin/db", &[("main", 7), ("db::sort", 40), ("db::sort", 41)], 200),
        (odd, HOSTILE, &[(HOSTILE, 1)], 50),
    ] {
        let binary = builder.mapping(path, "c0ffee");
        let kernel = builder.kernel_mapping("[kernel]", "");
        let mut locations = Vec::new();
        for &(name, line) in stack.iter().rev() {
            let linkage_name = if name == "db::sort" { "_ZN2db4sortEv" } else { name };
            let (mapping, file) =
                if line == 0 { (kernel, String::new()) } else { (binary, format!("{path}.c")) };
            let source = SourceLine { name, linkage_name, file: &file, line, start_line: 1 };
            locations.push(builder.location(Some(mapping), line.into(), &[source]));
        }
        let labels = builder.labels(&labels);
        builder.sample(labels, &locations, count, count * PERIOD);
    }
    builder.finish(start, duration, PERIOD)
}

/// Wall time, in which the longest waits are the fewest. `wait_for_lock` takes `locks` times 6 s.
pub(crate) fn waiting(locks: u64, start: SystemTime, duration: Duration) -> Profile {
    let mut builder = ProfileBuilder::of(ProfileType::Wall);
    let (binary, kernel) =
        (builder.mapping("/bin/web", "c0ffee"), builder.kernel_mapping("[kernel]", ""));
    for (comm, state, user, in_kernel, count, milliseconds) in [
        ("web", "", &["main", "render"][..], &[][..], 200, 2000),
        (
            "web",
            "blocked",
            &["main", "wait_for_lock"],
            &["futex_wait", "__schedule"],
            3,
            6000 * locks,
        ),
        ("web", "runnable", &["main", "render"], &["__schedule"], 5000, 1000),
        ("kswapd0", "blocked", &[], &["kthread", "kswapd", "schedule", "__schedule"], 0, 3000),
    ] {
        let frames = user
            .iter()
            .map(|name| (binary, name))
            .chain(in_kernel.iter().map(|name| (kernel, name)));
        let locate = |(mapping, name): (_, &&str)| {
            builder.location(Some(mapping), 1, &[SourceLine::named(name)])
        };
        let stack: Vec<_> = frames.rev().map(locate).collect();
        let sample_type = if state.is_empty() { SampleType::Cpu } else { SampleType::OffCpu };
        let labels = builder.series(sample_type, &[("comm", comm), ("state", state)]);
        builder.sample(labels, &stack, count, milliseconds * 1_000_000);
    }
    builder.finish(start, duration, PERIOD)
}

impl Place {
    /// Saves ten seconds of wall time.
    pub(crate) fn save_waiting(&self, name: &str, locks: u64) {
        let start = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
        self.write(name, waiting(locks, start, Duration::from_secs(10)).to_pprof());
    }

    /// Saves ten seconds of the machine.
    pub(crate) fn save(&self, name: &str, hottest: (&str, u64)) {
        let start = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
        self.write(name, machine(hottest, start, Duration::from_secs(10)).to_pprof());
    }
}

#[track_caller]
pub(crate) fn assert_harmless(text: &str) {
    assert!(!text.contains(['\x1b', '\u{9c}']) && !text.contains("a;b\n"), "{text:?}");
}
