//! The commands that work on binaries, and need no daemon.

mod address;
mod cache;
mod classify;
mod counter;
mod inspect;
mod names;
mod options;
mod readiness;
mod repair;
mod scopes;
mod symbolize;

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Turn addresses into functions, files and lines, as addr2line does
    Symbolize(symbolize::Args),
    /// Count a trace of addresses by innermost function
    Classify(classify::Args),
    /// Show what a binary holds, and whether it can be unwound and named
    Inspect(inspect::Args),
    /// Rewrite a jitted-*.so whose program headers contradict its sections
    Repair(repair::Args),
    /// List, warm or clear the cache of indexed binaries
    Cache(cache::Args),
}

impl Command {
    pub(crate) fn run(&self) -> Result<ExitCode> {
        match self {
            Self::Symbolize(args) => symbolize::run(args)?,
            Self::Classify(args) => classify::run(args)?,
            Self::Inspect(args) => return inspect::run(args),
            Self::Repair(args) => repair::run(args)?,
            Self::Cache(args) => return cache::run(args),
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn stdout() -> impl Write {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

fn print_table<const N: usize>(
    out: &mut impl Write,
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    out.write_all(crate::table::render(&headings, 0, rows.map(Vec::from)).as_bytes())
}
