//! How each profiler gets from its start to a profile with names.

use std::{fs, path::Path, time::Duration};

use profd_profile::{Profile, Sample};
use profd_tests::{Load, World, built};

#[derive(Clone, Copy)]
pub(crate) enum Profiler {
    Profd,
    Lightswitch,
    ProfileBee,
    Perf,
}

/// Builds what the scripts need.
pub(crate) fn prepare(world: &World) {
    world.gcc("no_modules.c", "no_modules.so", &["-shared", "-fPIC"]);
    // Every profiler meets itself. The packages have no DWARF, and neither have the peers.
    fs::create_dir(world.path("bin")).unwrap();
    for program in ["profd", "profctl"] {
        world
            .script(&format!("objcopy --strip-debug '{}' bin/{program}", built(program).display()));
    }
}

impl Profiler {
    pub(crate) const ALL: [Self; 4] =
        [Self::Profd, Self::Lightswitch, Self::ProfileBee, Self::Perf];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Profd => "profd",
            Self::Lightswitch => "lightswitch",
            Self::ProfileBee => "profile-bee",
            Self::Perf => "perf",
        }
    }

    /// It leaves a file called `profile`, and its cache.
    pub(crate) fn script(self, load: Load, hertz: u32, duration: Duration) -> String {
        let (seconds, commands) = (duration.as_secs(), load.commands().join(","));
        match self {
            Self::Profd => format!(
                "trap 'kill $!; wait; rm -r state' EXIT
                PROFD_CONFIG=/dev/null ../bin/profd --frequency {hertz} --state-dir state --cache-dir cache &
                sleep {seconds}; ../bin/profctl query --since 1h -o profile.pb.gz; mv profile.pb.gz profile"
            ),
            Self::Lightswitch => format!(
                "mkdir -p cache; LD_PRELOAD=../no_modules.so lightswitch --sample-freq {hertz} \
                -D {seconds} --profile-format pprof --cache-dir-base cache; mv profile.pb profile"
            ),
            Self::ProfileBee => format!(
                "probee --dwarf --skip-idle --group-by-process -f {hertz} -t {seconds}000 -o out.folded
                mv out.folded profile"
            ),
            // Its file holds the stack memory of every process.
            Self::Perf => format!(
                "trap 'rm -f perf.data' EXIT
                perf record -a -e cpu-clock -F {hertz} --call-graph dwarf -N -B -- sleep {seconds}
                perf script --comms {commands} --max-stack 1024 --no-inline -F comm,ip,sym >profile"
            ),
        }
    }

    /// The file is deleted, since it has the stacks of other processes too.
    pub(crate) fn take_profile(self, directory: &Path) -> Profile {
        let bytes = fs::read(directory.join("profile")).unwrap();
        fs::remove_file(directory.join("profile")).unwrap();
        let text = || String::from_utf8_lossy(&bytes);
        match self {
            Self::Profd | Self::Lightswitch => Profile::from_pprof(&bytes).unwrap(),
            Self::ProfileBee => Profile::from_folded(&text()).unwrap(),
            Self::Perf => Profile::from_folded(&fold_perf_script(&text())).unwrap(),
        }
    }

    /// The name of a sample's process.
    pub(crate) fn command<'a>(self, sample: &Sample<'a>) -> &'a str {
        let first_word = || sample.frames().next()?.name.split(' ').next();
        match self {
            Self::Profd => sample.label("comm"),
            Self::Lightswitch => sample.label("process.name"),
            Self::ProfileBee | Self::Perf => first_word(),
        }
        .unwrap_or_default()
    }
}

/// Each paragraph is a command, and then its frames from the leaf, each after its address.
fn fold_perf_script(text: &str) -> String {
    let fold = |paragraph: &str| {
        let mut lines = paragraph.trim().lines().map(str::trim);
        let command = lines.next()?;
        let frames = lines.rev().filter_map(|line| Some(line.split_once(' ')?.1));
        Some([command].into_iter().chain(frames).collect::<Vec<_>>().join(";") + " 1\n")
    };
    text.split("\n\n").filter_map(fold).collect()
}
