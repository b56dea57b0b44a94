//! ClickHouse as a source of profiles.

mod scan;
mod scope;
mod slices;
mod stacks;
mod totals;

use std::sync::Arc;

use profd_query::{Query, Result, Scan};
use profd_rpc::client::blocking;
use tokio::sync::{Semaphore, watch};

pub(crate) use self::{scan::ClickHouseScan, scope::Scope};
use crate::store::Store;

/// Answers that are built at one time.
const CONCURRENT_SCANS: usize = 4;

/// Clones share their limits.
#[derive(Clone)]
pub(crate) struct ClickHouse {
    pub store: Store,
    /// The memory that one answer may take.
    query_bytes: usize,
    permits: Arc<Semaphore>,
}

impl ClickHouse {
    pub(crate) fn new(store: Store, query_bytes: usize) -> Self {
        Self { store, query_bytes, permits: Semaphore::new(CONCURRENT_SCANS).into() }
    }

    /// Runs `read` on a thread, which stops soon after this future is dropped. `narrow` may select
    /// less than the query does.
    pub(crate) async fn scan_with<T: Send + 'static>(
        &self,
        query: Query,
        narrow: impl FnOnce(&mut Scope),
        read: impl FnOnce(ClickHouseScan, &Query) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.permits.clone().acquire_owned().await;
        let mut scope = Scope::new(&self.store, &query).await?;
        narrow(&mut scope);
        let (caller, _until_dropped) = watch::channel(());
        let scan = ClickHouseScan::new(self.store.clone(), scope, self.query_bytes, caller).await?;
        let read = move || {
            let _until_read = permit;
            read(scan, &query)
        };
        blocking(read).await
    }
}

impl profd_query::Store for ClickHouse {
    fn scan<T: Send + 'static>(
        &self,
        query: Query,
        read: Arc<impl Fn(&mut dyn Scan, &Query) -> Result<T> + Send + Sync + 'static>,
    ) -> impl Future<Output = Result<T>> + Send {
        self.scan_with(query, |_| {}, move |mut scan, query| read(&mut scan, query))
    }
}
