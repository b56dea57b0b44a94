//! The command-line client of profd.

mod annotate;
mod annotation;
mod binaries;
mod binary_files;
mod cache_dir;
mod calls;
mod changes;
mod cli;
mod console;
mod daemon;
mod debug_info;
mod diff;
mod doctor;
mod dump;
mod events;
mod follow_up;
mod input;
mod interrupts;
mod labels;
mod losses;
mod origin;
mod output;
mod progress;
mod query;
mod record;
mod report;
mod results;
mod rights;
mod selection;
mod status;
mod summary;
mod table;
mod time;
mod timeline;
mod top;
mod user;
mod view;
mod web;

use std::process::ExitCode;

fn main() -> ExitCode {
    profd::run_helper_if_asked();
    match cli::Cli::read().run() {
        Ok(code) => code,
        Err(error) if console::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            console::error(&error);
            console::exit_code(&error)
        }
    }
}
