//! The options that choose samples.

use anyhow::Result;
use profd_profile::{Matcher, Operator, Selector};

/// The labels that the daemon gives samples by itself.
pub(crate) const STANDARD_LABELS: [&str; 13] = [
    "host",
    "pid",
    "tid",
    "comm",
    "thread",
    "exe",
    "build_id",
    "cgroup",
    "unit",
    "container",
    "container_name",
    "pod",
    "namespace",
];

/// The kernel cuts the names of processes and threads to this many bytes.
const LONGEST_COMM: usize = 15;

#[derive(clap::Args)]
#[command(next_help_heading = "Selecting")]
pub(crate) struct Selection {
    /// Only samples for which this holds: comm=nginx, unit!=cron.service, exe=~.*java or
    /// pod!~test-.* (repeated, all must)
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<Matcher>,
    /// Only this process (repeated, any of them)
    #[arg(short, long, value_name = "N", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Only processes with this name (repeated, any of them)
    #[arg(long, value_name = "NAME")]
    comm: Vec<String>,
}

impl Selection {
    pub(crate) fn selector(&self) -> Result<Selector> {
        let mut matchers = self.conditions.clone();
        for (label, values) in
            [("pid", self.pid.iter().map(u32::to_string).collect()), ("comm", self.comm.clone())]
        {
            if !values.is_empty() {
                matchers.push(Matcher::new(label, Operator::Equal, values)?);
            }
        }
        Ok(matchers.into_iter().collect())
    }
}

/// What to say of a profile without samples.
pub(crate) fn explain_emptiness(selector: &Selector) -> String {
    if selector.is_empty() {
        return "the profile has no samples".to_owned();
    }
    let hint = selector.matchers().iter().find_map(likely_mistake);
    format!("no samples match {selector}{}", hint.unwrap_or_default())
}

fn likely_mistake(matcher: &Matcher) -> Option<String> {
    let label = matcher.label();
    let is_too_long = matcher.values().iter().any(|value| value.len() > LONGEST_COMM);
    match matcher.operator() {
        _ if !STANDARD_LABELS.contains(&label) => Some(format!(
            "; {label} is none of the standard labels ({})",
            STANDARD_LABELS.join(", ")
        )),
        Operator::Equal if is_too_long && matches!(label, "comm" | "thread") => {
            Some(format!("; the kernel keeps only the first {LONGEST_COMM} bytes of a name"))
        }
        Operator::Regex => Some("; a regular expression must match the whole value".to_owned()),
        _ => None,
    }
}
