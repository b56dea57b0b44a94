//! A request's range, type and selector, as conditions on the tables.
//!
//! Regular expressions are matched here, against the values that a label has. So they mean the same
//! as in a daemon, and only lists of values reach ClickHouse.

use std::ops::Range;

use profd_profile::{Criteria, Matcher, Operator, ProfileType, Selector, SpanId};
use profd_query::{ErrorKind, Query, TimeRange};

use crate::{
    store::{
        Error, Result, Store, Table,
        rows::{host_id, is_part_of_kind},
        sql,
    },
    time::{DAY, SECOND, SLICE, Seconds, floor, unsigned},
};

const MAX_VALUE_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(crate) struct Scope {
    pub profile_type: ProfileType,
    pub selector: Selector,
    pub range: TimeRange,
    pub slices: Range<Seconds>,
    /// Set: only the windows that arrived then.
    pub arrived: Option<Range<Seconds>>,
    /// The label `host` is decided by the window, and the others by the series.
    hosts: Vec<Values>,
    labels: Vec<(String, Values)>,
}

/// A label has to have one of them, or none of them.
#[derive(Clone)]
struct Values {
    are_wanted: bool,
    list: Vec<String>,
}

impl Values {
    async fn of(store: &Store, matcher: &Matcher, first_day: u64) -> Result<Self> {
        if matcher.is_literal() {
            return Ok(Self {
                are_wanted: matcher.operator() == Operator::Equal,
                list: matcher.values().to_vec(),
            });
        }
        // Those that are listed are the ones that fare differently from a missing label.
        let (are_wanted, mut list, mut bytes) = (!matcher.matches(""), Vec::new(), 0);
        let (value, series) = (sql::label(matcher.label()), store.name(Table::Series));
        let take = |value: String| {
            if matcher.matches(&value) == are_wanted {
                bytes += value.len() + size_of::<String>();
                list.push(value);
            }
            let too_many = Error::TooLarge("a regular expression matches too many values");
            (bytes <= MAX_VALUE_BYTES).then_some(()).ok_or(too_many)
        };
        let sql = format!("SELECT DISTINCT {value} FROM {series} WHERE day >= {first_day}");
        store.server().each(&sql, take).await?;
        Ok(Self { are_wanted, list })
    }

    fn condition(&self, is_listed: &str) -> String {
        format!(" AND {}({is_listed})", if self.are_wanted { "" } else { "NOT " })
    }
}

impl Scope {
    pub(super) async fn new(store: &Store, query: &Query) -> Result<Self> {
        let Query { range, criteria: Criteria { profile_type, selector }, .. } = query.clone();
        if selector.matchers().iter().any(|it| SpanId::is_label(it.label())) {
            return Err(ErrorKind::Precondition.because("a collector keeps no trace or span ids; ask the hosts themselves, with --target or --targets-file").into());
        }
        if profile_type == ProfileType::STORED {
            return Err(ErrorKind::Invalid
                .because("all_types is for a daemon; watch each type by itself")
                .into());
        }
        let second = |time| unsigned(time) / SECOND;
        let first = floor(range.start.map_or(0, second), SLICE).max(store.oldest_kept());
        // A range up to the present also takes the last window of a daemon that has just stopped.
        let last = range.past_end().map_or(second(range.now) + SLICE, second);
        let slices = first..floor(last, SLICE).max(first);
        let (mut hosts, mut labels) = (Vec::new(), Vec::new());
        for matcher in selector.matchers() {
            let values = Values::of(store, matcher, first / DAY).await?;
            match matcher.label() {
                "host" => hosts.push(values),
                label => labels.push((label.to_owned(), values)),
            }
        }
        Ok(Self { profile_type, selector, range, slices, arrived: None, hosts, labels })
    }

    /// Whether it takes whole windows.
    pub(super) fn takes_every_series(&self) -> bool {
        self.labels.is_empty()
    }

    /// Whether the kind of a sample tells if it matches.
    pub(super) fn is_decided_by_kind(&self) -> bool {
        let is_decided = |matcher: &Matcher| match (matcher.label(), matcher.operator()) {
            ("unit", Operator::Regex | Operator::NotRegex) => false,
            ("unit", _) if matcher.values().iter().any(String::is_empty) => false,
            (label, _) => matcher.values().iter().all(|value| is_part_of_kind(label, value)),
        };
        self.arrived.is_none() && self.selector.matchers().iter().all(is_decided)
    }

    /// For the table `windows`.
    pub(super) fn windows(&self) -> String {
        let hosts = self.hosts.iter().map(|it| it.condition(&sql::has_text("host", &it.list)));
        let arrived = self
            .arrived
            .iter()
            .map(|it| format!(" AND arrived >= {} AND arrived < {}", it.start, it.end));
        let (slices, has_type) = (sql::in_slices(&self.slices), sql::has_type(self.profile_type));
        [format!("{slices} AND {has_type}")].into_iter().chain(hosts).chain(arrived).collect()
    }

    /// For the tables `samples` and `totals`; `only` narrows it to some of the slices.
    pub(super) fn samples(&self, store: &Store, only: Option<&[Seconds]>) -> String {
        let only =
            only.map(|slices| format!(" AND {}", sql::has_number("slice", slices.iter().copied())));
        let only = only.unwrap_or_default();
        // The copies decide that too, but this lets the index skip the other hosts.
        let hosts = self.hosts.iter().map(|it| {
            it.condition(&sql::has_number("host_id", it.list.iter().map(|host| host_id(host))))
        });
        let (slices, hosts) = (sql::in_slices(&self.slices), hosts.collect::<String>());
        let committed = store.is_committed(&(self.windows() + &only));
        format!("{slices}{only}{hosts} AND {committed}{}", self.rows(store, "series"))
    }

    /// Further conditions: on `types`, and on a column that holds ids of the table `series`.
    pub(super) fn rows(&self, store: &Store, column: &str) -> String {
        let has_type = format!(" AND {}", sql::has_type(self.profile_type));
        if self.labels.is_empty() {
            return has_type;
        }
        let condition = |(label, values): &(String, Values)| {
            values.condition(&sql::has_text(&sql::label(label), &values.list))
        };
        let conditions: String = self.labels.iter().map(condition).collect();
        format!(
            "{has_type} AND {column} GLOBAL IN (SELECT id FROM {}{conditions})",
            self.series(store)
        )
    }

    /// The rows of the table `series` that may be needed, to go after `FROM`.
    pub(super) fn series(&self, store: &Store) -> String {
        format!("{} WHERE day >= {}", store.name(Table::Series), self.slices.start / DAY)
    }
}
