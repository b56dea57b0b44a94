//! `profctl` as users run it, against a fake daemon and on saved profiles.

mod annotate;
mod browser;
mod diff;
mod errors;
mod fake;
mod history;
mod other_files;
mod outside;
mod real;
mod record;
mod report;
mod run;
mod status;
mod terminal;
mod top;
mod types;
mod workload;
