//! The processed format of the Firefox Profiler.

use std::time::{Duration, UNIX_EPOCH};

use fxprof_processed_profile::{
    CategoryColor, CpuDelta, Frame, FrameFlags, FrameInfo, Profile as Document, SamplingInterval,
    Timestamp,
};

use crate::{
    index::Map,
    model::{Profile, Sample},
    text::printable,
};

/// A process's or thread's id and name.
type Task<'a> = (u32, &'a str);

impl Profile {
    /// JSON for the Firefox Profiler, with a track for each thread.
    ///
    /// A profile does not know when each sample was taken, so a track holds its stacks one after
    /// the other, ordered by name.
    #[expect(clippy::missing_panics_doc, reason = "writing to memory cannot fail")]
    pub fn to_firefox(&self, title: &str) -> Vec<u8> {
        let mut unit = self.folded_unit();
        if self.measure().has_waits() {
            // A weight has 31 bits, which in microseconds is 35 minutes.
            let longest = self.samples().map(|sample| sample.value).max().unwrap_or(0);
            while longest / unit >= 1 << 31 {
                unit *= 10;
            }
        }
        let is_time = self.measure().profile_type().is_some() && unit > 0;
        let interval = if is_time { unit } else { 1_000_000 };
        let mut document = Document::new(
            &printable(title),
            self.start().unwrap_or(UNIX_EPOCH).into(),
            SamplingInterval::from_nanos(interval),
        );
        document.set_symbolicated(true);
        let user = document.add_category("User", CategoryColor::Yellow);
        let kernel = document.add_category("Kernel", CategoryColor::Blue);
        let at = Timestamp::from_nanos_since_reference;
        let mut processes = Map::default();
        for ((process, (tid, name)), samples) in self.threads() {
            let handle = *processes
                .entry(process)
                .or_insert_with(|| document.add_process(&printable(process.1), process.0, at(0)));
            let thread = document.add_thread(handle, tid, at(0), tid == process.0);
            document.set_thread_name(thread, &printable(name));
            let mut samples: Vec<_> = samples.into_iter().map(|it| (it.path(false), it)).collect();
            samples.sort_by(|one, other| one.0.cmp(&other.0));
            let mut now = 0_u64;
            for (path, sample) in samples {
                let mut stack = None;
                for (name, is_kernel) in path {
                    let frame = FrameInfo {
                        frame: Frame::Label(document.intern_string(&printable(name))),
                        category_pair: if is_kernel { kernel } else { user }.into(),
                        flags: FrameFlags::empty(),
                    };
                    let frame = document.intern_frame(thread, frame);
                    stack = Some(document.intern_stack(thread, stack, frame));
                }
                // One entry at each end of the stack's stretch makes the track show it as busy.
                let weight = sample.weight().counted_in(unit);
                for part in
                    [weight.min(1), weight.saturating_sub(1)].into_iter().filter(|&it| it > 0)
                {
                    let time = part.saturating_mul(interval);
                    now = now.saturating_add(time);
                    let cpu = CpuDelta::from(Duration::from_nanos(if sample.is_wait() {
                        0
                    } else {
                        time
                    }));
                    let weight = part.try_into().unwrap_or(i32::MAX);
                    document.add_sample(thread, at(now), stack, cpu, weight);
                }
            }
        }
        serde_json::to_vec(&document).expect("writing to memory cannot fail")
    }

    fn threads(&self) -> Map<(Task<'_>, Task<'_>), Vec<Sample<'_>>> {
        let mut threads = Map::<_, Vec<_>>::default();
        for sample in self.samples() {
            let id = |key| sample.label(key).and_then(|id| id.parse().ok());
            let process = (id("pid").unwrap_or(0), sample.label("comm").unwrap_or("all"));
            let thread =
                (id("tid").unwrap_or(process.0), sample.label("thread").unwrap_or(process.1));
            threads.entry((process, thread)).or_default().push(sample);
        }
        threads.sort_unstable_keys();
        threads
    }
}
