//! What a request asks for, held to its limits.

use std::{fmt::Display, str::FromStr};

use profd_profile::{Criteria, Direction, Frames, Matcher, Naming, StackFilter, View};
use profd_query::{
    Error, ErrorKind, Query, Result, TimeRange,
    time::{MILLISECOND, Nanos},
};

const MAX_PARAMETERS: usize = 64;
const MAX_BYTES: usize = 16 << 10;
const NAMES: [&str; 23] = [
    "token",
    "from",
    "to",
    "base_from",
    "base_to",
    "type",
    "where",
    "focus",
    "ignore",
    "exclude",
    "frames",
    "lines",
    "hide_kernel",
    "group_by",
    "step",
    "max_steps",
    "inverted",
    "callers",
    "callees",
    "function",
    "search",
    "sort",
    "format",
];

pub(crate) struct Parameters(Vec<(String, String)>);

pub(crate) fn invalid(name: &str, cause: impl Display) -> Error {
    ErrorKind::Invalid.because(format!("{name}: {cause}"))
}

impl Parameters {
    pub(crate) fn new(all: Vec<(String, String)>) -> Result<Self> {
        if all.len() > MAX_PARAMETERS || all.iter().map(|it| it.1.len()).sum::<usize>() > MAX_BYTES
        {
            return Err(ErrorKind::Invalid.because(format!(
                "at most {MAX_PARAMETERS} parameters of {} KiB in all are allowed",
                MAX_BYTES >> 10
            )));
        }
        match all.iter().find(|it| !NAMES.contains(&&*it.0)) {
            Some((name, _)) => {
                Err(invalid(name, format!("there is no such parameter, only {}", NAMES.join(", "))))
            }
            None => Ok(Self(all)),
        }
    }

    pub(crate) fn all<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Vec<T>> {
        let given = self.0.iter().filter(|it| it.0 == name);
        given.map(|it| it.1.parse().map_err(|cause| invalid(name, cause))).collect()
    }

    pub(crate) fn one<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.all(name)?.pop())
    }

    pub(crate) fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.one(name)?.ok_or_else(|| invalid(name, "it is missing"))
    }

    pub(crate) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.one(name)?.unwrap_or(false))
    }

    /// The position of its value among `choices`, of which the first is the default.
    pub(crate) fn choice(&self, name: &str, choices: &[&str]) -> Result<usize> {
        let position = |given: String| choices.iter().position(|it| *it == given);
        self.one(name)?
            .map_or(Some(0), position)
            .ok_or_else(|| invalid(name, format!("expected {}", choices.join(" or "))))
    }

    fn range(&self, names: [&str; 2]) -> Result<TimeRange> {
        let time =
            |name| Ok(self.one::<Nanos>(name)?.map(|it| it.max(0).saturating_mul(MILLISECOND)));
        let (start, end) = (time(names[0])?, time(names[1])?);
        if start.zip(end).is_some_and(|(start, end)| end <= start) {
            return Err(invalid(names[1], "the range must end after it starts"));
        }
        Ok(TimeRange::new(start, end))
    }

    pub(crate) fn query(&self) -> Result<Query> {
        let selector = self.all::<Matcher>("where")?.into_iter().collect();
        let criteria = Criteria { profile_type: self.one("type")?.unwrap_or_default(), selector };
        Ok(Query { range: self.range(["from", "to"])?, criteria, with_times: false })
    }

    /// What the query is compared with.
    pub(crate) fn baseline(&self) -> Result<Option<Query>> {
        let (range, query) = (self.range(["base_from", "base_to"])?, self.query()?);
        Ok(range.start.or(range.end).map(|_| Query { range, ..query }))
    }

    pub(crate) fn stacks(&self) -> Result<StackFilter> {
        Ok(StackFilter { focus: self.all("focus")?, ignore: self.all("ignore")? })
    }

    pub(crate) fn view(&self) -> Result<View> {
        Ok(View {
            stacks: self.stacks()?,
            frames: [Frames::App, Frames::All][self.choice("frames", &["app", "all"])?],
            exclude: self.all("exclude")?,
            hide_kernel: self.flag("hide_kernel")?,
            naming: if self.flag("lines")? { Naming::Lines } else { Naming::Functions },
        })
    }

    pub(crate) fn calls(&self) -> Result<Option<(String, Direction)>> {
        let callers = self.one("callers")?.map(|it| (it, Direction::Callers));
        Ok(callers.or(self.one("callees")?.map(|it| (it, Direction::Callees))))
    }
}
