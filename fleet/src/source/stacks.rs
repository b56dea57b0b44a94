//! Builds a profile: ClickHouse adds up the samples, and their ids are then looked up.

use clickhouse::{RowOwned, RowRead};
use foldhash::{HashMap, HashSet};
use profd_profile::{
    FrameKind, LocationId, ProfileBuilder, ProfileType, ProfileWriter, SampleType, SeriesId,
    SourceLine, StackFilter, StackId, StackMatcher, Weight,
};
use profd_query::{LabelFilter, Losses, Stacks};

use super::{scope::Scope, slices::Slices, totals};
use crate::store::{Error, Plan, Result, Store, Table, rows, sql};

/// Stands for a stack or a frame that ClickHouse has lost.
const LOST: &str = "[unknown]";
const MAX_PARTS: u64 = 256;
pub(super) const IDS_AT_ONCE: usize = 200_000;
/// Looking up an id takes ClickHouse as long as sending this many rows.
const ROWS_FOR_AN_ID: u64 = 4;
/// Here, and again in the builder.
const SUM_BYTES: usize = 200;
const TOO_LARGE: Error = Error::TooLarge(
    "select fewer hosts, raise --query-mib, or leave out the labels that tell processes apart: --drop-label host,pid,tid,thread,cgroup,container,pod,unit",
);

/// The samples of a series or a kind with one stack.
#[derive(clickhouse::Row, serde::Deserialize)]
struct Sum {
    series: u64,
    stack: u64,
    /// The bit of its sample type.
    types: u64,
    samples: u64,
    nanoseconds: u64,
}

/// A share of the stacks, by the remainders of their ids.
#[derive(Clone, Copy)]
struct StackShard {
    index: u64,
    count: u64,
}

pub(super) struct StackReader<'a> {
    pub store: &'a Store,
    pub scope: &'a Scope,
    pub slices: &'a Slices,
    pub labels: &'a LabelFilter,
    /// The memory that a profile may take.
    pub bytes: usize,
}

impl StackReader<'_> {
    /// With a `writer`, a profile that is too large is halved until its parts fit, and all but the
    /// last go there.
    pub(super) async fn read(&self, mut writer: Option<&mut ProfileWriter>) -> Result<Stacks> {
        let Self { store, scope, slices, .. } = *self;
        if totals::countable(slices.sums.iter().map(|slice| slice.nanoseconds)).is_err() {
            totals::by_slice(store, scope, slices).await?;
        }
        let (mut parts, mut samples, mut truncated) =
            (vec![StackShard { index: 0, count: 1 }], 0, 0);
        let profile = loop {
            let part @ StackShard { index, count } = parts.swap_remove(0);
            let profile = match self.build(part).await {
                Err(Error::TooLarge(_)) if writer.is_some() && count < MAX_PARTS => {
                    parts.extend(
                        [index, index + count].map(|index| StackShard { index, count: 2 * count }),
                    );
                    continue;
                }
                built => slices.windows.finish(built?),
            };
            samples += profile.total_count();
            truncated += profile.truncated_count();
            match &mut writer {
                Some(writer) if !parts.is_empty() => writer.add(&profile),
                _ => break profile,
            }
        };
        // A server that lost power can have kept a window and lost its samples.
        let expected: u64 = slices.sums.iter().map(|slice| slice.samples).sum();
        let vanished =
            if scope.takes_every_series() { expected.saturating_sub(samples) } else { 0 };
        let lost = match scope.profile_type {
            only @ ProfileType::Only(_) => {
                Losses::new(vanished, Some(if only.has_waits() { vanished } else { 0 }))
            }
            ProfileType::Wall | ProfileType::Several(_) => Losses::new(vanished, None),
        };
        Ok(Stacks { samples, truncated_samples: truncated, lost, ..profile.into() })
    }

    /// The ids of the stacks that the filter takes.
    pub(super) async fn matching(&self, filter: &StackFilter) -> Result<Vec<u64>> {
        let sums = self.sums(StackShard { index: 0, count: 1 }).await?;
        let mut lookup =
            Lookup { store: self.store, builder: ProfileBuilder::new(), bytes: self.bytes };
        let ids: HashSet<_> = sums.iter().map(|sum| sum.stack).collect();
        let (stacks, mut matcher) = (lookup.stacks(ids.clone()).await?, StackMatcher::new(filter));
        let lost = lookup.builder.lost_callers(LOST);
        Ok(ids
            .into_iter()
            .filter(|id| matcher.takes(&lookup.builder, *stacks.get(id).unwrap_or(&lost)))
            .collect())
    }

    async fn build(&self, part: StackShard) -> Result<ProfileBuilder> {
        let sums = self.sums(part).await?;
        let builder = ProfileBuilder::of(self.scope.profile_type);
        let mut lookup = Lookup { store: self.store, builder, bytes: self.bytes };
        let series = lookup.series(&sums, self.scope.profile_type, self.labels).await?;
        let stacks = lookup.stacks(sums.iter().map(|sum| sum.stack).collect()).await?;
        let mut builder = lookup.builder;
        // A server that lost power can have kept samples, and lost what they refer to.
        for sum in sums {
            let known = series.get(&sum.series).copied();
            let series = known.unwrap_or_else(|| builder.series(sum.sample_type(), &[]));
            let stack =
                stacks.get(&sum.stack).copied().unwrap_or_else(|| builder.lost_callers(LOST));
            builder.add(series, stack, Weight { count: sum.samples, value: sum.nanoseconds });
        }
        Ok(builder)
    }

    async fn sums(&self, StackShard { index, count }: StackShard) -> Result<Vec<Sum>> {
        let Self { store, scope, labels, bytes, .. } = *self;
        let needs_series =
            rows::labels_beyond_kind().any(|it| labels.keeps(scope.profile_type, it));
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
        let part =
            if count > 1 { format!(" AND stack % {count} = {index}") } else { String::new() };
        let types = rows::types(scope.profile_type.parts().iter().map(ProfileType::Only));
        for (table, condition) in sources {
            let sql = format!(
                "SELECT {key}, stack, toUInt64(max(bitAnd(types, {types}))), sum(samples), sum(nanoseconds)
                FROM {} WHERE {condition}{part} GROUP BY {key}, stack LIMIT {}",
                store.name(table),
                bytes / SUM_BYTES + 1
            );
            sums.extend(store.server().all::<Sum>(&sql).await?);
            if sums.len() > bytes / SUM_BYTES {
                return Err(TOO_LARGE);
            }
        }
        Ok(sums)
    }
}

