//! What an answer says about itself.

use profd_profile::{Overview, Profile, ProfileType, Selector};

use crate::{
    coverage::Coverage,
    losses::Losses,
    time::{Interval, Nanos},
};

/// These keep a summary within one message.
const MAX_CAUSES: usize = 32;
const MAX_EXAMPLES: usize = 8;
const MAX_PENDING_BINARIES: usize = 100;

/// A profile, or what was made of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer<T = Profile> {
    /// What was asked for.
    pub content: T,
    /// Of the profile.
    pub summary: Summary,
}

impl<T> Answer<T> {
    /// The same answer in another form.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Answer<U> {
        Answer { content: convert(self.content), summary: self.summary }
    }
}

impl Answer {
    /// With what `analysis` makes of the profile.
    pub fn analyzed<T>(mut self, analysis: impl FnOnce(&mut Profile, &Summary) -> T) -> Answer<T> {
        Answer { content: analysis(&mut self.content, &self.summary), summary: self.summary }
    }
}

/// What comes next in a watch.
#[expect(clippy::large_enum_variant, reason = "nearly all are windows")]
pub enum WatchEvent<T> {
    /// A window.
    Window(Answer<T>),
    /// This time is no longer there as it was.
    Expired(Interval),
}

/// What a profile covers, and what is missing from it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// What it holds.
    pub profile_type: ProfileType,
    /// The samples in it.
    pub samples: u64,
    /// Those among them whose stack starts with `[truncated]`.
    pub truncated_samples: u64,
    /// Of its time.
    pub coverage: Coverage,
    /// Binaries that are still being indexed, so that their frames have no symbols yet.
    pub pending_binaries: Vec<String>,
    /// Why processes in it lack frames of a language runtime, or symbols for them.
    pub missing_frames: Vec<MissingFrames>,
}

/// One cause, and some of those whom it affects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MissingFrames {
    /// Such as `CPython 3.12`.
    pub runtime: String,
    /// What is missing, and what to do about it.
    pub reason: String,
    /// Their executables.
    pub programs: Vec<String>,
    /// Empty from a daemon, which is one host.
    pub hosts: Vec<String>,
}

impl MissingFrames {
    /// Keeps one entry for each cause.
    pub fn add_to(self, all: &mut Vec<Self>) {
        let Self { runtime, reason, programs, hosts } = self;
        let position = all.iter().position(|it| it.runtime == runtime && it.reason == reason);
        let position = position.unwrap_or(all.len());
        if position == all.len() && position < MAX_CAUSES {
            all.push(Self { runtime, reason, ..Self::default() });
        }
        let Some(entry) = all.get_mut(position) else { return };
        for (examples, new) in [(&mut entry.programs, programs), (&mut entry.hosts, hosts)] {
            examples.extend(new);
            examples.sort_unstable();
            examples.dedup();
            examples.truncate(MAX_EXAMPLES);
        }
    }
}

impl Summary {
    /// Adds that of another host over the same time.
    pub fn add_host(&mut self, host: &str, one: Self) {
        self.add_samples(&one);
        self.coverage.add_host(host, one.coverage);
        for mut missing in one.missing_frames {
            if missing.hosts.is_empty() {
                missing.hosts.push(host.to_owned());
            }
            missing.add_to(&mut self.missing_frames);
        }
        for binary in one.pending_binaries {
            let pending = &mut self.pending_binaries;
            if pending.len() < MAX_PENDING_BINARIES && !pending.contains(&binary) {
                pending.push(binary);
            }
        }
    }

    /// Adds that of the next interval of a recording. What is failing or pending is as of then.
    pub fn append(&mut self, later: &Self) {
        self.add_samples(later);
        self.coverage.lost = self.coverage.lost + later.coverage.lost;
        self.coverage.failed_hosts.clone_from(&later.coverage.failed_hosts);
        self.pending_binaries.clone_from(&later.pending_binaries);
    }

    /// Counts only the samples that a view has left.
    pub(crate) fn narrow_to(&mut self, shown: &Overview) {
        (self.samples, self.truncated_samples) = (shown.total.count, shown.truncated);
    }

    fn add_samples(&mut self, more: &Self) {
        self.samples = self.samples.saturating_add(more.samples);
        self.truncated_samples = self.truncated_samples.saturating_add(more.truncated_samples);
    }

    /// Writes it into the profile's comments, which is all that a saved file keeps of it.
    pub fn annotate(&self, profile: &mut Profile, selector: &Selector) {
        let Self { samples, truncated_samples: truncated, coverage, .. } = self;
        let time = |time: Nanos| jiff::Timestamp::from_nanosecond(time.into()).unwrap_or_default();
        let range = coverage
            .range
            .iter()
            .map(|it| format!("range: {} to {}", time(it.start), time(it.end)));
        let selector = (!selector.is_empty()).then(|| format!("selector: {selector}"));
        let (covered, lost) = (profile.duration(), coverage.lost.total());
        let switches = coverage.lost.known_switches().filter(|_| lost > 0);
        let switches = switches.map(|it| format!(", {it} of them switches")).unwrap_or_default();
        let counts = format!(
            "coverage: {covered:.3?}; {samples} samples, {truncated} truncated, {lost} lost{switches}"
        );
        let hosts = (coverage.hosts > 0).then(|| format!("hosts: {}", coverage.hosts));
        let failures = coverage.failed_hosts.iter().map(|it| format!("missing host: {}", it.host));
        for comment in range.chain(selector).chain([counts]).chain(hosts).chain(failures) {
            profile.add_comment(comment);
        }
    }
}

/// What [`Summary::annotate`] wrote into a profile about its losses.
pub fn saved_losses(profile: &Profile) -> Losses {
    let losses = |comment: &String| {
        let (_, counts) = comment.strip_prefix("coverage: ")?.split_once("; ")?;
        let count = |what| counts.split(", ").find_map(|it| it.strip_suffix(what)?.parse().ok());
        Some(Losses::new(count(" lost")?, count(" of them switches")))
    };
    profile.comments().iter().filter_map(losses).sum()
}

/// What it wrote about its selector.
pub fn saved_selector(profile: &Profile) -> Option<&str> {
    profile.comments().iter().find_map(|comment| comment.strip_prefix("selector: "))
}

/// What it wrote about its range; of several profiles together, the time that they span.
pub fn saved_range(profile: &Profile) -> Option<(jiff::Timestamp, jiff::Timestamp)> {
    let range = |comment: &String| {
        let (start, end) = comment.strip_prefix("range: ")?.split_once(" to ")?;
        start.parse::<jiff::Timestamp>().ok().zip(end.parse::<jiff::Timestamp>().ok())
    };
    profile
        .comments()
        .iter()
        .filter_map(range)
        .reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)))
}
