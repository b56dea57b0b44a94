//! Builds a profile: ClickHouse adds up the samples, and their ids are then looked up.

use std::time::{Duration, SystemTime};

use clickhouse::{RowOwned, RowRead};
use foldhash::{HashMap, HashSet};
use profd_profile::{
    LabelsId, LocationId, PprofWriter, Profile, ProfileBuilder, ProfileType, SourceLine,
};
use profd_proto::v1::{LabelFilter, ProfileSummary};
use profd_rpc::{
    client::Packed,
    losses::Losses,
    server::request::{encode_type, keeps},
    summary::comments,
};

use super::{coverage::Coverage, scope::Scope, totals};
use crate::{
    store::{Error, Plan, Result, Store, Table, rows, sql},
    time::{time_range, wall},
};

const MAX_PARTS: u64 = 256;
const IDS_AT_ONCE: usize = 200_000;
/// Looking up an id takes ClickHouse as long as sending this many rows.
const ROWS_FOR_AN_ID: u64 = 4;
/// Here, and again in the builder.
const SUM_BYTES: usize = 200;
const TOO_LARGE: Error = Error::TooLarge(
    "select fewer hosts, raise --query-mib, or leave out the labels that tell processes apart: --drop-label host,pid,tid,thread,cgroup,container,pod,unit",
);

/// A series or a kind, a stack, and their samples and nanoseconds.
type Sum = (u64, u64, u64, u64);

/// A share of the stacks, by the remainders of their ids.
#[derive(Clone, Copy)]
struct Part {
    index: u64,
    count: u64,
}

/// Fails if it needs more than `bytes` of memory.
pub(super) async fn read(
    store: &Store,
    scope: &Scope,
    filter: Option<&LabelFilter>,
    bytes: usize,
) -> Result<Packed> {
    read_in(1, store, scope, filter, bytes).await
}

/// For the windows of one slice, which have no narrower range to ask for.
pub(super) async fn read_in_parts(
    store: &Store,
    scope: &Scope,
    filter: Option<&LabelFilter>,
    bytes: usize,
) -> Result<Packed> {
    read_in(MAX_PARTS, store, scope, filter, bytes).await
}

/// Each part that is too large is halved, while that gives no more than `most_parts`.
async fn read_in(
    most_parts: u64,
    store: &Store,
    scope: &Scope,
    filter: Option<&LabelFilter>,
    bytes: usize,
) -> Result<Packed> {
    let coverage = Coverage::read(store, scope).await?;
    let profile_type = scope.profile_type;
    let covered = Duration::from_nanos(coverage.covered.iter().map(|it| it.end - it.start).sum());
    let start = coverage.extent().map_or_else(SystemTime::now, |extent| wall(extent.start));
    let build = async |part| {
        let sums = sums(store, scope, filter, part, bytes / SUM_BYTES).await?;
        let names = Names { store, profile_type, builder: ProfileBuilder::of(profile_type), bytes };
        Result::Ok(names.build(&sums, filter).await?.finish(start, covered, coverage.period()))
    };
    let profile = async {
        if totals::countable(coverage.slices.iter().map(|slice| slice.nanoseconds)).is_err() {
            totals::by_slice(store, scope, &coverage).await?;
        }
        let (mut parts, mut earlier) = (vec![Part { index: 0, count: 1 }], Earlier::default());
        loop {
            let part @ Part { index, count } = parts.swap_remove(0);
            match build(part).await {
                Ok(profile) if parts.is_empty() => return Ok((earlier, profile)),
                Ok(profile) => earlier = blocking(move || earlier.with(&profile)).await?,
                Err(Error::TooLarge(_)) if count < most_parts => {
                    parts.extend(
                        [index, index + count].map(|index| Part { index, count: 2 * count }),
                    );
                }
                Err(error) => return Err(error),
            }
        }
    };
    let ((earlier, mut profile), (hosts, host_gaps)) =
        tokio::try_join!(profile, coverage.hosts(store, scope))?;
    let (selector, takes_all) = (scope.selector.clone(), scope.takes_every_series());
    let finish = move || {
        let samples = earlier.samples + profile.total_count();
        // A server that lost power can have kept a window and lost its samples.
        let expected: u64 = coverage.slices.iter().map(|slice| slice.samples).sum();
        let vanished = if takes_all { expected.saturating_sub(samples) } else { 0 };
        let vanished = Losses::new(
            vanished,
            match profile_type {
                ProfileType::Cpu => Some(0),
                ProfileType::OffCpu => Some(vanished),
                ProfileType::Wall => None,
            },
        );
        let lost = coverage.lost(profile_type) + vanished;
        let summary = ProfileSummary {
            range: coverage.extent().map(time_range),
            samples,
            truncated_samples: earlier.truncated + profile.truncated_count(),
            lost_samples: lost.total(),
            lost_switches: lost.known_switches(),
            gaps: coverage.gaps(),
            resolution: Duration::from_secs(coverage.resolution()).try_into().ok(),
            hosts,
            host_gaps,
            profile_type: encode_type(profile_type),
            ..ProfileSummary::default()
        };
        for comment in comments(&summary, covered, &selector) {
            profile.add_comment(comment);
        }
        Packed { pprof: earlier.writer.finish(&profile), summary }
    };
    blocking(finish).await
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|panic| Error::Failed(panic.to_string()))
}

