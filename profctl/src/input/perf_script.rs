//! The text of `perf script`: a line for each sample, and then one for each of its frames.

use std::{sync::LazyLock, time::Duration};

use anyhow::{Context, Result};
use profd_profile::{LocationId, Profile, ProfileBuilder, SourceLine, StackId};
use regex::Regex;

use super::events::Events;

/// `COMM [PID/]TID [CPU] TIME: PERIOD EVENT: REST`, of which `-F` may have left some out.
static SAMPLE: LazyLock<Regex> = LazyLock::new(|| {
    let (time, event) = (r"[0-9]+\.[0-9]+:", r"(?:[0-9]+\s+)?[A-Za-z]\S*:");
    let task = r"\s*(?<comm>\S.*?)\s+(?:(?<pid>-?[0-9]+)/)?(?<tid>-?[0-9]+)\s+(?:\[-?[0-9]+\]\s+)?";
    Regex::new(&format!(r"^{task}(?<middle>{time}(?:\s+{event})?|{event})(?:\s+(?<rest>.*))?$"))
        .expect("the pattern is well-formed")
});

fn lines(text: &str) -> impl Iterator<Item = (&str, usize)> {
    text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty() && !line.starts_with('#'))
}

struct Sample<'a> {
    /// `comm`, `pid` and `tid`.
    labels: [(&'static str, &'a str); 3],
    /// In nanoseconds.
    time: Option<u64>,
    period: Option<u64>,
    event: &'a str,
    rest: &'a str,
}

fn sample(line: &str) -> Option<Sample<'_>> {
    let found = (!line.starts_with('\t')).then(|| SAMPLE.captures(line))??;
    let field = |name| found.name(name).map_or("", |it| it.as_str());
    let labels = ["comm", "pid", "tid"].map(|name| (name, field(name)));
    let mut sample =
        Sample { labels, time: None, period: None, event: "samples", rest: field("rest") };
    for word in field("middle").split_whitespace() {
        match word.strip_suffix(':') {
            None => sample.period = word.parse().ok(),
            Some(event) if event.starts_with(char::is_alphabetic) => sample.event = event,
            Some(time) => {
                sample.time = Duration::try_from_secs_f64(time.parse().ok()?)
                    .ok()?
                    .as_nanos()
                    .try_into()
                    .ok();
            }
        }
    }
    Some(sample)
}

pub(super) fn is_one(text: &str) -> bool {
    lines(text).next().is_some_and(|(line, _)| !line.contains(';') && sample(line).is_some())
}

struct Frame<'a> {
    address: u64,
    /// Empty if it is not known, as is the next.
    symbol: &'a str,
    binary: &'a str,
}

/// `ADDRESS SYMBOL+OFFSET (BINARY)`.
fn frame(line: &str) -> Option<Frame<'_>> {
    let (address, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
    let start = [" (/", " ([", " (inlined)"]
        .iter()
        .filter_map(|it| rest.rfind(it))
        .max()
        .filter(|_| rest.ends_with(')'));
    let (symbol, binary) =
        start.map_or((rest, ""), |at| (&rest[..at], &rest[at + 2..rest.len() - 1]));
    let symbol = symbol.rsplit_once("+0x").map_or(symbol, |it| it.0).trim();
    let [symbol, binary] =
        [symbol, binary].map(|it| if matches!(it, "[unknown]" | "inlined") { "" } else { it });
    Some(Frame { address: u64::from_str_radix(address, 16).ok()?, symbol, binary })
}

pub(super) fn read(text: &str, index: Option<&str>) -> Result<Profile> {
    let mut names = Vec::<String>::new();
    for sample in lines(text).filter_map(|(line, _)| sample(line)) {
        if names.len() < 1000 && !names.iter().any(|it| it == sample.event) {
            names.push(sample.event.to_owned());
        }
    }
    let (mut events, mut builder) = (Events::new(names, index)?, ProfileBuilder::new());
    let mut lines = lines(text).map(|(line, number)| sample(line).ok_or((line, number))).peekable();
    while let Some(Ok(sample)) = lines.next() {
        let mut frames = Vec::new();
        while let Some(Err((line, number))) = lines.next_if(Result::is_err) {
            // With `-F +srcline`, a frame is followed by its file and line.
            let is_source = line.starts_with("  ") && line.contains(':') && !frames.is_empty();
            match frame(line).filter(|_| line.starts_with([' ', '\t'])) {
                None if is_source => {}
                parsed => frames.push(parsed.with_context(|| {
                    format!("line {number}: expected a sample or a frame of `perf script`, such as `4011d6 main+0x16 (/bin/app)`")
                })?),
            }
        }
        if frames.is_empty() {
            frames.extend(frame(sample.rest));
        }
        let at_one_address = |one: &Frame<'_>, next: &Frame<'_>| {
            one.address == next.address && one.binary.is_empty()
        };
        let locations: Vec<_> =
            frames.chunk_by(at_one_address).map(|it| location(&mut builder, it)).collect();
        let stack =
            locations.iter().rev().fold(StackId::EMPTY, |caller, &it| builder.call(caller, it));
        let (series, event) =
            (builder.labels(&sample.labels), events.position(sample.event).unwrap_or_default());
        events.add(&mut builder, (series, stack), event, sample.period, sample.time);
    }
    Ok(events.finish(builder))
}

/// `frames` are inlined into each other.
fn location(builder: &mut ProfileBuilder, frames: &[Frame<'_>]) -> LocationId {
    let Frame { address, symbol, binary } = frames[frames.len() - 1];
    let mapping = match binary {
        _ if address >> 63 == 1 || binary.starts_with("[kernel") => {
            Some(builder.kernel_mapping("[kernel]", ""))
        }
        "" => None,
        path => Some(builder.unread_mapping(path, "")),
    };
    // The address is an offset or not, depending on perf's version and options.
    let unnamed =
        format!("[{}]", binary.rsplit('/').next().unwrap_or(binary).trim_matches(['[', ']']));
    let lines: Vec<_> = if symbol.is_empty() && !binary.is_empty() {
        vec![SourceLine::named(&unnamed)]
    } else {
        frames.iter().map(|frame| SourceLine::named(frame.symbol)).collect()
    };
    builder.location(mapping, 0, &lines)
}
