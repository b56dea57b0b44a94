//! Follows the history window by window, for the `Watch` call and for the export.

use std::time::Duration;

use profd_history::{Cursor, Next};
use profd_profile::Profile;
use profd_query::{ErrorKind, Result, Summary, WatchEvent, WatchPlan, WatchStart};
use profd_rpc::server::{self, Encoder};

use super::{
    Host,
    scans::{Subject, SymbolWait},
};
use crate::pipeline::Stopped;

const SYMBOL_WAIT: SymbolWait = SymbolWait::AfterEnd(Duration::from_secs(30));

pub(crate) struct Watch {
    host: Host,
    plan: WatchPlan,
    /// After the last event.
    pub cursor: Cursor,
}

impl Watch {
    pub(crate) fn new(host: Host, plan: WatchPlan) -> Result<Self> {
        let cursor = match &plan.start {
            WatchStart::Now => host.history.cursor_now(host.started),
            WatchStart::Since(time) => host.history.cursor_since(*time),
            WatchStart::Cursor(text) => host.history.parse_cursor(text).ok_or_else(|| {
                ErrorKind::Invalid
                    .because("the cursor is not from this history; start from a time instead")
            })?,
        };
        Ok(Self { host, plan, cursor })
    }

    /// Waits for the next event. A window comes as what `analysis` makes of it.
    pub(crate) async fn next_as<T: Send + 'static>(
        &mut self,
        analysis: impl Fn(&mut Profile, &Summary) -> T + Clone + Send + Sync + 'static,
    ) -> Result<WatchEvent<T>> {
        loop {
            let (cursor, settled) = (self.cursor, self.host.history.settled());
            let (plan, analysis) = (self.plan.clone(), analysis.clone());
            let next = self.host.read(Subject::Closed, SYMBOL_WAIT, move |snapshot| {
                let (next, after) = snapshot.next(cursor, settled, &plan)?;
                Ok(match next {
                    Next::Nothing => None,
                    Next::Expired(gone) => Some((WatchEvent::Expired(gone), after)),
                    Next::Window(it) => Some((WatchEvent::Window(it.analyzed(&analysis)), after)),
                })
            });
            if let Some((event, after)) = next.await? {
                self.cursor = after;
                return Ok(event);
            }
            if !self.host.history.settles_after(settled).await {
                return Err(Stopped.into());
            }
        }
    }
}

impl server::Watch for Watch {
    fn cursor(&self) -> String {
        self.cursor.to_string()
    }

    async fn next(&mut self, encoder: Encoder) -> Result<WatchEvent<Vec<u8>>> {
        self.next_as(move |profile, summary| encoder.encode(profile, summary)).await
    }
}
