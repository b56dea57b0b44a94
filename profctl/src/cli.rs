//! The tree of commands, and the completions and man pages made from it.

use std::{env, fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{
    CommandFactory, Parser, Subcommand,
    error::{ContextKind, ContextValue, ErrorKind},
};
use clap_complete::Shell;
use profd_profile::printable;

use crate::{
    annotate, binaries, changes, console, diff, doctor, dump, events, follow_up, labels, query,
    record, report, status, timeline, top, web,
};

/// Shows where CPU time, waiting and memory go, as whole stacks with names
#[derive(Parser)]
#[command(name = "profctl", version, propagate_version = true, max_term_width = 100)]
#[command(after_help = "\
Examples:
  sudo profctl top                          What is hot right now
  sudo profctl web                          The same in a browser, with the history
  sudo profctl record -o make.svg -- make   A flame graph of one command
  profctl query --since 10m --comm nginx    What the daemon saw earlier
  profctl changes --since 1d                The steps and spikes, and their functions
  profctl diff 25h..24h 1h..now             What changed since yesterday
  profctl report profile.pb.gz              Read a saved profile
  profctl annotate parse                    The hot lines of one function
  sudo profctl dump -p 1234                 Where a hung process is")]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Top(top::Top),
    Web(web::Web),
    Record(record::Record),
    Query(query::Query),
    Timeline(timeline::Timeline),
    Changes(changes::Changes),
    Events(events::Events),
    Labels(labels::Labels),
    Report(report::Report),
    Diff(diff::Diff),
    Annotate(annotate::Annotate),
    Dump(dump::Dump),
    Status(status::Status),
    Doctor(doctor::Doctor),
    #[command(flatten)]
    Binaries(binaries::Command),
    /// Print a script that completes profctl's arguments in a shell
    #[command(after_help = "\
Examples:
  profctl completions bash > ~/.local/share/bash-completion/completions/profctl")]
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Write a man page for each command
    #[command(after_help = "\
Examples:
  profctl man ~/.local/share/man/man1")]
    Man {
        /// Where the pages go
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
}

impl Cli {
    /// From this process's arguments. It exits if they are wrong.
    pub(crate) fn read() -> Self {
        Self::try_parse().unwrap_or_else(|mut error| {
            let is_record = env::args_os().nth(1).is_some_and(|it| it == "record");
            if let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg)
                && error.kind() == ErrorKind::UnknownArgument
                && is_record
                && !word.starts_with('-')
            {
                let words: Vec<_> =
                    std::env::args_os().map(|it| it.to_string_lossy().into_owned()).collect();
                let command =
                    shlex::try_join(words.iter().map(String::as_str).skip_while(|it| it != word));
                let tip = format!(
                    "to record a command, put -- before it: profctl record -- {}",
                    printable(&command.unwrap_or_default())
                );
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
            }
            error.exit()
        })
    }

    pub(crate) fn run(self) -> Result<ExitCode> {
        match self.command {
            Command::Top(top) => block_on(top.run())?,
            Command::Record(record) => return block_on(record.run()),
            Command::Query(query) => block_on(query.run())?,
            Command::Timeline(timeline) => {
                block_on(timeline.run(&follow_up::flags(&Self::command().get_matches())))?;
            }
            Command::Web(web) => {
                block_on(web.run(follow_up::connection_flags(&Self::command().get_matches())))?;
            }
            Command::Changes(changes) => {
                block_on(changes.run(&follow_up::flags(&Self::command().get_matches())))?;
            }
            Command::Events(events) => {
                block_on(events.run(&follow_up::connection_flags(&Self::command().get_matches())))?;
            }
            Command::Labels(labels) => block_on(labels.run())?,
            Command::Diff(diff) => block_on(diff.run())?,
            Command::Annotate(annotate) => block_on(annotate.run())?,
            Command::Dump(dump) => block_on(dump.run())?,
            Command::Doctor(doctor) => block_on(doctor.run())?,
            Command::Report(report) => block_on(report.run())?,
            Command::Status(status) => block_on(status.run())?,
            Command::Binaries(command) => return command.run(),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "profctl", &mut script);
                console::print(script)?;
            }
            Command::Man { directory } => fs::create_dir_all(&directory)
                .and_then(|()| clap_mangen::generate_to(Self::command(), &directory))
                .with_context(|| format!("cannot write man pages to {}", directory.display()))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // Dropping it would wait for whatever an embedded sampler is still indexing.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn definitions_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_command_shows_examples() {
        for command in Cli::command().get_subcommands_mut() {
            let help = command.render_long_help().to_string();
            assert!(help.contains("Example"), "{} has no examples", command.get_name());
        }
    }
}
