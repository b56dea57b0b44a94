//! The values of settings, each checked as it is read.

use std::{env, time::Duration};

use anyhow::{Result, anyhow};
use clap::builder::{BoolishValueParser, TypedValueParser};
use profd_query::time::{WINDOW_LENGTHS, duration};
use serde::Deserialize;

use crate::{labels::TASK_LABELS, pipeline::MAX_FREQUENCY};

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "u32")]
pub(super) struct Frequency(pub u32);

impl TryFrom<u32> for Frequency {
    type Error = String;

    fn try_from(hertz: u32) -> Result<Self, String> {
        let is_valid = (1..=MAX_FREQUENCY).contains(&hertz);
        is_valid
            .then_some(Self(hertz))
            .ok_or(format!("the frequency must be from 1 to {MAX_FREQUENCY}"))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Percent(pub f64);

impl TryFrom<f64> for Percent {
    type Error = String;

    fn try_from(percent: f64) -> Result<Self, String> {
        (percent > 0.0 && percent <= 100.0)
            .then_some(Self(percent))
            .ok_or("the budget must be above 0, and at most 100 percent".into())
    }
}

pub(super) fn parse_percent(text: &str) -> Result<Percent, String> {
    let number = text.trim().trim_end_matches('%').parse::<f64>();
    number.map_err(|_| "expected a number, such as 0.5")?.try_into()
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "u32")]
pub(super) struct BufferKib(pub u32);

impl TryFrom<u32> for BufferKib {
    type Error = String;

    fn try_from(kib: u32) -> Result<Self, String> {
        let is_valid = kib.is_power_of_two() && (4..=1 << 20).contains(&kib);
        is_valid
            .then_some(Self(kib))
            .ok_or("a buffer's size must be a power of two from 4 to 1048576".into())
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "u32")]
pub(super) struct Mebibytes(pub u32);

impl Mebibytes {
    pub(super) fn bytes(self) -> usize {
        (self.0 as usize) << 20
    }
}

impl TryFrom<u32> for Mebibytes {
    type Error = String;

    fn try_from(mib: u32) -> Result<Self, String> {
        (mib >= 4).then_some(Self(mib)).ok_or("the limit must be at least 4 MiB".into())
    }
}

/// A divisor of the longest window, so that hosts with different settings share those boundaries.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct WindowLength(pub Duration);

impl TryFrom<String> for WindowLength {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut lengths = WINDOW_LENGTHS.into_iter().map(duration);
        let length = lengths.find(|it| text.trim() == format!("{}s", it.as_secs()));
        length.map(Self).ok_or("the window must be 1s, 5s or 10s")
    }
}

pub(super) fn parse_text<T: TryFrom<String>>(text: &str) -> Result<T, T::Error> {
    text.to_owned().try_into()
}

pub(super) fn parse_number<T: TryFrom<u32, Error = String>>(text: &str) -> Result<T, String> {
    text.trim().parse::<u32>().map_err(|_| "expected a whole number")?.try_into()
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct LabelName(pub String);

impl TryFrom<String> for LabelName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        {
            return Err(format!(
                "{name:?} is not a valid label name; use letters, digits, `_`, `.` and `-`"
            ));
        }
        if TASK_LABELS.contains(&name.as_str()) || profd_profile::SpanId::is_label(&name) {
            return Err(format!("each sample has its own {name} label; choose another name"));
        }
        Ok(Self(name))
    }
}

/// Takes the same words as the daemon's own switches do. Unset or empty is false.
pub(crate) fn switch_from_variable(name: &str) -> Result<bool> {
    env::var_os(name).filter(|word| !word.is_empty()).map_or(Ok(false), |word| {
        let switch = BoolishValueParser::new().parse_ref(&clap::Command::default(), None, &word);
        switch.map_err(|_| anyhow!("{name}: expected true or false"))
    })
}

/// Commas separate these, whereas a flag's value may hold them.
pub(super) fn labels_from_variable() -> Result<Vec<(LabelName, String)>> {
    let list = env::var_os("PROFD_LABEL").unwrap_or_default();
    let labels =
        list.to_string_lossy().split_terminator(',').map(parse_label).collect::<Result<_, _>>();
    labels.map_err(|error| anyhow!("PROFD_LABEL: {error}"))
}

pub(super) fn parse_label(text: &str) -> Result<(LabelName, String), String> {
    let (name, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as region=eu-west")?;
    Ok((name.trim().to_owned().try_into()?, value.to_owned()))
}
