//! The options that choose samples.

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use profd_profile::{
    Criteria, Matcher, Operator, ProfileType, STATE, SampleType, SpanId, StackFilter, TASK_LABELS,
    is_standard_label,
};

/// The kernel cuts the names of processes and threads to this many bytes.
const LONGEST_COMM: usize = 15;

#[derive(clap::Args)]
#[command(next_help_heading = "Selecting")]
pub(crate) struct Selection {
    /// What is measured [default: cpu, or what a file holds]
    #[arg(long = "type", value_name = "TYPE", value_parser = type_parser(), ignore_case = true)]
    profile_type: Option<ProfileType>,
    /// Short for --type off-cpu
    #[arg(long, conflicts_with = "profile_type")]
    off_cpu: bool,
    /// Only samples for which this holds: comm=nginx, unit!=cron.service, exe=~.*java or
    /// pod!~test-.* (repeated, all must)
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<Matcher>,
    /// Only this process (repeated, any of them)
    #[arg(short, long, value_name = "N", value_delimiter = ',')]
    pub(crate) pid: Vec<u32>,
    /// Only this process and its descendants (repeated, any of them)
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    tree: Vec<u32>,
    /// Only processes with this name (repeated, any of them)
    #[arg(long, value_name = "NAME")]
    comm: Vec<String>,
}

fn type_parser() -> impl TypedValueParser<Value = ProfileType> {
    let value = |it: ProfileType| PossibleValue::new(it.to_string()).help(it.help());
    PossibleValuesParser::new(ProfileType::all().map(value))
        .try_map(|name| name.parse::<ProfileType>())
}

impl Selection {
    /// `None` if it was left open.
    pub(crate) fn profile_type(&self) -> Option<ProfileType> {
        self.profile_type.or(self.off_cpu.then_some(ProfileType::OFF_CPU))
    }

    pub(crate) fn criteria(&self) -> Result<Criteria> {
        let mut matchers = self.conditions.clone();
        for (label, values) in
            [("pid", self.pid.iter().map(u32::to_string).collect()), ("comm", self.comm.clone())]
        {
            if !values.is_empty() {
                matchers.push(Matcher::new(label, Operator::Equal, values)?);
            }
        }
        if !self.tree.is_empty() {
            matchers.push(Matcher::tree(&self.tree)?);
        }
        let profile_type = self.profile_type().unwrap_or_default();
        Ok(Criteria { profile_type, selector: matchers.into_iter().collect() })
    }
}

const APP_LABEL_HINT: &str = "an application's own needs --app-label in a recording, and app_labels in profd.toml for the history";

/// What to say of a profile without samples.
pub(crate) fn explain_emptiness(Criteria { profile_type, selector }: &Criteria) -> String {
    if selector.is_empty() {
        return "the profile has no samples".to_owned();
    }
    let hint = selector.matchers().iter().find_map(|it| likely_mistake(it, *profile_type));
    let hint = hint.or_else(|| {
        (*profile_type == ProfileType::Only(SampleType::Memory))
            .then(|| "; a process that has hardly grown has none".to_owned())
    });
    format!("no samples match {selector}{}", hint.unwrap_or_default())
}

/// What to say of a profile that is empty after `stacks`.
pub(crate) fn explain_no_stacks(criteria: &Criteria, stacks: &StackFilter) -> String {
    match criteria.selector.is_empty() {
        _ if stacks.is_empty() => explain_emptiness(criteria),
        true => format!("no stack is left by {stacks}"),
        false => format!("no stack of {} is left by {stacks}", criteria.selector),
    }
}

/// What to say of a label that no sample has.
pub(crate) fn explain_absence(label: &str) -> String {
    let hint = if is_standard_label(label) { String::new() } else { format!("; {APP_LABEL_HINT}") };
    format!("no sample has the label {label}{hint}")
}

fn likely_mistake(matcher: &Matcher, profile_type: ProfileType) -> Option<String> {
    let label = matcher.label();
    let is_too_long = matcher.values().iter().any(|value| value.len() > LONGEST_COMM);
    match matcher.operator() {
        _ if !is_standard_label(label) => Some(format!(
            "; {label} is none of the standard labels (host, {}, trace_id, span_id), and {APP_LABEL_HINT}",
            TASK_LABELS.join(", ")
        )),
        _ if SpanId::is_label(label) => {
            Some("; a trace_id has 32 hexadecimal digits, and a span_id has 16".to_owned())
        }
        _ if label == STATE && !profile_type.has_waits() => {
            Some("; only time off a CPU has a state, so use --off-cpu or --type wall".to_owned())
        }
        Operator::Equal
            if label == STATE && !matcher.matches("blocked") && !matcher.matches("runnable") =>
        {
            Some("; the states are blocked and runnable".to_owned())
        }
        Operator::Equal if is_too_long && matches!(label, "comm" | "thread") => {
            Some(format!("; the kernel keeps only the first {LONGEST_COMM} bytes of a name"))
        }
        Operator::Equal if label == "container" => Some(
            "; give at least 12 digits of a container's id, or its name as container_name"
                .to_owned(),
        ),
        _ if matcher.tree_roots().next().is_some() => Some(
            "; check the pid, and note that other tools' files do not say who started a process"
                .to_owned(),
        ),
        Operator::Regex => Some("; a regular expression must match the whole value".to_owned()),
        _ => None,
    }
}
