//! One side of a comparison, as it is typed.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use jiff::ZonedDateTime;

use crate::{
    console::UsageError,
    time::{Moment, Range},
};

pub(super) enum Operand {
    File(PathBuf),
    Range(Range),
}

impl Operand {
    /// `T..T` or `T..`, unless a file has that name. No time has a slash.
    pub(super) fn new(path: &Path, now: &ZonedDateTime) -> Result<Self> {
        let text = path.to_str().filter(|text| !text.contains('/') && !path.exists());
        let Some((since, until)) = text.and_then(|text| text.split_once("..")) else {
            return Ok(Self::File(path.to_owned()));
        };
        let until = Some(until).filter(|until| !until.trim().is_empty());
        match (since.parse::<Moment>(), until.map(str::parse).transpose()) {
            (Ok(since), Ok(until)) => Range::new(since, until, now).map(Self::Range),
            (Err(expected), _) | (_, Err(expected)) => bail!(UsageError(format!(
                "{} is neither a file nor a range T..T: {expected}",
                path.display()
            ))),
        }
    }
}
