//! The command-line client of profd.

mod binaries;
mod breakdown;
mod cache_dir;
mod cli;
mod console;
mod daemon;
mod interrupts;
mod output;
mod query;
mod record;
mod report;
mod selection;
mod status;
mod summary;
mod table;
mod time;
mod top;
mod user;

use std::process::ExitCode;

use clap::Parser;

use crate::console::UsageError;

fn main() -> ExitCode {
    profd_symbols::run_worker_if_asked();
    match cli::Cli::parse().run() {
        Ok(code) => code,
        Err(error) if console::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            console::note(format_args!("error: {error:#}"));
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    }
}
