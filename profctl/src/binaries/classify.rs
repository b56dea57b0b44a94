//! `profctl classify`: counts an instruction trace by innermost function.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use profd_profile::printable;
use profd_symbols::demangle;

use super::address::{self, Line};
use super::{counter::Counter, options::Executable, stdout};
use crate::console::{warn, write_json};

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
    let mut counter =
        Counter::new(index.ranges().filter_map(|(range, mut frames)| {
            Some((range.start.0..range.end.0, frames.next()?.name))
        }));
    read(&mut counter, BufReader::with_capacity(64 << 10, input))
        .with_context(|| format!("cannot read {name}"))?;

    let mut counts = BTreeMap::<_, u64>::new();
    for (name, count) in counter.finish() {
        let name = name.unwrap_or(UNKNOWN);
        *counts.entry(if args.no_demangle { name.into() } else { demangle(name) }).or_default() +=
            count;
    }
    if counts.len() == 1 && counts.contains_key(UNKNOWN) {
        warn(
            "no address lies in a known function: check that the binary has symbols, and subtract its load address from the trace",
        );
    }
    let mut out = stdout();
    if args.json {
        write_json(&mut out, &counts)?;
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

fn read(counter: &mut Counter<'_>, input: impl BufRead) -> Result<()> {
    address::for_each_line(input, |line, number, _| {
        match address::parse(line) {
            Line::Address(address) => counter.add(address),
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
