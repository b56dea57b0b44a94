//! Measures a profiler from outside, in the same way for all.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::fd::{AsFd, AsRawFd},
    path::Path,
    process::Command,
    thread::{scope, sleep},
    time::Duration,
};

use aya::{
    maps::{MapInfo, loaded_maps},
    programs::{ProgramFd, ProgramInfo, loaded_programs},
};
use profd_tests::run;

/// The peers need tracefs and debugfs. No profiler gets a network.
const TIMED: &str = r#"mount -t tmpfs run /run
    mount -t tracefs none /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug
    TIMEFORMAT='%3U %3S'
    { time command time -o resident -f %M bash -ec "$0" >&3 2>&3; } 3>&2 2>cpu"#;
const POLL: Duration = Duration::from_millis(500);

pub(crate) struct Cost {
    /// In all of its programs.
    pub ebpf: Duration,
    /// How often its sampling program ran.
    pub ticks: u64,
    /// User and system time.
    pub processes: Duration,
    /// The peak of its largest process.
    pub resident_bytes: u64,
    pub map_bytes: u64,
}

/// Runs a bash script in `directory`. Programs and maps that appear meanwhile count as its own.
pub(crate) fn measure(directory: &Path, script: &str) -> Cost {
    fs::create_dir_all(directory).unwrap();
    let old_programs: BTreeSet<_> = loaded_programs().flatten().map(|it| it.id()).collect();
    let old_maps: BTreeSet<_> = loaded_maps().flatten().map(|it| it.id()).collect();
    // Holding a program keeps its counters readable after the profiler has gone.
    let (mut held, mut map_bytes) = (BTreeMap::<u32, ProgramFd>::new(), 0);
    let mut command = Command::new("unshare");
    command.args(["--mount", "--net", "bash", "-c", TIMED, script]).current_dir(directory);
    scope(|scope| {
        let profiler = scope.spawn(|| run(&mut command).ok());
        while !profiler.is_finished() {
            let new = loaded_programs().flatten().filter(|it| !old_programs.contains(&it.id()));
            held.extend(new.filter_map(|it| Some((it.id(), it.fd().ok()?))));
            let new = loaded_maps().flatten().filter(|it| !old_maps.contains(&it.id()));
            map_bytes = map_bytes.max(new.filter_map(|it| bytes(&it)).sum());
            sleep(POLL);
        }
    });
    let programs: Vec<_> =
        loaded_programs().flatten().filter(|it| held.contains_key(&it.id())).collect();
    let sampler = programs.iter().max_by_key(|it| (is_on_the_clock(it), it.run_count()));
    let sum = |file| {
        let text = fs::read_to_string(directory.join(file)).unwrap();
        text.split_whitespace().map(|number| number.parse::<f64>().unwrap()).sum::<f64>()
    };
    let resident = fs::read_to_string(directory.join("resident")).unwrap();
    Cost {
        ebpf: programs.iter().map(ProgramInfo::run_time).sum(),
        ticks: sampler.filter(|it| is_on_the_clock(it)).map_or(0, ProgramInfo::run_count),
        processes: Duration::from_secs_f64(sum("cpu")),
        resident_bytes: resident.trim().parse::<u64>().unwrap() << 10,
        map_bytes,
    }
}

pub(crate) fn is_on_the_clock(program: &ProgramInfo) -> bool {
    program.program_type() == aya::programs::ProgramType::PerfEvent.into()
}

pub(crate) fn bytes(map: &MapInfo) -> Option<u64> {
    let descriptor = map.fd().ok()?;
    let path = format!("/proc/self/fdinfo/{}", descriptor.as_fd().as_raw_fd());
    let info = fs::read_to_string(path).ok()?;
    info.lines().find_map(|line| line.strip_prefix("memlock:")?.trim().parse().ok())
}
