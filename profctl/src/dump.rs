//! `profctl dump`.

use std::{collections::BTreeMap, fmt::Write, time::Duration};

use anyhow::{Result, bail, ensure};
use profd::COMMAND_FREQUENCY;
use profd_profile::{
    Criteria, Frame, Frames, Matcher, Naming, Operator, Profile, ProfileType, STATE, Sample,
    printable,
};
use profd_query::{Answer, RecordPlan};
use serde_json::{Value, json};

use crate::{
    cache_dir::CacheDir,
    console::{self, UsageError},
    daemon::{self, Connection, Reach},
    view::FrameOptions,
};

/// A thread that runs gets several samples in this time.
const DURATION: Duration = Duration::from_millis(20);
/// A further look is taken while a thread's stack is not whole, as before its binaries are indexed.
const MOST_LOOKS: usize = 3;

/// Print every thread's stack now, running or asleep
///
/// The process is not stopped, so the stacks are from within a few milliseconds of each other. If no
/// daemon is running, profctl looks by itself, which needs root.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo profctl dump -p 1234
  sudo profctl dump -p 1234 --frames app --hide-kernel --focus acquire")]
pub(crate) struct Dump {
    /// The process
    #[arg(short, long, value_name = "N")]
    pid: u32,
    /// Print it as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cache_dir: CacheDir,
    #[command(flatten)]
    frames: FrameOptions,
    #[command(flatten)]
    connection: Connection,
}

/// How much a stack tells, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Quality {
    OnlyKernel,
    Truncated,
    Native,
    WithRuntime,
}

impl Quality {
    fn of(sample: &Sample<'_>) -> Self {
        match sample {
            _ if sample.is_truncated() => Self::Truncated,
            _ if sample.frames().all(|it| it.is_kernel()) => Self::OnlyKernel,
            _ if sample.frames().any(|it| it.kind.is_runtime()) => Self::WithRuntime,
            _ => Self::Native,
        }
    }
}

/// By thread, the best of its stacks; among equals, that of the last look in which it spent most time.
fn choose(looks: &[Profile]) -> BTreeMap<u32, (usize, Sample<'_>)> {
    let mut all: Vec<_> = looks
        .iter()
        .enumerate()
        .flat_map(|(look, it)| it.samples().map(move |it| (look, it)))
        .collect();
    all.sort_by_cached_key(|(look, sample)| (Quality::of(sample), *look, sample.value));
    all.into_iter().filter_map(|it| Some((it.1.label("tid")?.parse().ok()?, it))).collect()
}

impl Dump {
    pub(crate) async fn run(self) -> Result<()> {
        let process = Matcher::new("pid", Operator::Equal, vec![self.pid.to_string()])?;
        let criteria =
            Criteria { profile_type: ProfileType::Wall, selector: [process].into_iter().collect() };
        let plan = RecordPlan {
            criteria,
            frequency: Some(COMMAND_FREQUENCY),
            duration: Some(DURATION),
            ..<_>::default()
        };
        let daemon = self.connection.connect_or_embed(&self.cache_dir, None).await?;
        if matches!(daemon.reach, Reach::Many(_)) {
            bail!(UsageError("a pid belongs to one host; give one --target".to_owned()));
        }
        let mut looks = Vec::new();
        loop {
            let Answer { content, summary } = daemon.record(&plan).await?.next().await?;
            looks.push(content);
            let is_whole =
                choose(&looks).values().all(|(_, it)| Quality::of(it) > Quality::Truncated);
            if is_whole && summary.missing_frames.is_empty() || looks.len() == MOST_LOOKS {
                daemon::warn_of_missing_names(&summary);
                break;
            }
        }
        let chosen = choose(&looks);
        ensure!(
            !chosen.is_empty(),
            "no thread of {} was seen; it may be the id of a thread, of the profiler, or of a process that the daemon's settings leave out",
            self.pid
        );
        let lacking =
            chosen.values().filter(|(_, it)| Quality::of(it) <= Quality::Truncated).count();
        if lacking > 0 {
            console::warn(format_args!(
                "{lacking} of {} threads lack their user stacks, or the root of those",
                chosen.len()
            ));
        }
        let view = self.frames.view(Frames::All, Naming::Lines);
        let of_look = |(look, profile): (usize, &Profile)| {
            let is_chosen = |it: &Sample<'_>| {
                let own = it.label("tid").and_then(|tid| chosen.get(&tid.parse().ok()?));
                own.is_some_and(|(at, own)| {
                    (*at, own.series, own.stack) == (look, it.series, it.stack)
                })
            };
            profile.with_samples(is_chosen).viewed(&view)
        };
        let shown: Vec<_> = looks.iter().enumerate().map(of_look).collect();
        let threads: Vec<_> =
            choose(&shown).into_iter().map(|(tid, (_, sample))| (tid, sample)).collect();
        let name = chosen.values().find_map(|(_, it)| it.label("comm")).unwrap_or_default();
        if self.json {
            console::print_json(
                &json!({ "pid": self.pid, "comm": name, "threads": threads.iter().map(to_json).collect::<Value>() }),
            )
        } else {
            let heading = format!(
                "Process {} ({}), {} thread{}\n",
                self.pid,
                printable(name),
                chosen.len(),
                if chosen.len() == 1 { "" } else { "s" }
            );
            console::print(threads.iter().fold(heading, add_text))
        }
    }
}

fn state<'a>(sample: &Sample<'a>) -> &'a str {
    sample.label(STATE).unwrap_or("running")
}

fn add_text(mut text: String, (tid, sample): &(u32, Sample<'_>)) -> String {
    let name = printable(sample.label("thread").unwrap_or_default());
    let _ = writeln!(text, "\nThread {tid} ({name}), {}", state(sample));
    for frame in sample.frames().rev() {
        let binary =
            frame.mapping.filter(|_| frame.is_named).map(|it| format!(" in {}", it.file_name()));
        let _ =
            writeln!(text, "  {}{}", printable(frame.name), printable(&binary.unwrap_or_default()));
    }
    text
}

fn to_json((tid, sample): &(u32, Sample<'_>)) -> Value {
    let frame = |it: Frame<'_>| {
        let [file, binary] = [it.file, it.module()].map(|text| (!text.is_empty()).then_some(text));
        json!({ "symbol": it.function, "file": file, "line": (it.line > 0).then_some(it.line), "dso": binary, "kernel": it.is_kernel() })
    };
    let frames: Value = sample.frames().rev().map(frame).collect();
    json!({ "tid": tid, "thread": sample.label("thread"), "state": state(sample), "frames": frames })
}
