//! The fields of requests, and the limits that they are held to.

use std::time::{Duration, SystemTime};

use profd_profile::{Criteria, Matcher, Operator, ProfileType, STATE, Selector};
use profd_proto::v1::{self, matcher};
use tonic::{Result, Status};

/// The most entries in a `ListLabelsResponse`.
pub const MAX_LABEL_ENTRIES: u32 = 10_000;
/// The most series in a `TimelineResponse`.
pub const MAX_SERIES: u32 = 100;
/// The most steps in each of them.
pub const MAX_STEPS: u32 = 2000;
const MAX_MATCHERS: usize = 64;
/// Leaves room under the 4 MiB that clients accept.
const MAX_ENTRIES_BYTES: usize = 3 << 20;
/// What a label's entry takes beside its text.
pub const ENTRY_BYTES: usize = 80;

/// The first of `ranked` that `limit` and the size of a message allow, without the empty text.
pub fn list_of_labels(
    ranked: impl IntoIterator<Item = v1::LabelEntry>,
    limit: usize,
    nanoseconds: u64,
    profile_type: ProfileType,
) -> v1::ListLabelsResponse {
    let profile_type = encode_type(profile_type);
    let mut list = v1::ListLabelsResponse { nanoseconds, profile_type, ..<_>::default() };
    let mut bytes = 0;
    for entry in ranked.into_iter().filter(|entry| !entry.text.is_empty()) {
        bytes += entry.text.len() + ENTRY_BYTES;
        if list.entries.len() < limit && bytes <= MAX_ENTRIES_BYTES {
            list.entries.push(entry);
        } else {
            list.omitted += 1;
        }
    }
    list
}

/// Whether a profile keeps this label.
pub fn keeps(profile_type: ProfileType, filter: Option<&v1::LabelFilter>, label: &str) -> bool {
    (profile_type == ProfileType::Wall && label == STATE)
        || filter
            .is_none_or(|filter| filter.names.iter().any(|name| name == label) != filter.exclude)
}

/// `None` if it is empty.
pub fn label(name: String) -> Option<String> {
    Some(name).filter(|name| !name.is_empty())
}

/// 0 means the most.
pub fn limit(given: u32, most: u32) -> usize {
    (if given == 0 { most } else { given.min(most) }) as usize
}

pub fn time(given: prost_types::Timestamp) -> Result<SystemTime> {
    given.try_into().map_err(|error| Status::invalid_argument(format!("{error}")))
}

/// Why a range that has history has no off-CPU time.
pub const NOT_COLLECTED: &str = "off-CPU time was not collected then; set `off_cpu = true` in profd.toml to keep it from now on, or use `profctl record --off-cpu`";

pub fn profile_type(given: i32) -> Result<ProfileType> {
    match v1::ProfileType::try_from(given) {
        Ok(v1::ProfileType::Unspecified | v1::ProfileType::Cpu) => Ok(ProfileType::Cpu),
        Ok(v1::ProfileType::OffCpu) => Ok(ProfileType::OffCpu),
        Ok(v1::ProfileType::Wall) => Ok(ProfileType::Wall),
        Err(_) => Err(Status::invalid_argument(format!("there is no profile type {given}"))),
    }
}

/// The reverse of [`profile_type`].
pub fn encode_type(profile_type: ProfileType) -> i32 {
    i32::from(match profile_type {
        ProfileType::Cpu => v1::ProfileType::Cpu,
        ProfileType::OffCpu => v1::ProfileType::OffCpu,
        ProfileType::Wall => v1::ProfileType::Wall,
    })
}

pub fn criteria(of_type: i32, matchers: Vec<v1::Matcher>) -> Result<Criteria> {
    Ok(Criteria { profile_type: profile_type(of_type)?, selector: selector(matchers)? })
}

fn selector(matchers: Vec<v1::Matcher>) -> Result<Selector> {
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

/// The reverse of [`criteria`], for one matcher.
pub fn encode(matcher: &Matcher) -> v1::Matcher {
    let operator = match matcher.operator() {
        Operator::Equal => matcher::Operator::Equal,
        Operator::NotEqual => matcher::Operator::NotEqual,
        Operator::Regex => matcher::Operator::Regex,
        Operator::NotRegex => matcher::Operator::NotRegex,
    };
    v1::Matcher {
        label: matcher.label().to_owned(),
        operator: operator.into(),
        values: matcher.values().to_vec(),
    }
}

pub fn duration(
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
pub fn range(given: Option<v1::TimeRange>) -> Result<(Option<SystemTime>, Option<SystemTime>)> {
    let given = given.unwrap_or_default();
    let (start, end) = (given.start.map(time).transpose()?, given.end.map(time).transpose()?);
    if start.zip(end).is_some_and(|(start, end)| end <= start) {
        return Err(Status::invalid_argument("the range must end after it starts"));
    }
    Ok((start, end))
}
