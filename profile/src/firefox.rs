//! The processed format of the Firefox Profiler.

use std::time::{Duration, UNIX_EPOCH};

use fxprof_processed_profile::{
    CategoryColor, CpuDelta, Frame, FrameFlags, FrameInfo, Profile as Document, SamplingInterval,
    Timestamp,
};
use serde_json::{Value, json};

use crate::{
    index::{Map, Set},
    model::Profile,
    text::printable,
    times::Span,
    weight::Weight,
};

/// A process's or thread's id and name.
type Task<'a> = (u32, &'a str);
/// A function, its file and a line.
type Place<'a> = (String, &'a str, u32);

impl Profile {
    /// JSON for the Firefox Profiler, with a track for each thread. Samples whose times are not known
    /// lie one after the other from the start, ordered by name.
    #[expect(clippy::missing_panics_doc, reason = "writing to memory cannot fail")]
    pub fn to_firefox(&self, title: &str) -> Vec<u8> {
        let mut unit = self.folded_unit();
        if self.measure().has_own_values() {
            // A weight has 31 bits, which in microseconds is 35 minutes.
            let longest = self.samples().map(|sample| sample.value).max().unwrap_or(0);
            while longest / unit >= 1 << 31 {
                unit *= 10;
            }
        }
        let is_time = self.measure().is_time() && unit > 0;
        let interval = if is_time { unit } else { 1_000_000 };
        let start = self.start().unwrap_or(UNIX_EPOCH);
        let mut document =
            Document::new(&printable(title), start.into(), SamplingInterval::from_nanos(interval));
        document.set_symbolicated(true);
        let user = document.add_category("User", CategoryColor::Yellow);
        let kernel = document.add_category("Kernel", CategoryColor::Blue);
        let at = Timestamp::from_nanos_since_reference;
        let (mut processes, mut places) = (Map::default(), Set::<Place<'_>>::default());
        for ((process, (tid, name)), spans) in self.threads() {
            let entries = self.entries(&spans, unit, interval);
            let first = entries.first().filter(|_| self.has_times()).map_or(0, |it| it.0);
            let (handle, began) = processes.entry(process).or_insert_with(|| {
                (document.add_process(&printable(process.1), process.0, at(first)), first)
            });
            *began = first.min(*began);
            document.set_process_start_time(*handle, at(*began));
            let thread = document.add_thread(*handle, tid, at(first), tid == process.0);
            document.set_thread_name(thread, &printable(name));
            if let Some(last) = entries.last().filter(|_| self.has_times()) {
                document.set_thread_end_time(thread, at(last.0 + interval));
            }
            let mut stacks = Map::default();
            for (time, position, weight) in entries {
                let sample = self.sample(position);
                let stack = *stacks.entry(sample.stack).or_insert_with(|| {
                    sample.frames().fold(None, |caller, it| {
                        let name =
                            if it.kind.is_runtime() { it.function_name() } else { it.name.into() };
                        let file = if it.is_code() { it.file } else { "" };
                        let place = places.insert_full((name.into_owned(), file, it.line)).0;
                        let frame = FrameInfo {
                            frame: Frame::Label(document.intern_string(&place.to_string())),
                            category_pair: if it.is_kernel() { kernel } else { user }.into(),
                            flags: FrameFlags::empty(),
                        };
                        let frame = document.intern_frame(thread, frame);
                        Some(document.intern_stack(thread, caller, frame))
                    })
                });
                let busy = if sample.is_wait() { 0 } else { weight.saturating_mul(interval) };
                let cpu = CpuDelta::from(Duration::from_nanos(busy));
                document.add_sample(
                    thread,
                    at(time),
                    stack,
                    cpu,
                    weight.try_into().unwrap_or(i32::MAX),
                );
            }
        }
        let mut json = serde_json::to_value(&document).expect("writing to memory cannot fail");
        for thread in json["threads"].as_array_mut().into_iter().flatten() {
            add_places(thread, &places);
        }
        json.to_string().into_bytes()
    }

    /// Each thread's spans, in nanoseconds from the start.
    fn threads(&self) -> Map<(Task<'_>, Task<'_>), Vec<(usize, Span)>> {
        let since_epoch = self.start().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        let start = since_epoch.unwrap_or_default().as_nanos().try_into().unwrap_or(i64::MAX);
        let mut threads = Map::<_, Vec<_>>::default();
        for (position, span) in self.spans(&(start..start)) {
            let sample = self.sample(position);
            let id = |key| sample.label(key).and_then(|id| id.parse().ok());
            let process = (id("pid").unwrap_or(0), sample.label("comm").unwrap_or("all"));
            let thread =
                (id("tid").unwrap_or(process.0), sample.label("thread").unwrap_or(process.1));
            let time = span.time.start - start..span.time.end - start;
            threads.entry((process, thread)).or_default().push((position, Span { time, ..span }));
        }
        threads.sort_unstable_keys();
        threads
    }

    /// The time, the sample and the weight of each of a track's entries, in order. What lasts for a while
    /// has one at each end, so that the track shows it all along.
    fn entries(&self, spans: &[(usize, Span)], unit: u64, interval: u64) -> Vec<(u64, usize, u64)> {
        let (exact, mut others): (Vec<_>, Vec<_>) = spans.iter().partition(|it| it.1.is_exact);
        others.sort_by_cached_key(|it| self.sample(it.0).path(false));
        let (mut entries, mut now, mut sums) = (Vec::new(), 0_u64, Map::<_, Weight>::default());
        for &(position, Span { ref time, weight, is_exact }) in exact.into_iter().chain(others) {
            // Rounding the sum so far keeps each sample's total.
            let sum = sums.entry(position).or_default();
            let before = if *sum == Weight::default() { 0 } else { sum.counted_in(unit) };
            *sum += weight;
            let weight = sum.counted_in(unit).saturating_sub(before);
            let ends = if is_exact {
                [time.start, time.end].map(|it| u64::try_from(it).unwrap_or(0))
            } else {
                let first = now.saturating_add(interval);
                now = now.saturating_add(weight.saturating_mul(interval));
                [first, now]
            };
            let first = if ends[0] < ends[1] { weight.min(1) } else { weight };
            entries.extend([(ends[0], position, first), (ends[1], position, weight - first)]);
        }
        entries.retain(|it| it.2 > 0);
        entries.sort_by_key(|it| it.0);
        entries
    }
}

/// The library writes no files and lines. So each frame is named by a position in `places`, which this
/// replaces.
fn add_places(thread: &mut Value, places: &Set<Place<'_>>) {
    let index = |value: &Value| usize::try_from(value.as_u64()?).ok();
    let place = |function: &Value| {
        let name = index(&thread["funcTable"]["name"][index(function)?])?;
        places.get_index(thread["stringArray"][name].as_str()?.parse().ok()?)
    };
    let frames = thread["frameTable"]["func"].as_array().into_iter().flatten();
    let frames: Vec<_> = frames.filter_map(place).collect();
    let (mut strings, mut functions) = (Set::default(), Set::default());
    let mut string = |text: &str| strings.insert_full(printable(text).into_owned()).0;
    let function = |(name, file, _): &&Place<'_>| {
        functions.insert_full((string(name), (!file.is_empty()).then(|| string(file)))).0
    };
    thread["frameTable"]["func"] = frames.iter().map(function).collect();
    thread["frameTable"]["line"] =
        frames.iter().map(|it| json!((it.2 > 0).then_some(it.2))).collect();
    let table = &mut thread["funcTable"];
    for column in table
        .as_object_mut()
        .into_iter()
        .flat_map(|it| it.values_mut())
        .filter_map(Value::as_array_mut)
    {
        column.truncate(functions.len());
    }
    table["length"] = functions.len().into();
    table["name"] = functions.iter().map(|it| it.0).collect();
    table["fileName"] = functions.iter().map(|it| json!(it.1)).collect();
    thread["stringArray"] = strings.into_iter().collect();
}
