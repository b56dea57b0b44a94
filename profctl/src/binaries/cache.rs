//! `profctl cache`: lists, warms and clears the cache of indexed binaries.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use profd_profile::{printable, show_bytes};
use profd_symbols::{Cache, CacheEntry};
use serde_json::json;

use super::options::{Choice, Lookup, indexing, warn_about};
use super::{print_table, stdout};
use crate::console::{warn, write_json};

#[derive(clap::Args)]
#[command(mut_args = |option: clap::Arg| option.global(true), after_help = "\
Examples:
  sudo profctl cache list
  sudo profctl cache warm /opt/app/bin/server /opt/app/lib/*.so
  sudo profctl cache clear")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    lookup: Lookup,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the entries, most recently used first
    #[command(after_help = "Examples:\n  sudo profctl cache list --json")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Index binaries now, so that their first samples are unwound and symbolized at once
    #[command(
        after_help = "Examples:\n  sudo profctl cache warm /opt/app/bin/server /opt/app/lib/*.so"
    )]
    Warm {
        /// ELF or Mach-O files
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        choice: Choice,
    },
    /// Remove every entry. A running daemon rebuilds what it needs
    #[command(after_help = "Examples:\n  sudo profctl cache clear")]
    Clear,
}

pub(super) fn run(args: &Args) -> Result<ExitCode> {
    let cache = args.lookup.cache()?;
    let mut out = stdout();
    let mut status = ExitCode::SUCCESS;
    match &args.action {
        Action::List { json: true } => {
            let describe = |it: &CacheEntry| json!({"kind": it.kind, "size": it.size, "last_used": last_used(it), "build_id": it.build_id, "path": it.path});
            write_json(&mut out, &cache.entries()?.iter().map(describe).collect::<Vec<_>>())?;
        }
        Action::List { json: false } => {
            let entries = cache.entries()?;
            let cells = |it: &CacheEntry| {
                [
                    it.kind.into(),
                    show_bytes(it.size as f64),
                    last_used(it),
                    it.build_id.clone().unwrap_or_default(),
                    it.path.clone().unwrap_or_default(),
                ]
            };
            print_table(
                &mut out,
                ["KIND", "SIZE", "LAST USED", "BUILD-ID", "PATH"],
                entries.iter().map(cells),
            )?;
            let total: u64 = entries.iter().map(|entry| entry.size).sum();
            writeln!(out, "Total: {}", show_bytes(total as f64))?;
        }
        Action::Warm { files, choice } => {
            for path in files {
                match warm(&cache, path, choice) {
                    Ok(outcome) => {
                        writeln!(out, "{}: {outcome}", printable(&path.to_string_lossy()))
                            .and_then(|()| out.flush())?;
                    }
                    Err(error) => {
                        warn(format!("{error:#}"));
                        status = ExitCode::FAILURE;
                    }
                }
            }
        }
        Action::Clear => writeln!(out, "Freed {}", show_bytes(cache.clear()? as f64))?,
    }
    out.flush()?;
    Ok(status)
}

fn warm(cache: &Cache, path: &Path, choice: &Choice) -> Result<&'static str> {
    let source = choice.open(path)?;
    let index = indexing(path, || cache.index(&source, &cache.module_info(&source)?))?;
    warn_about(&index);
    Ok(if index.was_reused() { "already cached" } else { "indexed" })
}

fn last_used(entry: &CacheEntry) -> String {
    jiff::Timestamp::try_from(entry.last_used).map(|time| format!("{time:.0}")).unwrap_or_default()
}
