//! `profctl report`.

mod binaries;
mod calls;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Result, bail};
use profd_profile::{Criteria, Direction, Frame, Key, Order, Profile, Weight, is_standard_label};
use regex::Regex;
use serde_json::json;

use self::binaries::Binaries;
use crate::{
    cache_dir::CacheDir,
    console::{self, UsageError},
    input,
    output::OutputOptions,
    progress::Progress,
    selection::{self, Selection},
    summary::{self, Column, View},
    table,
    user::User,
};

/// Print a report of saved profiles, or convert them
///
/// It reads any pprof file and folded text. Several files are added up. Of wall time, --type picks
/// one part.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl report profile.pb.gz
  profctl report profile.pb.gz --sort comm,dso -n
  profctl report profile.pb.gz --callers malloc
  profctl report wall.pb.gz --off-cpu --sort state,symbol
  profctl report a.pb.gz b.pb.gz --symfs ./sysroot -o both.svg")]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
pub(crate) struct Report {
    /// The profiles; - is stdin
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// One row for each combination of comm, pid, tid, dso, symbol (or sym), line or any label
    /// [default: comm,dso,symbol]
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',', conflicts_with = "other_table")]
    sort: Vec<Key>,
    /// Add each row's total with all that it calls, and order by that
    #[arg(long, conflicts_with = "other_table")]
    children: bool,
    /// Add the number of samples, or of waits
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Print at most this many rows
    #[arg(long, value_name = "N", conflicts_with = "other_table")]
    limit: Option<usize>,
    /// List what calls this function; a part of its name will do if no other has it
    #[arg(long, value_name = "FUNCTION", group = "other_table")]
    callers: Option<String>,
    /// List what this function calls
    #[arg(long, value_name = "FUNCTION", group = "other_table")]
    callees: Option<String>,
    /// List the binaries and their build-ids
    #[arg(long, group = "other_table")]
    build_ids: bool,
    /// Give the time of functions with a match in their name to their callers (repeatable)
    #[arg(long, value_name = "REGEX")]
    exclude: Vec<Regex>,
    /// Give the time of static and inlined functions to their callers; reads the binaries
    #[arg(long)]
    hide_static: bool,
    /// Give the kernel's time to the code that called it
    #[arg(long)]
    hide_kernel: bool,
    /// Name frames again from the files under DIR, found by path or build-id, if their ids match
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// Show names as the linker knows them
    #[arg(long)]
    no_demangle: bool,
    #[command(flatten)]
    cache_dir: CacheDir,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: OutputOptions,
}

impl Report {
    pub(crate) async fn run(self) -> Result<()> {
        let asks_for_list = self.build_ids || self.callers.is_some() || self.callees.is_some();
        if asks_for_list && !self.output.json && self.output.takes_stdout() {
            bail!(UsageError(
                "the list and the profile cannot both go to stdout; give -o a file".to_owned()
            ));
        }
        let outputs = self.output.prepare(None, User::behind_sudo())?;
        let selector = self.selection.criteria()?.selector;
        let files = input::read_all(&self.files, self.selection.profile_type())?;
        let view = self.view(self.keys(&files)?);
        let profile = input::select(files, &selector).await?;
        if profile.samples().len() == 0 {
            let profile_type = profile.measure().profile_type().unwrap_or_default();
            console::warn(selection::explain_emptiness(&Criteria { profile_type, selector }));
        }
        let profile = self.adjust_frames(profile)?;
        outputs.save(&profile)?;

        let json = self.output.json;
        match (&self.callers, &self.callees) {
            (Some(function), _) => calls::print(&profile, function, Direction::Callers, json),
            (_, Some(function)) => calls::print(&profile, function, Direction::Callees, json),
            _ if self.build_ids => print_build_ids(&profile, json),
            _ if self.output.wants_table() => {
                view.print(&profile.table(&view.options()), <_>::default())
            }
            _ => Ok(()),
        }
    }

    fn adjust_frames(&self, mut profile: Profile) -> Result<Profile> {
        if self.symfs.is_some() || self.hide_static {
            let _progress = Progress::start("Reading the binaries".to_owned());
            let mut binaries = Binaries::new(self.cache_dir.path()?, self.symfs.as_deref())?;
            if self.symfs.is_some() {
                profile = binaries.symbolize(&profile);
            }
            if self.hide_static {
                profile = binaries.hide_static(&profile)?;
            }
        }
        if self.hide_kernel {
            profile = profile.without_frames(|frame: &Frame<'_>| frame.is_kernel());
        }
        if self.no_demangle {
            profile = profile.with_linkage_names();
        }
        if !self.exclude.is_empty() {
            let is_excluded =
                |name: &str| self.exclude.iter().any(|pattern| pattern.is_match(name));
            profile = profile.without_frames(|frame| frame.is_code() && is_excluded(frame.name));
        }
        Ok(profile)
    }

    fn keys(&self, files: &[Profile]) -> Result<Vec<Key>> {
        let labels: BTreeSet<_> = files.iter().flat_map(|file| file.overview().labels).collect();
        let is_unknown = |key: &&Key| matches!(key, Key::Label(label) if !labels.contains(&**label) && !is_standard_label(label));
        if let Some(key) = self.sort.iter().find(is_unknown) {
            let known: Vec<_> = ["dso", "symbol", "line"]
                .into_iter()
                .chain(labels.iter().map(String::as_str))
                .collect();
            bail!(UsageError(format!(
                "cannot sort by {:?}; this profile has {}",
                key.name(),
                known.join(", ")
            )));
        }
        let default =
            Key::functions_by(&Vec::from_iter(labels.contains("comm").then(|| "comm".to_owned())));
        let chosen = if self.sort.is_empty() { &default } else { &self.sort };
        let groups = self
            .output
            .group_by
            .iter()
            .cloned()
            .map(Key::Label)
            .filter(|key| !chosen.contains(key));
        Ok(groups.chain(chosen.iter().cloned()).collect())
    }

    fn view(&self, keys: Vec<Key>) -> View {
        let columns = [
            (self.children, Column::Total),
            (true, Column::SelfShare),
            (self.show_nr_samples, Column::Samples),
        ];
        View {
            keys,
            columns: columns
                .into_iter()
                .filter_map(|(is_shown, column)| is_shown.then_some(column))
                .collect(),
            order: if self.children { Order::TotalFirst } else { Order::SelfFirst },
            limit: self.limit,
            json: self.output.json,
        }
    }
}

fn print_build_ids(profile: &Profile, json: bool) -> Result<()> {
    let mut binaries = BTreeMap::<_, Weight>::new();
    for sample in profile.samples() {
        for (depth, frame) in sample.frames().rev().enumerate() {
            let Some(mapping) = frame.mapping else { continue };
            let own = if depth == 0 { sample.weight() } else { Weight::default() };
            *binaries.entry((mapping.path, mapping.build_id)).or_default() += own;
        }
    }
    let mut binaries = Vec::from_iter(binaries);
    binaries.sort_by_key(|(_, own)| std::cmp::Reverse(own.value));
    if json {
        let rows = binaries.iter().map(|((path, id), own)| {
            json!({ "path": path, "build_id": (!id.is_empty()).then_some(id), "self_samples": own.count })
        });
        return console::print_json(&summary::json_document(
            &profile.overview(),
            "binaries",
            rows.collect(),
        ));
    }
    let rows = binaries
        .iter()
        .map(|&((path, id), _)| vec![summary::or_dash(id).to_owned(), path.to_owned()]);
    console::print(table::render(&["BUILD-ID", "PATH"], 0, rows))
}
