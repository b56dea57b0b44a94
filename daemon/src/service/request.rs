//! Checks the fields of requests.

use std::time::{Duration, SystemTime};

use profd_profile::{Matcher, Operator, Selector};
use profd_proto::v1::{self, matcher};
use tonic::{Result, Status};

use crate::history::View;

const MAX_MATCHERS: usize = 64;

pub(super) fn view(matchers: Vec<v1::Matcher>, filter: Option<v1::LabelFilter>) -> Result<View> {
    Ok(View { selector: selector(matchers)?, filter })
}

/// `None` if it is empty.
pub(super) fn label(name: String) -> Option<String> {
    Some(name).filter(|name| !name.is_empty())
}

/// 0 means the most.
pub(super) fn limit(given: u32, most: u32) -> usize {
    (if given == 0 { most } else { given.min(most) }) as usize
}

pub(super) fn time(given: prost_types::Timestamp) -> Result<SystemTime> {
    given.try_into().map_err(|error| Status::invalid_argument(format!("{error}")))
}

pub(super) fn selector(matchers: Vec<v1::Matcher>) -> Result<Selector> {
    if matchers.len() > MAX_MATCHERS {
        return Err(Status::invalid_argument(format!(
            "at most {MAX_MATCHERS} matchers are allowed"
        )));
    }
    let decode = |v1::Matcher { label, operator, values }| {
        let operator = match matcher::Operator::try_from(operator) {
            Ok(matcher::Operator::Unspecified | matcher::Operator::Equal) => Operator::Equal,
            Ok(matcher::Operator::NotEqual) => Operator::NotEqual,
            Ok(matcher::Operator::Regex) => Operator::Regex,
            Ok(matcher::Operator::NotRegex) => Operator::NotRegex,
            Err(_) => {
                return Err(Status::invalid_argument(format!("there is no operator {operator}")));
            }
        };
        Matcher::new(&label, operator, values)
            .map_err(|error| Status::invalid_argument(error.to_string()))
    };
    matchers.into_iter().map(decode).collect()
}

pub(super) fn duration(
    field: &str,
    given: Option<prost_types::Duration>,
    least: Duration,
) -> Result<Option<Duration>> {
    let check = |given| {
        let valid = Duration::try_from(given).ok().filter(|&duration| duration >= least);
        valid.ok_or_else(|| {
            Status::invalid_argument(format!("the {field} must be at least {least:?}"))
        })
    };
    given.map(check).transpose()
}

/// An end is `None` if it was left open.
pub(super) fn range(
    given: Option<v1::TimeRange>,
) -> Result<(Option<SystemTime>, Option<SystemTime>)> {
    let given = given.unwrap_or_default();
    let (start, end) = (given.start.map(time).transpose()?, given.end.map(time).transpose()?);
    if start.zip(end).is_some_and(|(start, end)| end <= start) {
        return Err(Status::invalid_argument("the range must end after it starts"));
    }
    Ok((start, end))
}
