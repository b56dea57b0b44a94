//! A window with the id of each of its frames, stacks and series. Ids follow from content, so all
//! collectors agree on them.

use anyhow::{Context, Result};
use foldhash::HashMap;
use profd_profile::{
    LocationId, Profile, ProfileType, Sample, SampleType, SeriesId, StackId, Weight,
};
use profd_query::Answer;
use profd_rpc::client::{Compressed, unpack};

use super::checkpoint::Source;
use crate::{
    store::rows::{self, IdHasher, id_of, is_part_of_kind},
    time::{LONGEST_WINDOW, SECOND, slice_of_window, unsigned},
};

/// Where a window came from.
pub(super) struct Origin {
    pub source: Source,
    pub sequence: u64,
    /// What resumes after it.
    pub cursor: String,
    /// The daemon's name now, for a window without samples.
    pub host: String,
}

pub(super) struct Window {
    /// Its `copy` is still to be chosen.
    pub row: rows::Window,
    pub profile: Profile,
    pub frames: HashMap<LocationId, u64>,
    /// One for each of the profile's samples.
    pub samples: Vec<rows::Sample>,
}

impl Window {
    pub(super) fn new(origin: Origin, compressed: Compressed) -> Result<Self> {
        let Answer { content: profile, summary } = unpack(compressed)?;
        let time = summary.coverage.range.context("a window has no time")?;
        let (start, end) = (unsigned(time.start), unsigned(time.end));
        let host = profile.samples().find_map(|sample| sample.label("host"));
        // CPU time is a part of wall time only where the rest was collected too.
        let collected = summary.profile_type.parts();
        let types = || ProfileType::all().filter(|it| collected.contains_all(it.parts()));
        let sum = |of: SampleType| -> Weight {
            profile.samples().filter(|it| it.sample_type() == of).map(|it| it.weight()).sum()
        };
        let [on_cpu, off_cpu, memory, resident, kills, ..] = SampleType::ALL.map(sum);
        let (lost, of_losses) = rows::lost(summary.coverage.lost);
        let row = rows::Window {
            source: origin.source.history,
            machine: origin.source.machine,
            slice: slice_of_window(end),
            // Machines from one image can give out the same cursor.
            id: id_of(&[
                "window",
                &origin.cursor,
                host.unwrap_or(""),
                &profile.total_value().to_string(),
            ]),
            copy: 0,
            host: host.map_or(origin.host, str::to_owned),
            start_ns: start.clamp(end.saturating_sub(LONGEST_WINDOW * SECOND), end),
            end_ns: end,
            period: profile.period(),
            types: rows::types(types()) | of_losses,
            samples: on_cpu.count,
            nanoseconds: on_cpu.value,
            off_cpu_samples: off_cpu.count,
            off_cpu_nanoseconds: off_cpu.value,
            memory_samples: memory.count,
            memory_value: memory.value,
            resident_samples: resident.count,
            resident_value: resident.value,
            oom_kill_samples: kills.count,
            oom_kill_value: kills.value,
            lost,
            sequence: origin.sequence,
            cursor: origin.cursor,
        };
        let host_id = rows::host_id(&row.host);
        let mut ids = Ids::default();
        let sample = |sample: Sample<'_>| {
            let (series, kind) = ids.series_and_kind(&sample);
            let stack = ids.stack(&profile, &sample);
            let (slice, samples, nanoseconds) = (row.slice, sample.count, sample.value);
            let types = rows::types(types().filter(|it| it.parts().contains(sample.sample_type())));
            rows::Sample {
                slice,
                host_id,
                copy: 0,
                series,
                kind,
                stack,
                types,
                samples,
                nanoseconds,
            }
        };
        let samples = profile.samples().map(sample).collect();
        Ok(Self { row, frames: ids.frames, samples, profile })
    }
}

pub(super) fn labels_of_kind<'a>(sample: &Sample<'a>) -> impl Iterator<Item = (&'a str, &'a str)> {
    sample.labels().filter(|&(label, value)| is_part_of_kind(label, value))
}

#[derive(Default)]
struct Ids {
    frames: HashMap<LocationId, u64>,
    series: HashMap<SeriesId, (u64, u64)>,
    stacks: HashMap<StackId, u64>,
    /// One for a stack, and one for its parts.
    hashers: [IdHasher; 2],
}

impl Ids {
    fn series_and_kind(&mut self, sample: &Sample<'_>) -> (u64, u64) {
        let mut id = |labels: &mut dyn Iterator<Item = (&str, &str)>| {
            let hasher = self.hashers[1].text("series");
            labels.fold(hasher, |hasher, (label, value)| hasher.text(label).text(value)).finish()
        };
        let both = || (id(&mut sample.labels()), id(&mut labels_of_kind(sample)));
        *self.series.entry(sample.series).or_insert_with(both)
    }

    fn stack(&mut self, profile: &Profile, sample: &Sample<'_>) -> u64 {
        let [stack, frame] = &mut self.hashers;
        *self.stacks.entry(sample.stack).or_insert_with(|| {
            stack.text("stack");
            for location in sample.locations() {
                let id = || frame_id(frame, profile, location);
                stack.number(*self.frames.entry(location).or_insert_with(id));
            }
            stack.finish()
        })
    }
}

fn frame_id(hasher: &mut IdHasher, profile: &Profile, location: LocationId) -> u64 {
    hasher.text("frame");
    for frame in profile.frames_at(location) {
        hasher.text(frame.name).text(frame.linkage_name).text(frame.file);
        hasher.number(u64::from(frame.line) << 32 | u64::from(frame.start_line));
        if !frame.is_inlined {
            let (path, build_id) = frame.mapping.map_or(("", ""), |it| (it.path, it.build_id));
            hasher.text(path).text(build_id).number(frame.address).number(frame.kind as u64);
        }
    }
    hasher.finish()
}
