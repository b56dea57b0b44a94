//! Turns windows of addresses into a profile with names and labels.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use foldhash::HashMap;
use profd_profile::{LabelsId, LocationId, Profile, ProfileBuilder, Selector, SourceLine};
use profd_proto::v1::{LabelFilter, ProfileSummary, TimeRange};
use profd_symbols::demangle;
use profd_unwind::LinkAddress;

use crate::{
    binaries::{Binary, Names},
    labels::{TASK_LABELS, Task},
    tally::{Marker, Place, Tally, Window},
};

/// Which samples a profile takes, and how it labels them.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub selector: Selector,
    /// `None` keeps every label.
    pub filter: Option<LabelFilter>,
    /// `host`, and those that the operator gave.
    pub host_labels: Arc<BTreeMap<String, String>>,
}

impl View {
    /// The labels that the profile keeps, if it takes this task's samples.
    fn labels(&self, task: &Task) -> Option<Vec<(&str, String)>> {
        let own = TASK_LABELS.map(|name| (name, task.label(name).into_owned()));
        let shared = self.host_labels.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let mut labels: Vec<_> = own.into_iter().chain(shared).collect();
        let value = |wanted: &str| {
            labels.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.as_str())
        };
        self.selector.matches(value).then(|| {
            if let Some(LabelFilter { names, exclude }) = &self.filter {
                labels.retain(|(label, _)| names.iter().any(|name| name == label) != *exclude);
            }
            labels
        })
    }

    /// The binaries that are still to be indexed, among those that its samples lie in.
    pub(crate) fn pending_binaries(&self, tally: &Tally) -> Vec<Arc<Binary>> {
        if !tally.binaries().any(|binary| binary.is_pending()) {
            return Vec::new();
        }
        let taken: Vec<_> = tally.tasks().map(|task| self.labels(task).is_some()).collect();
        let places = tally.rows().filter(|row| taken[row.task]).flat_map(|row| row.leaf_first);
        let used = places.filter_map(|place| match place {
            Place::Code(id, _) => Some((id, tally.binary(id))),
            Place::Marker(_) => None,
        });
        used.collect::<HashMap<_, _>>()
            .into_values()
            .filter(|binary| binary.is_pending())
            .cloned()
            .collect()
    }
}

/// One profile of `windows`, and what it lacks.
pub(crate) fn profile(windows: &[Arc<Window>], view: &View) -> (Profile, ProfileSummary) {
    let mut namer = Namer::default();
    for window in windows {
        namer.add(&window.tally, view);
    }
    let Namer { mut builder, mut summary, pending, .. } = namer;
    let start = windows.iter().map(|window| window.start).min();
    let end = windows.iter().map(|window| window.end()).max();
    summary.range =
        start.map(|start| TimeRange { start: Some(start.into()), end: end.map(Into::into) });
    summary.pending_binaries = pending.into_iter().collect();
    let covered: Duration = windows.iter().map(|window| window.duration).sum();
    for comment in comments(&summary, covered, &view.selector) {
        builder.comment(comment);
    }
    let period = windows.iter().filter_map(|window| window.tally.finest_period).min();
    (builder.finish(start.unwrap_or_else(SystemTime::now), covered, period.unwrap_or(0)), summary)
}

fn comments(summary: &ProfileSummary, covered: Duration, selector: &Selector) -> Vec<String> {
    let ProfileSummary { samples, truncated_samples: truncated, lost_samples: lost, .. } = summary;
    let range =
        summary.range.and_then(|range| Some(format!("range: {} to {}", range.start?, range.end?)));
    let selector = (!selector.is_empty()).then(|| format!("selector: {selector}"));
    let coverage =
        format!("coverage: {covered:.3?}; {samples} samples, {truncated} truncated, {lost} lost");
    range.into_iter().chain(selector).chain([coverage]).collect()
}

#[derive(Default)]
struct Namer {
    builder: ProfileBuilder,
    locations: HashMap<Place, LocationId>,
    demangled: HashMap<String, String>,
    pending: BTreeSet<String>,
    summary: ProfileSummary,
}

impl Namer {
    fn add(&mut self, tally: &Tally, view: &View) {
        let labels: Vec<_> = tally.tasks().map(|task| self.labels(task, view)).collect();
        let mut stack = Vec::new();
        for row in tally.rows() {
            let Some(labels) = labels[row.task] else { continue };
            stack.clear();
            for place in row.leaf_first {
                if place == Place::Marker(Marker::Truncated) {
                    self.summary.truncated_samples += row.weight.samples;
                }
                stack.push(self.location(place, tally));
            }
            self.summary.samples += row.weight.samples;
            self.builder.sample(labels, &stack, row.weight.samples, row.weight.nanoseconds);
        }
        self.summary.lost_samples += tally.lost;
    }

    fn labels(&mut self, task: &Task, view: &View) -> Option<LabelsId> {
        let labels = view.labels(task)?;
        let labels: Vec<_> = labels.iter().map(|(name, value)| (*name, value.as_str())).collect();
        Some(self.builder.labels(&labels))
    }

    fn location(&mut self, place: Place, tally: &Tally) -> LocationId {
        if let Some(&location) = self.locations.get(&place) {
            return location;
        }
        let location = match place {
            Place::Code(id, address) => self.code(tally.binary(id), address),
            Place::Marker(Marker::Truncated) => self.builder.truncated(),
            Place::Marker(Marker::Jit) => {
                self.builder.location(None, 0, &[SourceLine::named("[jit]")])
            }
            Place::Marker(Marker::Unknown) => {
                self.builder.location(None, 0, &[SourceLine::named("[unknown]")])
            }
            Place::Marker(Marker::Kernel) => {
                let kernel = self.builder.kernel_mapping("[kernel]", "");
                self.builder.location(Some(kernel), 0, &[SourceLine::named("[kernel]")])
            }
        };
        self.locations.insert(place, location);
        location
    }

    fn code(&mut self, binary: &Binary, address: LinkAddress) -> LocationId {
        let mapping = if binary.is_kernel {
            self.builder.kernel_mapping(&binary.path, binary.build_id())
        } else {
            self.builder.mapping(&binary.path, binary.build_id())
        };
        let names = binary.names();
        let lines = match &names {
            Names::Indexed(index) => {
                for frame in index.lookup(address) {
                    if !self.demangled.contains_key(frame.name) {
                        self.demangled.insert(frame.name.to_owned(), demangle(frame.name).into());
                    }
                }
                let lines = index.lookup(address).map(|frame| SourceLine {
                    name: &self.demangled[frame.name],
                    linkage_name: frame.name,
                    file: frame.file,
                    line: frame.line,
                    start_line: frame.start_line,
                });
                lines.collect()
            }
            Names::Function(name) => vec![SourceLine::named(name)],
            Names::Pending => {
                self.pending.insert(binary.path.clone());
                Vec::new()
            }
            Names::Unavailable => Vec::new(),
        };
        self.builder.location(Some(mapping), address.0, &lines)
    }
}
