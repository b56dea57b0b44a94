//! Finds events in the labels of samples.

use std::{collections::BTreeSet, time::Duration};

use profd_profile::{Key, ProfileType, SampleType, THROTTLED, TableOptions, View};

use crate::{
    error::{ErrorKind, Result},
    event::{Event, EventKind},
    request::{LabelFilter, Query, TimeRange},
    source::ProfileSource,
    summary::Summary,
    time::{self, Interval, Nanos, SECOND},
    timeline::{MAX_SERIES, Timeline, TimelineOptions},
};

/// A build is new if it has no sample in this time before the range.
const MEMORY: Nanos = 86_400 * SECOND;
const MOST_BUILDS: usize = 10_000;
const EXACT_STEP: Duration = Duration::from_millis(100);
/// Throttling that pauses for no longer than this is one event.
const LONGEST_PAUSE: Nanos = 30 * SECOND;
const MOST_EVENTS: usize = 1000;
const LONGEST_GROWTH: Nanos = 14 * 86_400 * SECOND;
/// Finding the times of each takes a few timelines.
const MOST_KILLS: usize = 100;

/// The events in a range.
#[derive(Clone, Debug, Default)]
pub struct Events {
    /// In order of time.
    pub list: Vec<Event>,
    /// Builds that were not looked at, and events that were left out, for their number.
    pub omitted: usize,
    /// False if the range has no off-CPU time, from which that is known.
    pub knows_throttling: bool,
    /// Of the samples in which builds were looked for.
    pub summary: Summary,
}

/// The type in `query` does not matter.
pub async fn events(source: &impl ProfileSource, query: &Query) -> Result<Events> {
    let mut query = query.clone();
    query.criteria.profile_type = ProfileType::CPU;
    let mut events = new_builds(source, &query).await?;
    query.criteria.profile_type = ProfileType::OFF_CPU;
    match throttling(source, &query).await {
        Ok(found) => {
            events.list.extend(found);
            events.knows_throttling = true;
        }
        Err(error) if error.kind == ErrorKind::Precondition => {}
        Err(error) => return Err(error),
    }
    query.criteria.profile_type = ProfileType::Only(SampleType::OomKill);
    match oom_kills(source, &query).await {
        Ok((found, omitted)) => {
            events.list.extend(found);
            events.omitted += omitted;
        }
        Err(error) if error.kind == ErrorKind::Precondition => {}
        Err(error) => return Err(error),
    }
    events.list.sort_by_key(|it| it.time.start);
    events.omitted += events.list.drain(..events.list.len().saturating_sub(MOST_EVENTS)).count();
    Ok(events)
}

struct Build {
    exe: String,
    id: String,
    comm: String,
    unit: String,
    container: String,
}

impl Build {
    fn file_name(&self) -> Option<&str> {
        self.exe.rsplit('/').next()
    }

    /// A service's release may have a directory of its own. Elsewhere, as in a login session, programs of one
    /// name in two directories are unrelated.
    fn is_another_of(&self, other: &Self) -> bool {
        let is_deployed =
            !self.container.is_empty() || self.unit.rsplit('.').next() == Some("service");
        self.id != other.id
            && self.container == other.container
            && (self.exe == other.exe
                || is_deployed && self.unit == other.unit && self.file_name() == other.file_name())
    }
}

fn by_label(label: &str, step: Duration) -> TimelineOptions {
    TimelineOptions { step, group_by: Some(label.to_owned()), limit: MAX_SERIES, ..<_>::default() }
}

fn first_step(timeline: &Timeline, value: &str) -> Option<Interval> {
    let (_, values) = timeline.series.iter().find(|(it, _)| it == value)?;
    values.iter().position(|&it| it > 0).map(|step| timeline.steps.time(step))
}

async fn new_builds(source: &impl ProfileSource, query: &Query) -> Result<Events> {
    let asked = query.range.exact();
    let range = TimeRange { start: Some((asked.start - MEMORY).max(0)), ..query.range };
    let keys =
        ["exe", "build_id", "comm", "unit", "container_name"].map(|it| Key::Label(it.to_owned()));
    let options = TableOptions { keys: keys.into(), limit: Some(MOST_BUILDS), ..<_>::default() };
    let table = source.table(&Query { range, ..query.clone() }, &View::default(), &options).await?;
    let build = |cells: Vec<String>| {
        let [exe, id, comm, unit, container] = cells.try_into().ok()?;
        Some(Build { exe, id, comm, unit, container })
            .filter(|it| !it.exe.is_empty() && !it.id.is_empty())
    };
    let builds: Vec<_> =
        table.content.rows.into_iter().filter_map(|row| build(row.cells)).collect();
    let others = |of| builds.iter().filter(move |it| it.is_another_of(of));
    let mut seen = BTreeSet::new();
    let mut changed: Vec<_> =
        builds.iter().filter(|it| others(it).next().is_some() && seen.insert(&it.id)).collect();
    let omitted = table.content.omitted + changed.drain(MAX_SERIES.min(changed.len())..).count();
    let mut events = Events { omitted, summary: table.summary.clone(), ..Events::default() };
    let Some(whole) = table.summary.coverage.range.filter(|_| !changed.is_empty()) else {
        return Ok(events);
    };

    let query = query.narrowed("build_id", changed.iter().map(|it| it.id.clone()).collect())?;
    let coarse =
        source.timeline(&query.during(&whole), &by_label("build_id", Duration::ZERO)).await?;
    let mut firsts = Vec::new();
    for build in changed {
        let Some(mut first) = first_step(&coarse, &build.id) else { continue };
        if first.end > asked.start {
            let fine =
                source.timeline(&query.during(&first), &by_label("build_id", EXACT_STEP)).await?;
            first = first_step(&fine, &build.id).unwrap_or(first);
        }
        firsts.push((first, build));
    }
    firsts.sort_by_key(|(first, _)| first.start);
    for (time, build) in firsts.iter().filter(|(first, _)| !time::overlap(first, &asked).is_empty())
    {
        let is_before = |(first, other): &&(Interval, &Build)| {
            first.start < time.start && others(build).any(|it| it.id == other.id)
        };
        if let Some((_, previous)) = firsts.iter().rfind(is_before) {
            let kind = EventKind::NewBuild {
                exe: build.exe.clone(),
                build_id: build.id.clone(),
                previous_build_id: previous.id.clone(),
            };
            events.list.push(Event { time: time.clone(), process: build.comm.clone(), kind });
        }
    }
    Ok(events)
}

