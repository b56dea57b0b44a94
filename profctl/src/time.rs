//! Durations and times as people type them.

use std::{str::FromStr, time::Duration};

use anyhow::{Result, bail};
use jiff::{
    SignedDuration, Span, SpanRelativeTo, Timestamp, ToSpan, Unit, ZonedDateTime,
    civil::{Date, DateTime, Time},
    tz::TimeZone,
};
use profd_query::{TimeRange, time::Nanos};

use crate::console::{self, UsageError};

const LONGEST: Duration = Duration::from_hours(24 * 365 * 50);

/// `500ms`, `30s`, `30` (seconds), `1h30m` or `7d`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    match duration(&text.trim().to_lowercase()) {
        Some(Duration::ZERO) => Err("a duration must be longer than zero"),
        Some(duration) => Ok(duration),
        None => Err("expected a duration such as 500ms, 30s, 1h30m or 7d"),
    }
}

fn duration(text: &str) -> Option<Duration> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) if text.contains(':') => return None,
        Err(_) => {
            let span: Span = text.parse().ok()?;
            span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()?
        }
    };
    (duration <= LONGEST).then_some(duration)
}

/// A time whose meaning may depend on the present one and on the time zone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Moment {
    Ago(Duration),
    Exact(Timestamp),
    Local(DateTime),
    DaysAgo(i8, Time),
    Clock(Time),
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(&text.trim().to_lowercase()).ok_or(
            "expected a time such as 10m (that long ago), now-1h, 03:12, \"yesterday 03:12\", \
             \"2026-12-25 14:30\", RFC 3339 or Unix seconds",
        )
    }
}

impl Moment {
    fn parse(text: &str) -> Option<Self> {
        if let Some(rest) = text.strip_prefix("now").map(str::trim) {
            let ago = if rest.is_empty() {
                Duration::ZERO
            } else {
                duration(rest.strip_prefix('-')?.trim())?
            };
            return Some(Self::Ago(ago));
        }
        for (word, days) in [("today", 0), ("yesterday", 1)] {
            if let Some(rest) = text.strip_prefix(word).map(str::trim) {
                return Some(Self::DaysAgo(
                    days,
                    if rest.is_empty() { Time::MIN } else { clock(rest)? },
                ));
            }
        }
        if let Ok(seconds) = text.parse() {
            let since_epoch =
                SignedDuration::try_from_secs_f64(seconds).ok().filter(|it| !it.is_negative())?;
            // A float has only six decimals here, and its error could end in the millisecond before.
            let time = Timestamp::from_duration(since_epoch).ok()?;
            return time.round(Unit::Microsecond).ok().map(Self::Exact);
        }
        let date_and_clock = || {
            let (date, time) = text.split_once(' ')?;
            Some(date.parse::<Date>().ok()?.to_datetime(clock(time.trim())?))
        };
        let ago = text.strip_prefix('-').or(text.strip_suffix("ago")).unwrap_or(text);
        (clock(text).map(Self::Clock))
            .or_else(|| text.parse().ok().map(Self::Exact))
            .or_else(|| text.parse().ok().or_else(date_and_clock).map(Self::Local))
            .or_else(|| duration(ago.trim()).map(Self::Ago))
    }

    /// A bare clock time is its first occurrence past `after`, or without one, its latest so far.
    pub(crate) fn resolve(
        self,
        now: &ZonedDateTime,
        after: Option<Timestamp>,
    ) -> Result<Timestamp> {
        let zone = now.time_zone();
        let local = |time: DateTime| {
            zone.to_ambiguous_timestamp(time).unambiguous().map_err(|_| {
                UsageError(format!(
                    "{time} is skipped or repeated when the clocks change; add the offset from UTC, as in {time}+01:00"
                ))
            })
        };
        Ok(match self {
            Self::Ago(duration) => now.timestamp().checked_sub(duration)?,
            Self::Exact(timestamp) => timestamp,
            Self::Local(time) => local(time)?,
            Self::DaysAgo(days, time) => {
                local(now.date().checked_sub(days.days())?.to_datetime(time))?
            }
            Self::Clock(time) => {
                let found = match after {
                    Some(after) => occurrences(time, after, zone).find(|&it| it > after),
                    None => occurrences(time, now.timestamp(), zone)
                        .filter(|&it| it <= now.timestamp())
                        .last(),
                };
                found
                    .ok_or_else(|| UsageError(format!("no day has the time {time}; add a date")))?
            }
        })
    }
}

