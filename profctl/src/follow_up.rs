//! What a command that `profctl` suggests has to repeat of the one that was run.

use clap::{Arg, ArgMatches, Args, Command, parser::ValueSource};
use profd_profile::printable;

use crate::{daemon::Connection, selection::Selection, view::StackOptions};

/// The flags that chose the hosts and the samples, quoted for a shell, each after a blank.
pub(crate) fn flags(matches: &ArgMatches) -> String {
    repeat_all(
        &Connection::augment_args(StackOptions::augment_args(Selection::augment_args(
            Command::default(),
        ))),
        matches,
    )
}

/// Likewise those that chose the hosts.
pub(crate) fn connection_flags(matches: &ArgMatches) -> String {
    repeat_all(&Connection::augment_args(Command::default()), matches)
}

fn repeat_all(choosing: &Command, matches: &ArgMatches) -> String {
    let given = matches.subcommand().map_or(matches, |(_, given)| given);
    let flags: String = choosing.get_arguments().map(|flag| repeat(flag, given)).collect();
    printable(&flags).to_string()
}

fn repeat(flag: &Arg, given: &ArgMatches) -> String {
    let (id, name) = (flag.get_id().as_str(), flag.get_long().unwrap_or_default());
    if !given.ids().any(|it| it == id) || given.value_source(id) != Some(ValueSource::CommandLine) {
        return String::new();
    }
    if !flag.get_action().takes_values() {
        return format!(" --{name}");
    }
    let quoter = shlex::Quoter::new();
    let values = given.get_raw(id).into_iter().flatten().map(|value| value.to_string_lossy());
    // Quoting fails only on a NUL, which no argument has.
    values.filter_map(|value| Some(format!(" --{name}={}", quoter.quote(&value).ok()?))).collect()
}
