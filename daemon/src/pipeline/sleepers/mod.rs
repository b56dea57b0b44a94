//! Gets the user stacks of threads that were found off their CPUs, of which the sampler has only the registers.
//!
//! Their memory is read from outside. The result counts only if the thread's wait has still not ended
//! once all events up to the end of the reading have been handled.

mod copy;

use std::{collections::VecDeque, mem::take, time::Duration};

use foldhash::HashMap;
use profd_runtimes::{InterpreterReader, interpreter::Interpreter, mix};

use self::copy::copy_stacks;
use super::{
    aggregator::Aggregator,
    collectors::Collectors,
    processes::ProcessTable,
    queue::IN_FLIGHT,
    resolver::StackResolver,
    sample::{Attributed, Unresolved},
};
use crate::{
    clock::Timestamp,
    readers::{Readers, Slot},
    sampler::{
        Cause, CodeMetadata, ForkGroup, InterpreterStack, MemoryOpener, Pid, Sampler, StackCopy,
        WaitId, WalkEnd,
    },
};

/// Most waits are over by then, and cost no reading.
const DELAY: Duration = Duration::from_millis(10);
/// After this long a wait counts without its user stack.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SLEEPERS: usize = 1 << 16;
const MAX_READING: usize = 256;
/// No more of a process's copies are handed on while the resolver holds this much for it.
const MAX_RESOLVING_BYTES: usize = 1 << 20;

/// What the rest of the pipeline lends.
pub(super) struct Context<'a> {
    pub sampler: &'a mut dyn Sampler,
    pub processes: &'a mut ProcessTable,
    pub resolver: &'a mut StackResolver,
    pub collectors: &'a mut Collectors,
    pub aggregator: &'a Aggregator,
    /// When the last drain began.
    pub now: Timestamp,
}

struct Sleeper {
    id: WaitId,
    sample: Attributed,
}

/// What has been read of one thread.
struct Read {
    stack: StackCopy,
    interpreted: Option<(InterpreterStack, Vec<CodeMetadata>)>,
    finished: Timestamp,
}

pub(super) struct Sleepers {
    readers: Readers<Pid>,
    open_memory: MemoryOpener,
    /// No window takes their time so far. They have been counted without their user stacks.
    unwanted: Vec<Sleeper>,
    /// When a recording last began, for as long as some of those may have become wanted by that.
    wanted_since: Option<Timestamp>,
    /// Each with the time at which it is due.
    queued: VecDeque<(Timestamp, Sleeper)>,
    /// With `None` if the process's memory could not be opened.
    reading: Vec<(Sleeper, Slot<Option<Read>>)>,
}

impl Sleeper {
    fn goes_on(&self, context: &Context) -> bool {
        context.now < self.sample.time + TIMEOUT
            && context.collectors.off_cpu.goes_on(self.id, self.sample.time)
    }

    fn pid(&self) -> Pid {
        self.sample.task.image.pid
    }
}

impl Sleepers {
    pub(super) fn new(
        open_memory: MemoryOpener,
        on_progress: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let (unwanted, wanted_since, queued, reading) = Default::default();
        Self {
            readers: Readers::new(on_progress),
            open_memory,
            unwanted,
            wanted_since,
            queued,
            reading,
        }
    }

    /// Gives what can be resolved now. The rest comes from [`Self::advance`].
    pub(super) fn admit(
        &mut self,
        sample: Attributed,
        aggregator: &Aggregator,
        now: Timestamp,
    ) -> Option<Attributed> {
        let (Cause::Wait(id), Some(_)) =
            (sample.cause, sample.user.as_ref().and_then(|it| it.of_sleeper()))
        else {
            return Some(sample);
        };
        if !sample.has_mappings || self.unwanted.len() + self.queued.len() >= MAX_SLEEPERS {
            return Some(sample.without_user_stack());
        }
        if aggregator.wants(&sample.task, &sample.trees) {
            self.queued.push_back((now + DELAY, Sleeper { id, sample }));
            return None;
        }
        let kernel_part = sample.without_user_stack();
        self.unwanted.push(Sleeper { id, sample });
        Some(kernel_part)
    }

