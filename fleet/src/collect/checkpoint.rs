//! Where the collecting of one daemon has got to.

use foldhash::HashMap;

use crate::{
    store::{Result, Store, Table, id_of, rows},
    time::{self, Nanos, SECOND, SLICE, Seconds},
};

/// A lookup tries this much of the past first, which spares it reading the rest.
const RECENT: Seconds = 600;

/// A history, and the machine that is writing it. Machines from one image share the first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Source {
    pub history: u64,
    pub machine: u64,
}

impl Source {
    pub(super) fn new(source_id: &str) -> Self {
        let (history, machine) = source_id.split_once('/').unwrap_or((source_id, ""));
        Self { history: id_of(&["history", history]), machine: id_of(&["machine", machine]) }
    }
}

/// After the last window that was handed to the writer, which skips none.
pub(super) struct Checkpoint {
    pub source: Source,
    pub sequence: u64,
    pub cursor: Option<String>,
    pub end: Nanos,
    /// For each host name, how far other machines have delivered this history.
    delivered: HashMap<String, Nanos>,
}

impl Checkpoint {
    pub(super) async fn stored(store: &Store, source: Source) -> Result<Self> {
        let (windows, Source { history, machine }) = (store.name(Table::Windows), source);
        let mut checkpoint =
            Self { source, sequence: 0, cursor: None, end: 0, delivered: <_>::default() };
        for since in [time::now().saturating_sub(RECENT), 0] {
            let sql = format!(
                "SELECT sequence, cursor, end_ns FROM {windows} WHERE source = {history}
                AND machine = {machine} AND slice >= {since} ORDER BY sequence DESC LIMIT 1"
            );
            if let Some((sequence, cursor, end)) = store.server().all(&sql).await?.pop() {
                (checkpoint.sequence, checkpoint.cursor, checkpoint.end) =
                    (sequence, Some(cursor), end);
                break;
            }
        }
        let sql = format!(
            "SELECT host, max(end_ns) FROM {windows} WHERE source = {history} AND machine != {machine}
            AND slice >= {} GROUP BY host",
            time::floor(checkpoint.end / SECOND, SLICE)
        );
        checkpoint.delivered.extend(store.server().all::<(String, Nanos)>(&sql).await?);
        Ok(checkpoint)
    }

    /// Whether it is the merger of windows that are stored, each under an id of its own.
    pub(super) fn has_parts_of(&self, window: &rows::Window) -> bool {
        window.end_ns - window.start_ns > SLICE * SECOND
            && self.delivered.get(&window.host).is_some_and(|&end| window.start_ns < end)
    }
}
