//! Gathers windows into inserts that are large enough for ClickHouse.

use std::time::Duration;

use foldhash::HashMap;
use profd_profile::{LocationId, Profile};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};

use super::window::{Window, labels_of_kind};
use crate::{store::rows, time::DAY};

const LINGER: Duration = Duration::from_secs(2);
/// ClickHouse splits an insert of over a million rows, which would then not be atomic.
const MAX_ROWS: usize = 500_000;
const MAX_ENTRIES: usize = 100_000;
/// It refuses an insert into more than 100 partitions.
const MAX_DAYS_APART: u64 = 30;
/// About 140 MiB. Past it, entries are written a second time, which does no harm.
const MAX_KNOWN: usize = 7 << 20;

/// In `samples` and `totals`, `copy` is a position in `windows`.
#[derive(Default)]
pub(super) struct Batch {
    pub frames: Vec<rows::Frame>,
    pub stacks: Vec<rows::Stack>,
    pub series: Vec<rows::Series>,
    pub samples: Vec<rows::Sample>,
    pub totals: Vec<rows::Total>,
    pub windows: Vec<rows::Window>,
    /// The one day that each source has in it.
    days: HashMap<u64, u64>,
}

/// The last day on which each entry of the dictionaries was put in a batch.
#[derive(Default)]
struct Known(HashMap<u64, u64>);

impl Known {
    fn is_new(&mut self, id: u64, day: u64) -> bool {
        let is_new = self.0.get(&id).is_none_or(|&last| last < day);
        if is_new {
            if self.0.len() >= MAX_KNOWN {
                self.0.clear();
            }
            self.0.insert(id, day);
        }
        is_new
    }
}

pub(super) async fn gather(mut windows: mpsc::Receiver<Window>, batches: mpsc::Sender<Batch>) {
    let (mut known, mut waiting) = (Known::default(), windows.recv().await);
    while let Some(first) = waiting.take() {
        let (mut batch, due) = (Batch::default(), Instant::now() + LINGER);
        batch.add(first, &mut known);
        while waiting.is_none()
            && let Ok(Some(window)) = timeout_at(due, windows.recv()).await
        {
            if batch.has_room_for(&window.row) && Instant::now() < due {
                batch.add(window, &mut known);
            } else {
                waiting = Some(window);
            }
        }
        batches.send(batch).await.ok();
        if waiting.is_none() {
            waiting = windows.recv().await;
        }
    }
}

impl Batch {
    /// An insert is atomic only within a shard and a day. If a source's later window could land
    /// without an earlier one, its cursor would lead past a gap.
    fn has_room_for(&self, window: &rows::Window) -> bool {
        let day = window.slice / DAY;
        self.samples.len() + self.windows.len() < MAX_ROWS
            && self.frames.len() + self.stacks.len() + self.series.len() < MAX_ENTRIES
            && self.days.get(&window.source).is_none_or(|&only| only == day)
            && day.abs_diff(self.windows[0].slice / DAY) <= MAX_DAYS_APART
    }

    fn add(&mut self, Window { row, profile, frames, samples }: Window, known: &mut Known) {
        let (copy, day) = (self.windows.len() as u64, row.slice / DAY);
        let mut totals = HashMap::default();
        for (sample, &ids) in profile.samples().zip(&samples) {
            let rows::Sample { slice, host_id, series, kind, stack, types, nanoseconds, .. } = ids;
            // A thread has the same labels for its CPU time and its memory.
            let total = totals.entry((series, types)).or_insert_with(|| {
                self.add_series(known, (series, day), sample.labels());
                self.add_series(known, (kind, day), labels_of_kind(&sample));
                rows::Total { slice, host_id, copy, series, types, nanoseconds: 0 }
            });
            total.nanoseconds = total.nanoseconds.saturating_add(nanoseconds);
            if known.is_new(stack, day) {
                let locations = || sample.locations().map(|location| (frames[&location], location));
                let new = locations().filter(|&(id, _)| known.is_new(id, day));
                self.frames
                    .extend(new.map(|(id, location)| frame_row((id, day), &profile, location)));
                let frames = locations().map(|(id, _)| id).collect();
                self.stacks.push(rows::Stack { id: stack, day, frames });
            }
            self.samples.push(rows::Sample { copy, ..ids });
        }
        self.totals.extend(totals.into_values());
        self.days.insert(row.source, day);
        self.windows.push(row);
    }

    fn add_series<'a>(
        &mut self,
        known: &mut Known,
        (id, day): (u64, u64),
        labels: impl Iterator<Item = (&'a str, &'a str)>,
    ) {
        if known.is_new(id, day) {
            let (names, texts) =
                labels.map(|(name, text)| (name.to_owned(), text.to_owned())).unzip();
            self.series.push(rows::Series { id, day, names, texts });
        }
    }
}

fn frame_row((id, day): (u64, u64), profile: &Profile, location: LocationId) -> rows::Frame {
    let frames: Vec<_> = profile.frames_at(location).collect();
    let (path, build_id) = frames[0].mapping.map_or(("", ""), |it| (it.path, it.build_id));
    let named = || frames.iter().filter(|frame| !frame.is_bare_address());
    rows::Frame {
        id,
        day,
        path: path.to_owned(),
        build_id: build_id.to_owned(),
        is_kernel: frames[0].is_kernel(),
        kind: frames[0].kind as u8,
        address: frames[0].address,
        names: named().map(|frame| frame.function.to_owned()).collect(),
        linkage_names: named().map(|frame| frame.linkage_name.to_owned()).collect(),
        files: named().map(|frame| frame.file.to_owned()).collect(),
        lines: named().map(|frame| frame.line).collect(),
        start_lines: named().map(|frame| frame.start_line).collect(),
    }
}