    /// More threads' time is wanted from `now` on, and a census follows.
    pub(super) fn reconsider(&mut self, now: Timestamp) {
        self.wanted_since = Some(now).filter(|_| !self.unwanted.is_empty());
    }

    /// Gives the samples that are ready to be resolved, with or without their user stacks.
    pub(super) fn advance(&mut self, context: &mut Context) -> Vec<Attributed> {
        self.queue_wanted(context);
        let mut ready = self.take_read(context);
        self.read_due(context, &mut ready);
        for sample in &mut ready {
            // A recording of its tree may have begun meanwhile.
            if let Some(process) = context.processes.get(sample.task.image.pid) {
                sample.trees.clone_from(&process.recordings);
            }
        }
        ready
    }

    fn queue_wanted(&mut self, Context { collectors, aggregator, now, .. }: &mut Context) {
        let Some(since) = self.wanted_since.take() else { return };
        let is_wanted = |it: &mut Sleeper| {
            aggregator.wants(&it.sample.task, &it.sample.trees) && collectors.off_cpu.reopen(it.id)
        };
        for mut sleeper in self.unwanted.extract_if(.., is_wanted) {
            sleeper.sample.time = since;
            // By then the census has been handled, even if another was under way.
            self.queued.push_back((*now + 2 * IN_FLIGHT + DELAY, sleeper));
        }
    }

    fn take_read(&mut self, context: &mut Context) -> Vec<Attributed> {
        let (mut ready, mut held) = (Vec::new(), HashMap::default());
        for (sleeper, slot) in take(&mut self.reading) {
            let held = held
                .entry(sleeper.pid())
                .or_insert_with(|| context.resolver.pending_bytes(sleeper.pid()));
            match slot.get() {
                Some(Some(read)) if read.finished <= context.now && *held < MAX_RESOLVING_BYTES => {
                    *held += read.stack.bytes();
                    // Also if this thread has woken, since the next may have the same functions.
                    for metadata in read.interpreted.iter().flat_map(|(_, metadata)| metadata) {
                        context.resolver.add_metadata(metadata, context.now);
                    }
                    let goes_on = sleeper.goes_on(context);
                    ready.push(if goes_on {
                        with_stack(sleeper.sample, read)
                    } else {
                        sleeper.sample.without_user_stack()
                    });
                }
                None | Some(Some(_)) if context.now < sleeper.sample.time + TIMEOUT => {
                    self.reading.push((sleeper, slot));
                }
                _ => ready.push(sleeper.sample.without_user_stack()),
            }
        }
        ready
    }

    fn read_due(&mut self, context: &mut Context, ready: &mut Vec<Attributed>) {
        let (now, mut room) = (context.now, MAX_READING - self.reading.len());
        // `None` for a process whose interpreter is still being looked for.
        let mut batches = HashMap::<Pid, Option<Vec<Sleeper>>>::default();
        while let Some((_, sleeper)) = self.queued.pop_front_if(|(due, _)| *due <= now && room > 0)
        {
            let Some(process) =
                context.processes.get(sleeper.pid()).filter(|_| sleeper.goes_on(context))
            else {
                ready.push(sleeper.sample.without_user_stack());
                continue;
            };
            let new =
                || context.resolver.find_runtimes(context.sampler, process, now).then(Vec::new);
            match batches.entry(sleeper.pid()).or_insert_with(new) {
                Some(batch) => {
                    batch.push(sleeper);
                    room -= 1;
                }
                None => self.queued.push_back((now + DELAY, sleeper)),
            }
        }
        for (pid, batch) in batches.into_iter().filter_map(|(pid, batch)| Some((pid, batch?))) {
            match self.submit(pid, context.sampler.interpreter(pid), &batch) {
                Some(slots) => self.reading.extend(batch.into_iter().zip(slots)),
                None => self.queued.extend(batch.into_iter().map(|it| (now + DELAY, it))),
            }
        }
    }