/// The parts of a profile before its last.
#[derive(Default)]
struct Earlier {
    writer: PprofWriter,
    samples: u64,
    truncated: u64,
}

impl Earlier {
    fn with(mut self, part: &Profile) -> Self {
        self.writer.add(part);
        self.samples += part.total_count();
        self.truncated += part.truncated_count();
        self
    }
}

async fn sums(
    store: &Store,
    scope: &Scope,
    filter: Option<&LabelFilter>,
    Part { index, count }: Part,
    most: usize,
) -> Result<Vec<Sum>> {
    let needs_series =
        rows::labels_beyond_kind().any(|label| keeps(scope.profile_type, filter, label));
    let mut sources = Vec::new();
    if needs_series || !scope.is_decided_by_kind() {
        sources.push((Table::Samples, scope.samples(store, None)));
    } else {
        let (totals, marks) =
            tokio::try_join!(store.slice_totals(&scope.slices), store.marks(&scope.slices))?;
        let plan = Plan::new(&scope.slices, &totals, &marks);
        if !plan.slices.is_empty() {
            sources.push((Table::Samples, scope.samples(store, Some(&plan.slices))));
        }
        if !plan.rollup_ids.is_empty() {
            let ids = sql::has_number("rollup_id", plan.rollup_ids);
            let (slices, labels) = (sql::in_slices(&scope.slices), scope.rows(store, "kind"));
            sources.push((Table::Rollups, format!("{slices} AND {ids}{labels}")));
        }
    }
    let (key, mut sums) = (if needs_series { "series" } else { "kind" }, Vec::new());
    let part = if count > 1 { format!(" AND stack % {count} = {index}") } else { String::new() };
    for (table, condition) in sources {
        let sql = format!(
            "SELECT {key}, stack, sum(samples), sum(nanoseconds) FROM {} WHERE {condition}{part}
            GROUP BY {key}, stack LIMIT {}",
            store.name(table),
            most + 1
        );
        sums.extend(store.server().all::<Sum>(&sql).await?);
        if sums.len() > most {
            return Err(TOO_LARGE);
        }
    }
    Ok(sums)
}

struct Names<'a> {
    store: &'a Store,
    profile_type: ProfileType,
    builder: ProfileBuilder,
    bytes: usize,
}