fn clock(text: &str) -> Option<Time> {
    ["%H:%M:%S%.f", "%H:%M"].into_iter().find_map(|format| Time::strptime(format, text).ok())
}

/// When the clocks show `time` in the days around `near`, in order. They may do so twice in a
/// day, or not at all.
fn occurrences(time: Time, near: Timestamp, zone: &TimeZone) -> impl Iterator<Item = Timestamp> {
    let date = zone.to_datetime(near).date();
    (-2..=2)
        .filter_map(move |days| date.checked_add(days.days()).ok())
        .map(move |date| zone.to_ambiguous_timestamp(date.to_datetime(time)))
        .flat_map(|ambiguous| [ambiguous.earlier(), ambiguous.later()])
        .flatten()
        .filter(move |&timestamp| zone.to_datetime(timestamp).time() == time)
}

/// From `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Range {
    pub(crate) start: Timestamp,
    /// `None` is the present moment, by the daemon's clock.
    pub(crate) end: Option<Timestamp>,
}

impl Range {
    pub(crate) fn new(since: Moment, until: Option<Moment>, now: &ZonedDateTime) -> Result<Self> {
        let start = since.resolve(now, None)?;
        let until = until.filter(|&until| until != Moment::Ago(Duration::ZERO));
        let end = until.map(|until| until.resolve(now, Some(start))).transpose()?;
        if start > now.timestamp() {
            bail!(UsageError(format!(
                "the start is in the future ({}); give an earlier time",
                show(start)
            )));
        }
        if let Some(end) = end.filter(|&end| end <= start) {
            let (start, end) = (show(start), show(end));
            bail!(UsageError(format!("the end ({end}) must be later than the start ({start})")));
        }
        if let seconds @ 1..1_000_000 = start.as_second() {
            console::warn(format_args!(
                "a bare number is Unix seconds; for that long ago, write {seconds}s"
            ));
        }
        Ok(Self { start, end })
    }
}

impl std::fmt::Display for Range {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&show_range(
            self.start,
            self.end.unwrap_or(Timestamp::MAX).min(Timestamp::now()),
        ))
    }
}

/// Times before 1970 or after 2262 become those years.
pub(crate) fn nanos(time: Timestamp) -> Nanos {
    time.as_nanosecond().max(0).try_into().unwrap_or(Nanos::MAX)
}

pub(crate) fn time_range(range: Range) -> TimeRange {
    // One that lies wholly outside those years still has to end after it starts.
    let start = nanos(range.start).min(Nanos::MAX - 1);
    TimeRange::new(Some(start), range.end.map(|end| nanos(end).max(start + 1)))
}