/// Also gives how many were left out.
async fn oom_kills(source: &impl ProfileSource, query: &Query) -> Result<(Vec<Event>, usize)> {
    let labels = LabelFilter::Only(["host", "pid", "comm", "cgroup"].map(str::to_owned).into());
    let kills = source.profile(query, &labels).await?;
    let Some(whole) = kills.summary.coverage.range else { return Ok((Vec::new(), 0)) };
    let mut events = Vec::new();
    for kill in kills.content.samples().take(MOST_KILLS) {
        let [host, pid, comm, cgroup] = ["host", "pid", "comm", "cgroup"]
            .map(|it| kill.label(it).unwrap_or_default().to_owned());
        let own = query
            .narrowed("pid", vec![pid.clone()])?
            .narrowed("host", vec![host.clone()])?
            .narrowed("comm", vec![comm.clone()])?;
        let Some(time) = first_sample(source, &own, &whole).await? else { continue };
        let before = (time.end - LONGEST_GROWTH).max(0)..time.end;
        let first_of = async |sample_type| {
            let mut own = own.clone();
            own.criteria.profile_type = ProfileType::Only(sample_type);
            first_sample(source, &own, &before).await.ok().flatten()
        };
        let growth = first_of(SampleType::Memory).await;
        let has_growth = growth.is_some();
        let first = if has_growth { growth } else { first_of(SampleType::Cpu).await };
        let grew_since = first.map_or(time.start, |first| first.start);
        let kind = EventKind::OomKill {
            grew_since,
            has_growth,
            host,
            pid,
            comm: comm.clone(),
            cgroup,
            bytes: kill.value / kill.count.max(1),
        };
        events.push(Event { time, process: comm, kind });
    }
    Ok((events, kills.content.samples().skip(MOST_KILLS).count()))
}

/// The step that holds it, as short as the source can tell.
async fn first_sample(
    source: &impl ProfileSource,
    query: &Query,
    whole: &Interval,
) -> Result<Option<Interval>> {
    let mut found = None;
    for step in [Duration::ZERO, EXACT_STEP] {
        let options = TimelineOptions { step, ..<_>::default() };
        let Timeline { steps, values, .. } =
            source.timeline(&query.during(found.as_ref().unwrap_or(whole)), &options).await?;
        found = values.iter().position(|&it| it > 0).map(|step| steps.time(step)).or(found);
    }
    Ok(found)
}

async fn throttling(source: &impl ProfileSource, query: &Query) -> Result<Vec<Event>> {
    let Some(whole) = source.coverage(query).await?.range else { return Ok(Vec::new()) };
    let query = query.narrowed(THROTTLED, vec!["true".to_owned()])?.during(&whole);
    let Timeline { steps, series, .. } =
        source.timeline(&query, &by_label("cgroup", Duration::ZERO)).await?;
    let mut events = Vec::new();
    for (cgroup, values) in series {
        let throttled: Vec<_> = (0..steps.count).filter(|&step| values[step] > 0).collect();
        for run in throttled
            .chunk_by(|&one, &next| steps.time(next).start - steps.time(one).end <= LONGEST_PAUSE)
        {
            let time = time::overlap(
                &(steps.time(run[0]).start..steps.time(run[run.len() - 1]).end),
                &whole,
            );
            let waited = run.iter().map(|&step| Duration::from_nanos(values[step])).sum();
            events.push(Event {
                time,
                process: String::new(),
                kind: EventKind::Throttled { cgroup: cgroup.clone(), waited },
            });
        }
    }
    Ok(events)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_in_another_directory_is_a_new_build_only_in_a_service_or_container() {
        for (unit, container, is_new) in [
            ("shop.service", "", true),
            ("cri-containerd-1.scope", "shop", true),
            ("session-3.scope", "", false),
            ("", "", false),
        ] {
            let [old, new] = ["1", "2"].map(|id| Build {
                exe: format!("/opt/{id}/shop"),
                id: id.into(),
                comm: "shop".into(),
                unit: unit.into(),
                container: container.into(),
            });
            assert_eq!(new.is_another_of(&old), is_new, "{unit}");
        }
    }
}