    /// Gives a slot for each.
    fn submit(
        &self,
        pid: Pid,
        interpreter: Option<Interpreter>,
        batch: &[Sleeper],
    ) -> Option<Vec<Slot<Option<Read>>>> {
        let incarnation = batch.first()?.sample.user.as_ref()?.incarnation;
        let fork_group = ForkGroup(
            [incarnation.start_time, pid.into(), incarnation.exec_count].into_iter().fold(0, mix),
        );
        let thread = |it: &Sleeper| {
            let miss = it.sample.user.as_ref()?.of_sleeper()?;
            Some((miss.cursor, miss.asleep?, Slot::default()))
        };
        let threads: Vec<_> = batch.iter().map(thread).collect::<Option<_>>()?;
        let (slots, open_memory) =
            (threads.iter().map(|it| it.2.clone()).collect(), self.open_memory);
        self.readers.submit(pid, size_of_val(&*threads), move |()| {
            let memory = open_memory(pid).ok();
            let mut reader = memory
                .as_ref()
                .zip(interpreter)
                .map(|(memory, it)| (InterpreterReader::new(memory, it, fork_group.0), it));
            for (cursor, hints, slot) in threads {
                let read_thread = |memory| {
                    let found = reader.as_mut().map(
                        |&mut (ref mut reader, Interpreter { unwinder, jit, .. })| {
                            let frames = reader.frames(cursor, hints.thread_pointer);
                            let metadata = frames
                                .descriptions
                                .into_iter()
                                .map(|bytes| CodeMetadata { fork_group, unwinder, bytes });
                            (
                                InterpreterStack {
                                    fork_group,
                                    unwinder,
                                    jit,
                                    words: frames.words,
                                    stack_pointers: Vec::new(),
                                },
                                metadata.collect(),
                            )
                        },
                    );
                    Read {
                        stack: copy_stacks(memory, &cursor, hints),
                        interpreted: found,
                        finished: Timestamp::now(),
                    }
                };
                slot.get_or_init(|| memory.as_ref().map(read_thread));
            }
        })?;
        Some(slots)
    }

    /// When [`Self::advance`] is next due, even if no reader reports.
    pub(super) fn deadline(&self, now: Timestamp) -> Timestamp {
        let queued =
            self.queued.front().filter(|_| self.reading.len() < MAX_READING).map(|(due, _)| *due);
        let read = self
            .reading
            .iter()
            .any(|(_, slot)| slot.get().is_some())
            .then(|| now + Duration::from_millis(1));
        queued.into_iter().chain(read).min().unwrap_or(Timestamp::NEVER)
    }

    pub(super) fn unresolved(&self) -> impl Iterator<Item = Unresolved<'_>> + Clone {
        let all = self.queued.iter().map(|it| &it.1).chain(self.reading.iter().map(|it| &it.0));
        all.map(|Sleeper { id, sample }| Unresolved {
            since: id.began,
            task: &sample.task,
            trees: &sample.trees,
        })
    }

    pub(super) fn sweep(&mut self, collectors: &Collectors, now: Timestamp) {
        self.unwanted.retain(|it| collectors.off_cpu.goes_on(it.id, Timestamp::default()));
        self.unwanted.shrink_to(2 * self.unwanted.len());
        self.readers.sweep(now);
    }

    /// All that are still wanted, without their user stacks.
    pub(super) fn give_up(&mut self) -> Vec<Attributed> {
        let all = self.queued.drain(..).map(|it| it.1).chain(self.reading.drain(..).map(|it| it.0));
        all.map(|it| it.sample.without_user_stack()).collect()
    }
}

fn with_stack(mut sample: Attributed, read: &Read) -> Attributed {
    if let Some(user) = &mut sample.user
        && let WalkEnd::Missed(miss) = &mut user.end
    {
        miss.stack = read.stack.clone();
        user.interpreted = read.interpreted.as_ref().map(|(stack, _)| stack.clone().into());
    }
    Attributed { time: read.finished, ..sample }
}
