//! `profctl classify`: counts an instruction trace by innermost function.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use profd_profile::printable;
use profd_symbols::{Index, demangle};

use super::address::{self, Line};
use super::{options::Executable, stdout};
use crate::console::warn;

const UNKNOWN: &str = "[unknown]";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl classify -e firmware.elf trace.txt
  simulator --trace | profctl classify -e firmware.elf --json")]
pub(crate) struct Args {
    #[command(flatten)]
    executable: Executable,
    /// One address a line, in hex, as the binary states them [default: standard input]
    trace: Option<PathBuf>,
    /// Print one JSON object from name to count
    #[arg(long)]
    json: bool,
    /// Leave Rust and C++ names mangled
    #[arg(long)]
    no_demangle: bool,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let (name, input): (_, Box<dyn Read>) = match &args.trace {
        Some(path) if path.as_os_str() != "-" => (
            path.display().to_string(),
            Box::new(File::open(path).with_context(|| format!("cannot open {}", path.display()))?),
        ),
        _ => ("standard input".into(), Box::new(io::stdin())),
    };
    let index = args.executable.index()?;
    let mut counter = Counter::new(&index);
    counter
        .read(BufReader::with_capacity(64 << 10, input))
        .with_context(|| format!("cannot read {name}"))?;

    let mut counts = BTreeMap::<_, u64>::new();
    for (name, count) in counter.names.iter().zip(counter.counts).filter(|(_, count)| *count > 0) {
        *counts
            .entry(if args.no_demangle { (*name).into() } else { demangle(name) })
            .or_default() += count;
    }
    if counts.len() == 1 && counts.contains_key(UNKNOWN) {
        warn(
            "no address lies in a known function: check that the binary has symbols, and subtract its load address from the trace",
        );
    }
    let mut out = stdout();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&counts)?)?;
    } else {
        let total: u64 = counts.values().sum();
        let mut rows = Vec::from_iter(counts);
        rows.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        writeln!(out, "{:>12} {:>7}  FUNCTION", "COUNT", "SHARE")?;
        for (name, count) in rows {
            writeln!(
                out,
                "{count:>12} {:>6.2}%  {}",
                100.0 * count as f64 / total as f64,
                printable(&name)
            )?;
        }
    }
    Ok(out.flush()?)
}

/// The address space, cut wherever the innermost function changes.
struct Counter<'a> {
    /// Ascending, from 0.
    starts: Vec<u64>,
    names: Vec<&'a str>,
    counts: Vec<u64>,
    /// The piece in which each of some equally wide buckets starts, to shorten the search.
    buckets: Vec<usize>,
    bucket_shift: u32,
    lowest: u64,
}

impl<'a> Counter<'a> {
    fn new(index: &'a Index) -> Self {
        let mut pieces = vec![(0, UNKNOWN)];
        for (range, mut frames) in index.ranges() {
            let name = frames.next().map_or(UNKNOWN, |frame| frame.name);
            pieces.pop_if(|(start, _)| *start == range.start.0);
            if pieces.last().is_none_or(|(_, last)| *last != name) {
                pieces.push((range.start.0, name));
            }
            pieces.push((range.end.0, UNKNOWN));
        }
        let (starts, names): (Vec<_>, Vec<_>) = pieces.into_iter().unzip();
        let lowest = starts.get(1).copied().unwrap_or(0);
        let width = starts[starts.len() - 1].saturating_sub(lowest);
        let bucket_shift = (width / starts.len() as u64).max(1).ilog2();
        let piece_at = |bucket: u64| {
            starts.partition_point(|&start| start <= lowest + (bucket << bucket_shift)) - 1
        };
        let buckets = (0..=width >> bucket_shift).map(piece_at).chain([starts.len() - 1]).collect();
        Self { counts: vec![0; starts.len()], starts, names, buckets, bucket_shift, lowest }
    }

    fn read(&mut self, input: impl BufRead) -> Result<()> {
        address::for_each_line(input, |line, number, _| {
            match address::parse(line) {
                Line::Address(address) => self.count(address),
                Line::Blank => {}
                Line::Invalid if line.contains(&0) => {
                    bail!("line {number} is not plain text; save the trace as ASCII or UTF-8")
                }
                Line::Invalid => {
                    bail!("line {number} is not one address in hex: {}", address::quote(line))
                }
            }
            Ok(())
        })
    }

    #[inline]
    fn count(&mut self, address: u64) {
        let bucket = address
            .checked_sub(self.lowest)
            .and_then(|offset| usize::try_from(offset >> self.bucket_shift).ok());
        let (first, last) = match bucket.and_then(|bucket| self.buckets.get(bucket..)) {
            Some(&[first, last, ..]) => (first, last),
            _ => (0, self.starts.len() - 1),
        };
        self.counts
            [first + self.starts[first + 1..=last].partition_point(|&start| start <= address)] += 1;
    }
}
