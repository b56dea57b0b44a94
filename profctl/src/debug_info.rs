//! Says what would give names to the code that has none.

use std::{
    fs,
    process::{Command, Stdio},
};

use profd_profile::Overview;

use crate::console::{self, percent};

const TOLERATED_PERCENT: f64 = 5.0;
/// By the `ID` in `/etc/os-release`.
const SERVERS: [(&str, &str); 4] = [
    ("debian", "https://debuginfod.debian.net"),
    ("ubuntu", "https://debuginfod.ubuntu.com"),
    ("fedora", "https://debuginfod.fedoraproject.org"),
    ("arch", "https://debuginfod.archlinux.org"),
];
const ANY_DISTRIBUTION: &str = "https://debuginfod.elfutils.org";

pub(crate) fn advise(overview: &Overview) {
    for (path, value) in &overview.unnamed {
        let share = percent(*value, overview.total.value);
        if share < TOLERATED_PERCENT {
            return;
        }
        let advice = match installation(path) {
            Some(command) => format!("`{command}`, or DEBUGINFOD_URLS={} for the profiler, would name it", server()),
            None => "its debug file would name it, under /usr/lib/debug/.build-id, --symfs or DEBUGINFOD_URLS".to_owned(),
        };
        console::note(format_args!(
            "note: {share:.0}% is in code of {path} that has no symbols; {advice}"
        ));
    }
}

/// The command that installs the debug package for a file, going by this machine's packages.
fn installation(path: &str) -> Option<String> {
    let first_line = |program: &str, arguments: &[&str]| {
        let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().ok()?;
        let text = String::from_utf8(output.stdout).ok().filter(|_| output.status.success())?;
        text.lines().find(|line| !line.starts_with("diversion")).map(str::to_owned)
    };
    // dpkg takes a pattern.
    (!path.contains(['*', '?', '[', '\\'])).then_some(())?;
    // It may know the file by its path from before /usr was merged.
    let mut paths = [path, path.strip_prefix("/usr").unwrap_or(path)].into_iter();
    if let Some(line) = paths.find_map(|path| first_line("dpkg-query", &["--search", "--", path])) {
        return Some(format!("apt install {}", debians_name(line.split([':', ',']).next()?)));
    }
    let package =
        first_line("rpm", &["--query", "--queryformat", "%{NAME}\n", "--file", "--", path])?;
    Some(format!("dnf debuginfo-install {package}"))
}

fn debians_name(package: &str) -> String {
    let interpreter =
        package.trim_start_matches("lib").split('-').next().filter(|it| it.starts_with("python3."));
    match (interpreter, package.split_once("-jre")) {
        _ if package == "libc6" => "libc6-dbg".to_owned(),
        (Some(name), _) | (_, Some((name, _))) => format!("{name}-dbg"),
        _ => format!("{package}-dbgsym"),
    }
}

fn server() -> &'static str {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let id =
        release.lines().find_map(|line| line.strip_prefix("ID=")).map(|it| it.trim_matches('"'));
    SERVERS.iter().find(|(name, _)| Some(*name) == id).map_or(ANY_DISTRIBUTION, |it| it.1)
}
