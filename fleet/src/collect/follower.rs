//! Receives one daemon's windows in order, from where the stored ones end.

use std::{error::Error, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use profd_proto::v1::{
    ProfileType, WatchRequest, WatchResponse, watch_request::Start, watch_response::Event,
};
use profd_rpc::{
    client::{Assembler, Dialer, Host, InvalidRequest, Packed, root_cause},
    problems::Problems,
    summary::length,
};
use tokio::{
    sync::{Semaphore, mpsc},
    task::spawn_blocking,
    time::sleep,
};
use tonic::{Code, Streaming};

use super::{
    board::{Board, Entry},
    place::{Place, Source},
    window::{Origin, Window},
};
use crate::{
    store::Store,
    time::{SECOND, wall},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const MAX_TEXT_BYTES: usize = 1024;

pub(super) struct Shared {
    pub dialer: Dialer,
    pub store: Store,
    pub board: Board,
    pub problems: Problems,
    /// Bounds the windows that are unpacked at a time.
    pub hashing: Semaphore,
    pub lookups: Semaphore,
    pub windows: mpsc::Sender<Window>,
}

struct Follower {
    host: Host,
    shared: Arc<Shared>,
    entry: Entry,
    place: Option<Place>,
    pause: Duration,
}

pub(super) async fn run(host: Host, shared: Arc<Shared>) {
    let entry = shared.board.enter(&host.name);
    let mut follower = Follower { host, shared, entry, place: None, pause: FIRST_PAUSE };
    loop {
        if let Err(error) = follower.follow().await {
            follower.entry.fail(&error);
        }
        sleep(follower.pause).await;
        follower.pause = (2 * follower.pause).min(LONGEST_PAUSE);
    }
}

impl Follower {
    async fn follow(&mut self) -> Result<()> {
        let client = self.shared.dialer.connect(&self.host).await?;
        let status = client.status().await?;
        ensure!(!status.source_id.is_empty() && status.collector.is_none(), "it is no profd");
        let source = Source::new(&status.source_id);
        let place = match self.place.take().filter(|place| place.source == source) {
            Some(place) => place,
            None => self.stored_place(source).await?,
        };
        let place = self.place.insert(place);
        // Another target may have gone on meanwhile, so the place is only kept by the one that follows.
        if let Err(twin) = self.entry.follow(source) {
            self.place = None;
            return Err(twin);
        }
        let since = wall(place.end.max(self.shared.store.oldest_kept() * SECOND)).into();
        let start = place.cursor.clone().map_or(Start::Since(since), Start::Cursor);
        // That is all that a window has: one without off-CPU time comes as CPU time.
        let profile_type = ProfileType::Wall.into();
        match client
            .watch(WatchRequest { start: Some(start), profile_type, ..<_>::default() })
            .await
        {
            Ok(stream) => self.receive(stream, &status.host).await,
            // Its history has been put back to an earlier state.
            Err(error) if error.is::<InvalidRequest>() && place.cursor.take().is_some() => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Windows of this daemon may be on their way from a follower that had its old address.
    async fn stored_place(&self, source: Source) -> Result<Place> {
        self.shared.board.all_written().await;
        let _turn = self.shared.lookups.acquire().await;
        Ok(Place::stored(&self.shared.store, source).await?)
    }

    async fn receive(&mut self, mut stream: Streaming<WatchResponse>, host: &str) -> Result<()> {
        let mut assembler = Assembler::default();
        loop {
            let WatchResponse { event, cursor } = match stream.message().await {
                Ok(response) => response.context("it ended the stream")?,
                Err(status) if status.code() == Code::OutOfRange => return Ok(()),
                Err(status) if status.source().is_some() => {
                    bail!("the connection was lost ({})", root_cause(&status))
                }
                Err(status) => bail!("{}", status.message()),
            };
            ensure!(
                cursor.len().max(host.len()) <= MAX_TEXT_BYTES,
                "its cursor or name is too long"
            );
            match event {
                Some(Event::Chunk(chunk)) => {
                    if let Some(packed) = assembler.add(chunk)? {
                        self.hand_on(packed, cursor, host).await?;
                    }
                }
                Some(Event::Expired(range)) => {
                    self.entry.count_expired(length(&range));
                    self.place.as_mut().context("it has no place")?.cursor = Some(cursor);
                }
                Some(Event::Started(_)) | None => {}
            }
        }
    }

    async fn hand_on(&mut self, packed: Packed, cursor: String, host: &str) -> Result<()> {
        let place = self.place.as_mut().context("it has no place")?;
        let (source, sequence) = (place.source, place.sequence + 1);
        let origin = Origin { source, sequence, cursor: cursor.clone(), host: host.to_owned() };
        let _turn = self.shared.hashing.acquire().await;
        let range = packed.summary.range.unwrap_or_default();
        let window = match spawn_blocking(move || Window::new(origin, packed)).await? {
            Ok(window) => window,
            // Asking for it again would give the same, and hold up all that follow.
            Err(error) => {
                self.shared.problems.report(format!("a window of {host} was skipped: {error:#}"));
                self.entry.count_expired(length(&range));
                place.cursor = Some(cursor);
                return Ok(());
            }
        };
        (place.cursor, place.end) = (Some(cursor), window.row.end_ns);
        if !place.has_parts_of(&window.row) {
            let room = self.shared.windows.reserve().await.ok().context("the writer has ended")?;
            self.shared.board.count_queued();
            room.send(window);
            place.sequence = sequence;
        }
        self.pause = FIRST_PAUSE;
        Ok(())
    }
}