/// To the second, in the client's zone.
pub(crate) fn show(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

/// With its milliseconds, if it has any.
pub(crate) fn show_exactly(time: Timestamp) -> String {
    match time.subsec_millisecond() {
        0 => show(time),
        milliseconds => format!("{}.{milliseconds:03}", show(time)),
    }
}

/// The end has a date only if it lies on another day.
pub(crate) fn show_range(start: Timestamp, end: Timestamp) -> String {
    let show =
        if end.duration_since(start) < SignedDuration::from_secs(5) { show_exactly } else { show };
    let (start, end) = (show(start), show(end));
    let date = start.split_inclusive(' ').next().unwrap_or_default();
    format!("{start} to {}", end.strip_prefix(date).unwrap_or(&end))
}

/// The latest multiple of `step` since the Unix epoch that is not after `time`.
pub(crate) fn floor(time: Timestamp, step: Duration) -> Timestamp {
    let step = i64::try_from(step.as_millis()).unwrap_or(i64::MAX).max(1);
    Timestamp::from_millisecond(time.as_millisecond() / step * step).unwrap_or(time)
}

/// As precisely as a reader cares: `250ms`, `2.5s`, `1h 30m`.
pub(crate) fn show_duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{:.1}s", duration.as_secs_f64()).replace(".0", ""),
        seconds if seconds % 86_400 == 0 => format!("{}d", seconds / 86_400),
        seconds => {
            format!("{:#}", SignedDuration::from_secs(seconds.try_into().unwrap_or(i64::MAX)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Central Europe, where the clocks go back from 03:00 to 02:00 on 25 October 2026.
    fn range(now: &str, since: &str, until: Option<&str>) -> Result<(String, Option<String>)> {
        let now = now
            .parse::<Timestamp>()?
            .to_zoned_datetime(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3")?);
        let range = Range::new(since.parse().unwrap(), until.map(|it| it.parse().unwrap()), &now)?;
        Ok((range.start.to_string(), range.end.map(|end| end.to_string())))
    }

    const NOON: &str = "2026-12-25T12:00:00+01:00";

    #[test]
    fn durations() {
        let valid = [
            ("500ms", 0.5),
            ("30s", 30.),
            ("30", 30.),
            ("0.25", 0.25),
            ("1h30m", 5400.),
            ("7d", 604_800.),
            ("1.5m", 90.),
            (" 2S ", 2.),
        ];
        for (text, seconds) in valid {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs_f64(seconds)), "{text}");
        }
        for text in ["", "0", "0s", "-5", "-5s", "5x", "s", "nan", "inf", "1e30", "1y", "01:00:00"]
        {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn every_spelling_of_a_time() {
        for (text, expected) in [
            ("now", "2026-12-25T11:00:00Z"),
            ("now-1h", "2026-12-25T10:00:00Z"),
            ("Now - 90s", "2026-12-25T10:58:30Z"),
            ("1h30m", "2026-12-25T09:30:00Z"),
            ("-1h", "2026-12-25T10:00:00Z"),
            ("2 days ago", "2026-12-23T11:00:00Z"),
            ("2026-12-24T01:02:03Z", "2026-12-24T01:02:03Z"),
            ("2026-12-24 01:02:03.5-05:00", "2026-12-24T06:02:03.5Z"),
            ("1798000000", "2026-12-23T04:26:40Z"),
            ("1798000000.5", "2026-12-23T04:26:40.5Z"),
            ("1798000000.826", "2026-12-23T04:26:40.826Z"),
            ("2026-12-24 14:30", "2026-12-24T13:30:00Z"),
            ("2026-12-24 4:30", "2026-12-24T03:30:00Z"),
            ("2026-12-24", "2026-12-23T23:00:00Z"),
            ("yesterday 03:12", "2026-12-24T02:12:00Z"),
            ("today", "2026-12-24T23:00:00Z"),
            ("3:12", "2026-12-25T02:12:00Z"),
            ("03:12:30", "2026-12-25T02:12:30Z"),
            ("23:00", "2026-12-24T22:00:00Z"),
        ] {
            assert_eq!(range(NOON, text, None).unwrap().0, expected, "{text}");
        }
        for text in ["", "soon", "now+1h", "25:00", "12/24/2026", "yesterday noon", "-5", "1e30"] {
            assert!(text.parse::<Moment>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_clock_time_ends_a_range_at_its_first_chance() {
        let end = |since, until| range(NOON, since, Some(until)).unwrap().1;
        assert_eq!(end("23:50", "00:10").unwrap(), "2026-12-24T23:10:00Z");
        assert_eq!(end("yesterday 03:00", "03:30").unwrap(), "2026-12-24T02:30:00Z");
        assert_eq!(end("1h", "now"), None);
    }

    #[test]
    fn changing_clocks() {
        assert_eq!(range("2026-10-25T12:00Z", "02:30", None).unwrap().0, "2026-10-25T01:30:00Z");
        assert_eq!(range("2026-03-29T12:00Z", "02:30", None).unwrap().0, "2026-03-28T01:30:00Z");
        assert!(
            range(NOON, "2026-10-25 02:30", None)
                .unwrap_err()
                .to_string()
                .contains("add the offset")
        );
    }

    #[test]
    fn empty_ranges_are_refused() {
        assert!(range(NOON, "1h", Some("2h")).unwrap_err().is::<UsageError>());
        assert!(range(NOON, "2027-01-01", None).unwrap_err().is::<UsageError>());
    }
}
