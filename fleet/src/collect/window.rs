//! A window with the id of each of its frames, stacks and series. Ids follow from content, so all
//! collectors agree on them.

use anyhow::{Context, Result};
use foldhash::HashMap;
use profd_profile::{LocationId, Measure, Profile, ProfileType, Sample};
use profd_rpc::{
    client::{Answer, Packed},
    summary::ends,
};

use super::place::Source;
use crate::{
    store::rows::{self, IdHasher, id_of, is_part_of_kind},
    time::{LONGEST_WINDOW, SECOND, nanos, slice_of_window},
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
    pub(super) fn new(origin: Origin, packed: Packed) -> Result<Self> {
        let Answer { profile, summary } = packed.unpack()?;
        let (start, end) = summary.range.as_ref().and_then(ends).context("a window has no time")?;
        let host = profile.samples().find_map(|sample| sample.label("host"));
        let [of_window, on_cpu, off_cpu] = types(profile.measure());
        let sum = |is_off_cpu: bool| {
            let part = profile.samples().filter(|it| profile.is_off_cpu(it) == is_off_cpu);
            part.fold((0_u64, 0_u64), |(count, time), it| {
                (count.saturating_add(it.count), time.saturating_add(it.value))
            })
        };
        let [(samples, nanoseconds), (off_cpu_samples, off_cpu_nanoseconds)] =
            [false, true].map(sum);
        let (lost, of_losses) = rows::lost((&summary).into());
        let row = rows::Window {
            source: origin.source.history,
            machine: origin.source.machine,
            slice: slice_of_window(nanos(end)),
            // Machines from one image can give out the same cursor.
            id: id_of(&[
                "window",
                &origin.cursor,
                host.unwrap_or(""),
                &profile.total_value().to_string(),
            ]),
            copy: 0,
            host: host.map_or(origin.host, str::to_owned),
            start_ns: nanos(start)
                .clamp(nanos(end).saturating_sub(LONGEST_WINDOW * SECOND), nanos(end)),
            end_ns: nanos(end),
            period: profile.period(),
            types: of_window | of_losses,
            samples,
            nanoseconds,
            off_cpu_samples,
            off_cpu_nanoseconds,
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
            let types = if profile.is_off_cpu(&sample) { off_cpu } else { on_cpu };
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

/// Those of a window, of its time on a CPU, and of its time off one. CPU time is a part of wall
/// time only where the rest was collected too.
fn types(window: &Measure) -> [u8; 3] {
    use ProfileType::{Cpu, OffCpu, Wall};
    if *window == Measure::Wall {
        [&ProfileType::ALL[..], &[Cpu, Wall], &[OffCpu, Wall]].map(rows::types)
    } else {
        [rows::types(&[Cpu]); 3]
    }
}

pub(super) fn labels_of_kind<'a>(sample: &Sample<'a>) -> impl Iterator<Item = (&'a str, &'a str)> {
    sample.labels().filter(|&(label, value)| is_part_of_kind(label, value))
}

#[derive(Default)]
struct Ids {
    frames: HashMap<LocationId, u64>,
    series: HashMap<profd_profile::LabelsId, (u64, u64)>,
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
        *self.series.entry(sample.labels_id()).or_insert_with(both)
    }

    fn stack(&mut self, profile: &Profile, sample: &Sample<'_>) -> u64 {
        let [stack, frame] = &mut self.hashers;
        stack.text("stack");
        for &location in sample.locations() {
            stack.number(
                *self.frames.entry(location).or_insert_with(|| frame_id(frame, profile, location)),
            );
        }
        stack.finish()
    }
}

fn frame_id(hasher: &mut IdHasher, profile: &Profile, location: LocationId) -> u64 {
    hasher.text("frame");
    for frame in profile.frames_at(location) {
        hasher.text(frame.name).text(frame.linkage_name).text(frame.file);
        hasher.number(u64::from(frame.line) << 32 | u64::from(frame.start_line));
        if !frame.is_inlined {
            let (path, build_id) = frame.mapping.map_or(("", ""), |it| (it.path, it.build_id));
            hasher.text(path).text(build_id).number(frame.address).number(frame.is_kernel().into());
        }
    }
    hasher.finish()
}