impl Names<'_> {
    async fn build(mut self, sums: &[Sum], filter: Option<&LabelFilter>) -> Result<ProfileBuilder> {
        let labels = self.labels(sums.iter().map(|sum| sum.0).collect(), filter).await?;
        let stacks = self.stacks(sums.iter().map(|sum| sum.1).collect()).await?;
        let locations = self.locations(stacks.values().flatten().copied().collect()).await?;
        // A server that lost power can have kept samples, and lost what they refer to.
        let unknown = self.builder.location(None, 0, &[SourceLine::named("[unknown]")]);
        let (truncated, no_labels) = (self.builder.truncated(), self.builder.labels(&[]));
        let mut places = Vec::new();
        for (series, stack, samples, nanoseconds) in sums {
            places.clear();
            let frames = stacks.get(stack);
            places.extend(frames.into_iter().flatten().map_while(|frame| locations.get(frame)));
            if frames.is_none_or(|frames| places.len() < frames.len()) {
                places.extend([unknown, truncated]);
            }
            let labels = labels.get(series).copied().unwrap_or(no_labels);
            self.builder.sample(labels, &places, *samples, *nanoseconds);
        }
        Ok(self.builder)
    }

    async fn labels(
        &mut self,
        ids: HashSet<u64>,
        filter: Option<&LabelFilter>,
    ) -> Result<HashMap<u64, LabelsId>> {
        let profile_type = self.profile_type;
        let add = |builder: &mut ProfileBuilder, row: rows::Series| {
            let labels = row.names.iter().zip(&row.texts).map(|(name, text)| (&**name, &**text));
            let kept: Vec<_> =
                labels.filter(|(name, _)| keeps(profile_type, filter, name)).collect();
            Ok(builder.labels(&kept))
        };
        self.look_up(Table::Series, ids, |row: &rows::Series| row.id, add).await
    }

    async fn stacks(&mut self, ids: HashSet<u64>) -> Result<HashMap<u64, Vec<u64>>> {
        let mut room = self.bytes;
        let add = |_: &mut ProfileBuilder, row: rows::Stack| {
            room = room.checked_sub(12 * row.frames.len()).ok_or(TOO_LARGE)?;
            Ok(row.frames)
        };
        self.look_up(Table::Stacks, ids, |row: &rows::Stack| row.id, add).await
    }

    async fn locations(&mut self, ids: HashSet<u64>) -> Result<HashMap<u64, LocationId>> {
        let add = |builder: &mut ProfileBuilder, row: rows::Frame| {
            let mapping = (!row.path.is_empty()).then(|| {
                let add = if row.is_kernel {
                    ProfileBuilder::kernel_mapping
                } else {
                    ProfileBuilder::mapping
                };
                add(builder, &row.path, &row.build_id)
            });
            let line = |depth: usize| {
                Some(SourceLine {
                    name: row.names.get(depth)?,
                    linkage_name: row.linkage_names.get(depth)?,
                    file: row.files.get(depth)?,
                    line: *row.lines.get(depth)?,
                    start_line: *row.start_lines.get(depth)?,
                })
            };
            let lines: Vec<_> = (0..).map_while(line).collect();
            Ok(builder.location(mapping, row.address, &lines))
        };
        self.look_up(Table::Frames, ids, |row: &rows::Frame| row.id, add).await
    }

    async fn look_up<Row: RowOwned + RowRead, T>(
        &mut self,
        table: Table,
        ids: HashSet<u64>,
        id_of: fn(&Row) -> u64,
        mut convert: impl FnMut(&mut ProfileBuilder, Row) -> Result<T>,
    ) -> Result<HashMap<u64, T>> {
        let (columns, name) = (Row::COLUMN_NAMES.join(", "), self.store.name(table));
        let mut found = HashMap::default();
        for condition in self.conditions(&name, &ids).await? {
            let take = |row| {
                let id = id_of(&row);
                if ids.contains(&id) {
                    found.insert(id, convert(&mut self.builder, row)?);
                }
                (self.builder.bytes() <= self.bytes).then_some(()).ok_or(TOO_LARGE)
            };
            self.store
                .server()
                .each(&format!("SELECT {columns} FROM {name} WHERE {condition}"), take)
                .await?;
        }
        Ok(found)
    }

    /// Together they select at least these rows.
    async fn conditions(&self, table: &str, ids: &HashSet<u64>) -> Result<Vec<String>> {
        let rows = self.store.server().all::<u64>(&format!("SELECT count() FROM {table}")).await?;
        if rows.first().is_some_and(|&rows| rows <= ROWS_FOR_AN_ID * ids.len() as u64) {
            return Ok(vec!["1 = 1".to_owned()]);
        }
        let ids: Vec<_> = ids.iter().copied().collect();
        Ok(ids.chunks(IDS_AT_ONCE).map(|ids| sql::has_number("id", ids.to_vec())).collect())
    }
}
