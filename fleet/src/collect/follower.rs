//! Receives one daemon's windows in order, from where the stored ones end.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use profd_profile::{Criteria, ProfileType};
use profd_query::{ErrorKind, WatchEvent, WatchPlan, WatchStart, time::length};
use profd_rpc::{
    client::{Compressed, Dialer, Host, Watch},
    problems::Problems,
};
use tokio::{
    sync::{Semaphore, mpsc},
    task::spawn_blocking,
    time::sleep,
};

use super::{
    checkpoint::{Checkpoint, Source},
    targets::{Entry, Targets},
    window::{Origin, Window},
};
use crate::{
    store::{Store, rows::new_ids},
    time::{SECOND, signed},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const MAX_TEXT_BYTES: usize = 1024;

pub(super) struct Shared {
    pub dialer: Dialer,
    pub store: Store,
    pub targets: Targets,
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
    checkpoint: Option<Checkpoint>,
    pause: Duration,
}

pub(super) async fn run(host: Host, shared: Arc<Shared>) {
    let entry = shared.targets.enter(&host.name);
    let mut follower = Follower { host, shared, entry, checkpoint: None, pause: FIRST_PAUSE };
    loop {
        if let Err(error) = follower.follow().await {
            follower.entry.fail(&error);
        }
        // A thousand followers that failed together would otherwise try again together.
        sleep(follower.pause.mul_f64(0.5 + (new_ids() % 1000) as f64 / 2000.0)).await;
        follower.pause = (2 * follower.pause).min(LONGEST_PAUSE);
    }
}

impl Follower {
    async fn follow(&mut self) -> Result<()> {
        let client = self.shared.dialer.connect(&self.host).await?;
        let status = client.status().await?;
        ensure!(
            !status.source_id.is_empty() && status.collector.is_none(),
            "it is not a profd daemon"
        );
        let source = Source::new(&status.source_id);
        let checkpoint =
            match self.checkpoint.take().filter(|checkpoint| checkpoint.source == source) {
                Some(checkpoint) => checkpoint,
                None => self.stored_checkpoint(source).await?,
            };
        let checkpoint = self.checkpoint.insert(checkpoint);
        // Another target may have gone on meanwhile, so the checkpoint is only kept by the one that follows.
        if let Err(duplicate) = self.entry.follow(source) {
            self.checkpoint = None;
            return Err(duplicate);
        }
        let since = signed(checkpoint.end.max(self.shared.store.oldest_kept() * SECOND));
        let start = checkpoint.cursor.clone().map_or(WatchStart::Since(since), WatchStart::Cursor);
        let criteria = Criteria { profile_type: ProfileType::STORED, ..Criteria::default() };
        match client.watch(&WatchPlan { start, criteria, ..WatchPlan::default() }).await {
            Ok(watch) => self.receive(watch, &status.host).await,
            // Its history has been put back to an earlier state.
            Err(error)
                if error.kind == ErrorKind::Invalid && checkpoint.cursor.take().is_some() =>
            {
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Windows of this daemon may be on their way from a follower that had its old address.
    async fn stored_checkpoint(&self, source: Source) -> Result<Checkpoint> {
        self.shared.targets.all_written().await;
        let _permit = self.shared.lookups.acquire().await;
        Ok(Checkpoint::stored(&self.shared.store, source).await?)
    }

    async fn receive(&mut self, mut watch: Watch, host: &str) -> Result<()> {
        loop {
            let (event, cursor) = watch.next().await?;
            ensure!(
                cursor.len().max(host.len()) <= MAX_TEXT_BYTES,
                "its cursor or name is too long"
            );
            match event {
                WatchEvent::Window(profile) => self.enqueue(profile, cursor, host).await?,
                WatchEvent::Expired(gone) => {
                    self.entry.count_expired(length(&gone));
                    self.checkpoint.as_mut().context("it has no checkpoint")?.cursor = Some(cursor);
                    return Ok(());
                }
            }
        }
    }

    async fn enqueue(&mut self, profile: Compressed, cursor: String, host: &str) -> Result<()> {
        let checkpoint = self.checkpoint.as_mut().context("it has no checkpoint")?;
        let (source, sequence) = (checkpoint.source, checkpoint.sequence + 1);
        let origin = Origin { source, sequence, cursor: cursor.clone(), host: host.to_owned() };
        let _permit = self.shared.hashing.acquire().await;
        let range = profile.summary.coverage.range.clone().unwrap_or_default();
        let window = match spawn_blocking(move || Window::new(origin, profile)).await? {
            Ok(window) => window,
            // Asking for it again would give the same, and hold up all that follow.
            Err(error) => {
                self.shared.problems.report(format!("a window of {host} was skipped: {error:#}"));
                self.entry.count_expired(length(&range));
                checkpoint.cursor = Some(cursor);
                return Ok(());
            }
        };
        (checkpoint.cursor, checkpoint.end) = (Some(cursor), window.row.end_ns);
        if !checkpoint.has_parts_of(&window.row) {
            let room = self.shared.windows.reserve().await.ok().context("the writer has ended")?;
            self.shared.targets.count_queued();
            room.send(window);
            checkpoint.sequence = sequence;
        }
        self.pause = FIRST_PAUSE;
        Ok(())
    }
}
