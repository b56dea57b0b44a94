//! The command-line client of profd.

mod binaries;
mod cache_dir;
mod cli;
mod console;
mod daemon;
mod diff;
mod doctor;
mod follow_up;
mod input;
mod interrupts;
mod labels;
mod losses;
mod output;
mod progress;
mod query;
mod record;
mod report;
mod selection;
mod status;
mod summary;
mod table;
mod time;
mod timeline;
mod top;
mod user;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    profd::run_helper_if_asked();
    match cli::Cli::parse().run() {
        Ok(code) => code,
        Err(error) if console::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            console::error(&error);
            console::exit_code(&error)
        }
    }
}
