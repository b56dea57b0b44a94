//! The process filter: which units, cgroups and executables are sampled.

use std::{
    fmt::{self, Display},
    fs::canonicalize,
};

use anyhow::{Result, ensure};
use serde::Deserialize;

/// What the sampler's keys have room for, with the marks that it adds.
const MAX_BYTES: usize = 240;
const UNIT_TYPES: [&str; 6] = ["service", "scope", "slice", "socket", "mount", "swap"];

/// A process is sampled if any pattern matches it, or if there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ProcessFilter {
    pub units: Vec<Unit>,
    pub cgroups: Vec<CgroupPath>,
    pub executables: Vec<Executable>,
}

impl ProcessFilter {
    pub(super) const MAX_PATTERNS: usize = 1000;

    /// A process runs a link's target, so those of the executables are added.
    pub(crate) fn new(
        units: Vec<Unit>,
        cgroups: Vec<CgroupPath>,
        mut executables: Vec<Executable>,
    ) -> Result<Self> {
        ensure!(
            units.len() + cgroups.len() + executables.len() <= Self::MAX_PATTERNS,
            "over {} units, cgroups and executables are listed; give a slice, a directory or a `*`",
            Self::MAX_PATTERNS
        );
        for target in executables.iter().filter_map(Executable::target).collect::<Vec<_>>() {
            if !executables.contains(&target) {
                executables.push(target);
            }
        }
        Ok(Self { units, cgroups, executables })
    }
}

/// A name, or a path without a final `/`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    pub text: String,
    /// It ended in `*`.
    pub is_prefix: bool,
}

impl Pattern {
    fn parse(given: &str) -> Result<Self, String> {
        let given = given.trim();
        let (text, is_prefix) = given.strip_suffix('*').map_or((given, false), |it| (it, true));
        let is_path = text.starts_with('/');
        let text = if is_path && !is_prefix { text.trim_end_matches('/') } else { text };
        let has_detour = ["//", "/./", "/../"].iter().any(|detour| {
            text.contains(detour) || !is_prefix && format!("{text}/").ends_with(detour)
        });
        let fault = if given.is_empty() {
            "is empty".to_owned()
        } else if text.len() > MAX_BYTES {
            format!("is over {MAX_BYTES} bytes long; give its start, and then a `*`")
        } else if text.contains(['*', '?', '[', '\0']) {
            "has a wildcard other than a `*` at its end".to_owned()
        } else if has_detour {
            "has `//`, `.` or `..` in it; give the plain path".to_owned()
        } else {
            return Ok(Self { text: text.to_owned(), is_prefix });
        };
        Err(format!("{given:?} {fault}"))
    }

    /// The root is the path without any text.
    pub(crate) fn is_path(&self) -> bool {
        self.text.starts_with('/') || self.text.is_empty() && !self.is_prefix
    }
}

impl Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (self.text.as_str(), self.is_prefix) {
            (text, true) => write!(out, "{text}*"),
            ("", false) => out.write_str("/"),
            (text, false) => out.write_str(text),
        }
    }
}

/// A systemd unit's full name, or the start of one.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Unit(pub Pattern);

impl TryFrom<String> for Unit {
    type Error = String;

    fn try_from(given: String) -> Result<Self, String> {
        let mut pattern = Pattern::parse(&given)?;
        if given.contains('/') {
            return Err(format!("{given:?} is not a unit's name; a path belongs in only_cgroups"));
        }
        match pattern.text.rsplit_once('.') {
            _ if pattern.is_prefix => {}
            Some((_, kind)) if UNIT_TYPES.contains(&kind) => {}
            Some((_, "target" | "timer" | "path" | "device" | "automount")) => {
                return Err(format!("{given:?} has no processes; name the service that it starts"));
            }
            _ => pattern.text.push_str(".service"),
        }
        if let Some(template) = pattern.text.strip_suffix("@.service") {
            pattern = Pattern { text: format!("{template}@"), is_prefix: true };
        }
        Ok(Self(pattern))
    }
}

/// From the root of a hierarchy.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct CgroupPath(pub Pattern);

impl TryFrom<String> for CgroupPath {
    type Error = String;

    fn try_from(given: String) -> Result<Self, String> {
        let pattern = Pattern::parse(&given)?;
        (pattern.is_path() && !pattern.text.starts_with("/sys/fs/cgroup"))
            .then_some(Self(pattern))
            .ok_or(format!(
                "{given:?} is no cgroup's path as /proc/PID/cgroup has it, such as /system.slice"
            ))
    }
}

/// A file's name, or the path of a file or a directory.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Executable(pub Pattern);

impl Executable {
    fn target(&self) -> Option<Self> {
        let Pattern { text, is_prefix } = Some(&self.0).filter(|it| it.is_path())?;
        let target = if *is_prefix {
            let (directory, start) = text.rsplit_once('/')?;
            canonicalize(directory).ok()?.join(format!("{start}*"))
        } else {
            canonicalize(text).ok()?
        };
        target.into_os_string().into_string().ok()?.try_into().ok()
    }
}

impl TryFrom<String> for Executable {
    type Error = String;

    fn try_from(given: String) -> Result<Self, String> {
        let pattern = Pattern::parse(&given)?;
        (pattern.is_path() || !pattern.text.contains('/'))
            .then_some(Self(pattern))
            .ok_or(format!("{given:?} is a relative path; give the whole path, or only the name"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_completed_as_systemctl_does() {
        for (given, expected) in [
            (" nginx ", "nginx.service"),
            ("php8.2-fpm", "php8.2-fpm.service"),
            ("user.slice", "user.slice"),
            ("getty@.service", "getty@*"),
            ("getty@", "getty@*"),
            ("docker-*", "docker-*"),
        ] {
            assert_eq!(Unit::try_from(given.to_owned()).unwrap().0.to_string(), expected);
        }
    }

    #[test]
    fn paths_lose_their_final_slash() {
        for (given, expected) in [("/", "/"), ("/a/", "/a"), ("/a/*", "/a/*"), ("/a/.*", "/a/.*")] {
            assert_eq!(CgroupPath::try_from(given.to_owned()).unwrap().0.to_string(), expected);
        }
    }

    #[test]
    fn a_link_before_a_wildcard_is_followed() {
        let scratch = tempfile::tempdir().unwrap();
        let root = canonicalize(scratch.path()).unwrap();
        std::fs::create_dir(root.join("usr")).unwrap();
        std::os::unix::fs::symlink("usr", root.join("bin")).unwrap();
        let [given, target] = ["bin/python*", "usr/python*"]
            .map(|path| Executable::try_from(root.join(path).display().to_string()).unwrap());
        let filter = ProcessFilter::new(vec![], vec![], vec![given.clone()]).unwrap();
        assert_eq!(filter.executables, [given, target]);
    }

    #[test]
    fn a_pattern_that_could_never_match_is_refused() {
        for given in ["", "a*b", "/system.slice", "backup.timer", &"a".repeat(241)] {
            assert!(Unit::try_from(given.to_owned()).is_err(), "{given}");
        }
        for given in ["", "system.slice", "/sys/fs/cgroup/a", "/a//b", "/a/..", "/a/?"] {
            assert!(CgroupPath::try_from(given.to_owned()).is_err(), "{given}");
        }
        for given in [" ", "bin/app", "./app", "/opt/*/app"] {
            assert!(Executable::try_from(given.to_owned()).is_err(), "{given}");
        }
    }
}
