//! Gives samples what their applications say of them: labels, the ids of a span, and a service's name.

mod process;
mod values;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use foldhash::HashMap;

use self::{
    process::{MAPPING_NAMES, ProcessContext},
    values::{MAX_VALUES, OVERFLOW, Values},
};
use super::{
    processes::{Process, ProcessTable},
    sample::Attributed,
};
use crate::{
    clock::Timestamp,
    labels::{AppKeys, Image},
    problems::Problems,
    readers::{Readers, Slot},
    sampler::{AppKey, Pid, Sampler, System},
};

/// A process context is looked for at so many samples, then at four times as many, and so on. So a process
/// that hardly runs costs nothing.
const FIRST_LOOK: u64 = 4;
const LONGEST_GAP: u64 = 4096;

pub(super) struct Contexts {
    /// Those that anyone has named.
    admitted: AppKeys,
    values: Values,
    readers: Readers<Pid>,
    /// The processes that have been looked at, and may have a process context.
    published: HashMap<Pid, Published>,
    problems: Problems,
}

struct Published {
    image: Arc<Image>,
    reading: Option<Slot<Option<ProcessContext>>>,
    keys: Vec<String>,
    /// Set when a context is first found, until all of the process's binaries have been indexed.
    is_new: bool,
    was_found: bool,
}

impl Contexts {
    pub(super) fn new(problems: Problems) -> Self {
        let (admitted, values, published) = Default::default();
        Self { admitted, values, readers: Readers::new(|| ()), published, problems }
    }

    pub(super) fn admit(&mut self, keys: AppKeys, sampler: &mut dyn Sampler) -> Result<()> {
        if keys != self.admitted {
            sampler.admit_labels(&keys.iter().map(|it| &**it).collect::<Vec<_>>())?;
            self.admitted = keys;
        }
        Ok(())
    }

    /// `find_variable` indexes the process's binaries, any of which may hold its thread context, and says
    /// whether that is done.
    pub(super) fn apply(
        &mut self,
        sample: &mut Attributed,
        process: &mut Process,
        sampler: &mut dyn Sampler,
        find_variable: impl FnOnce(&mut dyn Sampler, &mut Process) -> bool,
    ) {
        let Some(stack) = sample.user.as_mut().filter(|_| sample.has_mappings) else { return };
        let (pid, context) = (process.image.pid, stack.context.take());
        process.stacks += 1;
        let count = process.stacks;
        let mut is_due =
            count >= FIRST_LOOK && count.is_power_of_two() && count.ilog2().is_multiple_of(2)
                || count.is_multiple_of(LONGEST_GAP);
        let mut published =
            self.published.get_mut(&pid).filter(|it| Arc::ptr_eq(&it.image, &process.image));
        if let Some(published) = &mut published {
            published.take_response();
            published.is_new = published.is_new && !find_variable(sampler, process);
        }
        if let Some(context) = context {
            let mut labels = BTreeMap::new();
            for (key, value) in &context.labels {
                let name = match key {
                    AppKey::Name(name) => Some(name),
                    AppKey::Number(number) => {
                        published.as_ref().and_then(|it| it.keys.get(usize::from(*number)))
                    }
                };
                // The list of keys grows.
                is_due |= name.is_none() && count.is_multiple_of(FIRST_LOOK);
                labels.extend(
                    self.admitted
                        .iter()
                        .find(|it| Some(&***it) == name.map(String::as_str))
                        .map(|key| (key, value)),
                );
            }
            let bounded = |(key, value): (&Arc<str>, &String)| {
                let value = self.values.admit(pid, key, value, sample.time).unwrap_or_else(|| {
                    self.problems.report(format!("a process has over {MAX_VALUES} values of the label {key}; further ones count as {OVERFLOW}"));
                    OVERFLOW.into()
                });
                (key.clone(), value)
            };
            (sample.ids, sample.task.app_labels) =
                (context.ids, labels.into_iter().map(bounded).collect());
        }
        if is_due {
            self.look(sampler.system(), &process.image);
        }
    }

    fn look(&mut self, system: &dyn System, image: &Arc<Image>) {
        let new = || Published {
            image: image.clone(),
            reading: None,
            keys: Vec::new(),
            is_new: false,
            was_found: false,
        };
        let published = self.published.entry(image.pid).or_insert_with(new);
        if !Arc::ptr_eq(&published.image, image) {
            *published = new();
        }
        if published.reading.is_none() {
            let (pid, find, open) = (image.pid, system.mapping_finder(), system.memory_opener());
            let read = move |(): &mut ()| {
                find(pid, MAPPING_NAMES)
                    .and_then(|address| process::read(&open(pid).ok()?, address))
            };
            published.reading = self.readers.submit(pid, size_of::<Published>(), read);
        }
    }

    pub(super) fn sweep(&mut self, processes: &ProcessTable, now: Timestamp) {
        self.readers.sweep(now);
        self.values.retain(|pid| processes.get(pid).is_some());
        self.published.retain(|&pid, published| {
            published.take_response();
            (published.was_found || published.reading.is_some())
                && processes.get(pid).is_some_and(|it| Arc::ptr_eq(&it.image, &published.image))
        });
    }
}

impl Published {
    fn take_response(&mut self) {
        let Some(slot) = self.reading.take_if(|slot| slot.get().is_some()) else { return };
        let Some(Some(ProcessContext { service, keys })) = slot.get() else { return };
        if let Some(service) = service {
            self.image.service.get_or_init(|| service.clone());
        }
        self.keys.clone_from(keys);
        self.is_new |= !std::mem::replace(&mut self.was_found, true);
    }
}
