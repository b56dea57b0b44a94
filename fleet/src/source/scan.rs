//! The tables as the query engine reads them.

use std::{collections::BTreeMap, time::Duration};

use profd_profile::ProfileWriter;
use profd_query::{
    ErrorKind, HostGaps, LabelFilter, LabelKey, Ranking, Result, Scan, Stacks, StepTotals, Windows,
};
use tokio::{runtime::Handle, sync::watch};

use super::{
    scope::Scope,
    slices::Slices,
    stacks::{IDS_AT_ONCE, StackReader},
    totals,
};
use crate::store::{self, Store};

/// The samples that one query selects.
pub(crate) struct ClickHouseScan {
    store: Store,
    scope: Scope,
    slices: Slices,
    bytes: usize,
    /// Set: a profile that is too large is read in parts, and all but the last are written here.
    pub parts: Option<ProfileWriter>,
    runtime: Handle,
    /// It closes when nobody waits for the answer any more.
    caller: watch::Sender<()>,
}

impl ClickHouseScan {
    pub(super) async fn new(
        store: Store,
        scope: Scope,
        bytes: usize,
        caller: watch::Sender<()>,
    ) -> Result<Self> {
        let slices = Slices::read(&store, &scope).await?;
        Ok(Self { store, scope, slices, bytes, parts: None, runtime: Handle::current(), caller })
    }

    fn wait_for<T>(&self, work: impl Future<Output = store::Result<T>>) -> Result<T> {
        self.runtime.block_on(async {
            tokio::select! {
                outcome = work => Ok(outcome?),
                () = self.caller.closed() => Err(ErrorKind::Cancelled.because("the client has gone")),
            }
        })
    }
}

impl Scan for ClickHouseScan {
    fn windows(&mut self) -> Result<Windows> {
        Ok(self.slices.windows.clone())
    }

    fn stacks(&mut self, labels: &LabelFilter) -> Result<Stacks> {
        let mut parts = self.parts.take();
        let Self { store, scope, slices, bytes, .. } = &*self;
        let reader = StackReader { store, scope, slices, labels, bytes: *bytes };
        let stacks = self.wait_for(reader.read(parts.as_mut()));
        self.parts = parts;
        stacks
    }

    fn by_label(&mut self, key: &LabelKey, ranking: &mut Ranking) -> Result<u64> {
        self.wait_for(totals::by_label(&self.store, &self.scope, &self.slices, key, ranking))
    }

    fn by_step(&mut self, totals: &mut StepTotals) -> Result<()> {
        let Self { store, scope, slices, bytes, .. } = &*self;
        if totals.stacks.is_empty() {
            return self.wait_for(totals::by_step(store, scope, slices, totals));
        }
        let reader = StackReader {
            store,
            scope,
            slices,
            labels: &LabelFilter::Only(Vec::new()),
            bytes: *bytes,
        };
        let stacks = self.wait_for(reader.matching(&totals.stacks))?;
        stacks
            .chunks(IDS_AT_ONCE)
            .try_for_each(|ids| self.wait_for(totals::by_step_of_stacks(store, scope, ids, totals)))
    }

    fn memory_limit(&self) -> usize {
        self.bytes
    }

    fn hosts(&mut self) -> Result<(u32, Vec<HostGaps>)> {
        self.wait_for(self.slices.hosts(&self.store, &self.scope))
    }

    fn covered_by_host(&mut self) -> Result<BTreeMap<String, Duration>> {
        self.wait_for(self.slices.by_host(&self.store, &self.scope))
    }
}
