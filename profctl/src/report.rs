//! `profctl report`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Result, bail};
use jiff::ZonedDateTime;
use profd_profile::{Key, Profile, Weight, is_standard_label};
use serde_json::json;

use crate::{
    console::{self, UsageError},
    input::InputOptions,
    origin::Origin,
    output::OutputOptions,
    progress::Progress,
    results,
    selection::Selection,
    summary::{self, Column, Layout},
    table,
    time::{Moment, Range},
    user::User,
    view::ViewOptions,
};

/// Print a report of saved profiles, or convert them
///
/// It reads any pprof file, folded text, perf.data, the text of `perf script`, and gperftools' files.
/// Several files are added up. Rows are by comm, dso and symbol, unless --sort says otherwise.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl report
  profctl report perf.data -o perf.svg
  profctl report heap.pb.gz --sample-index alloc_space
  profctl report profile.pb.gz --sort comm,dso -n
  profctl report profile.pb.gz --callers malloc
  profctl report wall.pb.gz --off-cpu --sort state,symbol
  profctl report a.pb.gz b.pb.gz --symfs ./sysroot -o both.svg")]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
pub(crate) struct Report {
    /// The profiles; - is stdin [default: profile.pb.gz, which `record` writes]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Take only a recording's samples from then on: 03:12:05.250, "2026-12-25 14:30"
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    since: Option<Moment>,
    /// The end of that
    #[arg(long, value_name = "T", allow_hyphen_values = true, requires = "since")]
    until: Option<Moment>,
    /// Add the number of samples, or of waits
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// List the binaries and their build-ids
    #[arg(long, group = "other_table", conflicts_with = "limit")]
    build_ids: bool,
    /// Give the time of static and inlined functions to their callers; reads the binaries
    #[arg(long)]
    hide_static: bool,
    /// Show names as the linker knows them
    #[arg(long, conflicts_with = "lines")]
    no_demangle: bool,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    view: ViewOptions,
    #[command(flatten)]
    output: OutputOptions,
}

impl Report {
    pub(crate) async fn run(mut self) -> Result<()> {
        self.view.no_demangle = self.no_demangle;
        if self.build_ids && !self.output.json && self.output.takes_stdout() {
            bail!(UsageError(
                "the list and the profile cannot both go to stdout; give -o a file".to_owned()
            ));
        }
        let outputs = self.output.prepare(&self.view, None, User::behind_sudo())?;
        let criteria = self.selection.criteria()?;
        let range =
            self.since.map(|it| Range::new(it, self.until, &ZonedDateTime::now())).transpose()?;
        let files = self.input.read_all(&self.files, self.selection.profile_type())?;
        let layout = self.layout(&files)?;
        let mut profile = self.input.select(files, &criteria.selector, range).await?;
        if self.hide_static {
            let _progress = Progress::start("Reading the binaries".to_owned());
            profile = self.input.binaries()?.hide_static(&profile)?;
        }
        let origin = if outputs.is_empty() { Origin::default() } else { Origin::of(&profile) };
        outputs.save(&profile, &origin.narrowed(&criteria.selector))?;
        if self.build_ids {
            print_build_ids(&profile.viewed(&self.view.saved()), self.output.json)
        } else if self.output.wants_table(&self.view) {
            results::print(profile, &self.view, &layout, <_>::default())
        } else {
            Ok(())
        }
    }

    fn layout(&self, files: &[Profile]) -> Result<Layout> {
        let labels: BTreeSet<_> = files.iter().flat_map(|file| file.overview().labels).collect();
        if let Some(key) =
            self.view.labels().find(|&it| !labels.contains(it) && !is_standard_label(it))
        {
            let known: Vec<_> = ["dso", "symbol", "line"]
                .into_iter()
                .chain(labels.iter().map(String::as_str))
                .collect();
            bail!(UsageError(format!(
                "cannot sort by {key:?}; this profile has {}",
                known.join(", ")
            )));
        }
        let mut view = self.view.clone();
        if view.sort.is_empty() {
            view.sort = Key::functions_by(&Vec::from_iter(labels.get("comm").cloned()));
        }
        let columns = [
            (view.children, Column::Total),
            (true, Column::SelfShare),
            (self.show_nr_samples, Column::Samples),
        ];
        Ok(Layout {
            columns: columns
                .into_iter()
                .filter_map(|(is_shown, column)| is_shown.then_some(column))
                .collect(),
            limit: view.limit,
            ..Layout::summary(&view, &self.output.group_by, self.output.json)
        })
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
            <_>::default(),
        ));
    }
    let rows = binaries
        .iter()
        .map(|&((path, id), _)| vec![summary::or_dash(id).to_owned(), path.to_owned()]);
    console::print(table::render(&["BUILD-ID", "PATH"], 0, rows))
}