impl Sum {
    fn sample_type(&self) -> SampleType {
        let is_it =
            |&it: &SampleType| u64::from(rows::types([ProfileType::Only(it)])) == self.types;
        SampleType::ALL.into_iter().find(is_it).unwrap_or_default()
    }
}

/// Enters the rows of the dictionaries in a profile.
struct Lookup<'a> {
    store: &'a Store,
    builder: ProfileBuilder,
    bytes: usize,
}

impl Lookup<'_> {
    async fn series(
        &mut self,
        sums: &[Sum],
        profile_type: ProfileType,
        filter: &LabelFilter,
    ) -> Result<HashMap<u64, SeriesId>> {
        let types: HashMap<_, _> = sums.iter().map(|sum| (sum.series, sum.sample_type())).collect();
        let add = |builder: &mut ProfileBuilder, row: rows::Series| {
            let labels = row.names.iter().zip(&row.texts).map(|(name, text)| (&**name, &**text));
            let kept: Vec<_> =
                labels.filter(|(name, _)| filter.keeps(profile_type, name)).collect();
            Ok(builder.series(types[&row.id], &kept))
        };
        self.look_up(
            Table::Series,
            types.keys().copied().collect(),
            |row: &rows::Series| row.id,
            add,
        )
        .await
    }

    async fn stacks(&mut self, ids: HashSet<u64>) -> Result<HashMap<u64, StackId>> {
        let mut room = self.bytes;
        let keep = |_: &mut ProfileBuilder, row: rows::Stack| {
            room = room.checked_sub(12 * row.frames.len()).ok_or(TOO_LARGE)?;
            Ok(row.frames)
        };
        let stacks = self.look_up(Table::Stacks, ids, |row: &rows::Stack| row.id, keep).await?;
        let locations = self.locations(stacks.values().flatten().copied().collect()).await?;
        let mut entered = HashMap::default();
        for (id, leaf_first) in stacks {
            let stack =
                leaf_first.iter().rev().fold(StackId::EMPTY, |caller, frame| {
                    match locations.get(frame) {
                        Some(&location) => self.builder.call(caller, location),
                        None => self.builder.lost_callers(LOST),
                    }
                });
            entered.insert(id, stack);
            (self.builder.bytes() <= self.bytes).then_some(()).ok_or(TOO_LARGE)?;
        }
        Ok(entered)
    }

    async fn locations(&mut self, ids: HashSet<u64>) -> Result<HashMap<u64, LocationId>> {
        let add = |builder: &mut ProfileBuilder, row: rows::Frame| {
            let path = Some(&row.path).filter(|path| !path.is_empty());
            let mapping = path.map(|path| builder.binary(path, &row.build_id, row.is_kernel));
            let line = |depth: usize| {
                Some(SourceLine {
                    name: row.names.get(depth)?,
                    linkage_name: row.linkage_names.get(depth)?,
                    file: row.files.get(depth)?,
                    line: *row.lines.get(depth)?,
                    start_line: *row.start_lines.get(depth)?,
                })
            };
            let (kind, lines) = (FrameKind::from_number(row.kind.into()), (0..).map_while(line));
            Ok(builder.location_of_kind(kind, mapping, row.address, &lines.collect::<Vec<_>>()))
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
