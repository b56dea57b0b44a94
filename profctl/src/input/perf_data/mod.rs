//! The files of `perf record`.

mod kernel;
mod recording;
mod unwind;

use std::io::{Read, Seek};

use anyhow::{Context, Result};
use linux_perf_data::{
    AttributeDescription, PerfFileReader, PerfFileRecord,
    linux_perf_event_reader::{EventRecord, SamplingPolicy},
};
use profd_profile::Profile;

use self::recording::Recording;
use super::events::Events;
use crate::{binary_files::BinaryFiles, console};

const DAMAGED: &str =
    "it is a perf.data file that is damaged, or that `perf record` did not finish";
/// What was written to a pipe has a header of only its magic and this size.
const PIPE_HEADER_BYTES: u64 = 16;

pub(super) fn is_one(start: &[u8]) -> bool {
    start.starts_with(b"PERFILE2") || start.starts_with(b"2ELIFREP")
}

pub(super) fn read(
    mut source: impl Read + Seek,
    binaries: &BinaryFiles,
    index: Option<&str>,
) -> Result<Profile> {
    let mut header = [[0; 8]; 2];
    source.read_exact(header.as_flattened_mut()).and_then(|()| source.rewind()).context(DAMAGED)?;
    let is_piped = u64::from_le_bytes(header[1]) == PIPE_HEADER_BYTES;
    let opened = if is_piped {
        PerfFileReader::parse_pipe(source)
    } else {
        PerfFileReader::parse_file(source)
    };
    let PerfFileReader { mut perf_file, mut record_iter } = opened.ok().context(DAMAGED)?;

    // perf adds `dummy` for its records of processes.
    let name = |it: &AttributeDescription| it.name().unwrap_or("events").to_owned();
    let attributes = perf_file.event_attributes().to_vec();
    let mut events = Events::new(
        attributes.iter().map(name).filter(|it| !it.starts_with("dummy")).collect(),
        index,
    )?;
    let mut recording = Recording::new(&perf_file, binaries).ok().context(DAMAGED)?;
    let mut lost = 0_u64;
    while let Some(record) = record_iter.next_record(&mut perf_file).ok().context(DAMAGED)? {
        let PerfFileRecord::EventRecord { attr_index, record } = record else { continue };
        match record.parse().context(DAMAGED)? {
            EventRecord::Sample(sample) => {
                let attributes = attributes.get(attr_index).context(DAMAGED)?;
                let Some(event) = events.position(&name(attributes)) else { continue };
                let fixed = if let SamplingPolicy::Period(it) = attributes.attr.sampling_policy {
                    Some(it.get())
                } else {
                    None
                };
                let frames = recording.frames(&sample);
                let key = (recording.series(&sample), recording.importer.stack(&frames)?);
                events.add(
                    &mut recording.importer.builder,
                    key,
                    event,
                    sample.period.or(fixed),
                    sample.timestamp,
                );
            }
            EventRecord::Lost(it) => lost = lost.saturating_add(it.count),
            other => recording.follow(other),
        }
    }
    if lost > 0 {
        console::warn(format_args!(
            "perf lost {lost} records; give `perf record` more --mmap-pages"
        ));
    }
    recording.kernel.explain();
    Ok(events.finish(recording.importer.finish()))
}
