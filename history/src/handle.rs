//! The history as other threads see it.

use std::{
    sync::{Arc, mpsc},
    time::{Duration, Instant, SystemTime},
};

use tokio::sync::watch;

use crate::{
    interner::HostLabels,
    late::LateSource,
    state::{Limits, MAX_WAITING_BYTES, MAX_WAITING_WINDOWS, Progress, Settings, Shared, Storage},
    window::Window,
};

/// How long an answer waits for the writer to take late symbols.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(2);
const CATCH_UP_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Clones share one history.
#[derive(Clone)]
pub struct History {
    pub(crate) shared: Arc<Shared>,
    pub(crate) signals: mpsc::SyncSender<Signal>,
    pub(crate) progress: watch::Receiver<Progress>,
}

/// What wakes the writer.
pub(crate) enum Signal {
    Work,
    Stop,
}

impl History {
    /// The labels apply from the open window on.
    pub fn reconfigure(&self, limits: Limits, labels: HostLabels) {
        *self.shared.settings.lock() = Settings::new(limits, labels);
        self.wake_writer();
    }

    /// Never waits for the disk.
    pub fn add(&self, window: Window) {
        let mut inbox = self.shared.inbox.lock();
        inbox.last =
            (self.shared.numbering.header(&window).last, Some(window.start + window.duration));
        inbox.windows.push_back(window);
        let mut bytes: usize = inbox.windows.iter().map(|window| window.bytes).sum();
        while inbox.windows.len() > MAX_WAITING_WINDOWS
            || (bytes > MAX_WAITING_BYTES && inbox.windows.len() > 2)
        {
            // The writer may be at work on the first.
            bytes -= inbox.windows.remove(1).map_or(0, |oldest| oldest.bytes);
            inbox.dropped += 1;
        }
        drop(inbox);
        self.wake_writer();
    }

    fn wake_writer(&self) {
        self.signals.try_send(Signal::Work).ok();
    }

    /// It is asked by each [`Self::catch_up`] from now on.
    pub fn add_late_source(&self, source: Arc<dyn LateSource>) {
        self.shared.late.sources.lock().push(source);
    }

    /// Blocks until a snapshot would have the symbols that processes have written so far.
    pub fn catch_up(&self) {
        let late = &self.shared.late;
        late.catch_up();
        let (wanted, deadline) = (late.symbol_changes(), Instant::now() + CATCH_UP_TIMEOUT);
        if late.taken() < wanted {
            self.wake_writer();
        }
        while late.taken() < wanted && Instant::now() < deadline {
            std::thread::sleep(CATCH_UP_POLL_INTERVAL);
        }
    }

    /// Saves all that was added, and closes the database.
    pub async fn stop(&self) {
        let signals = self.signals.clone();
        tokio::task::spawn_blocking(move || signals.send(Signal::Stop));
        self.ended().await;
    }

    /// Returns once the writer has stopped or crashed.
    pub async fn ended(&self) {
        self.progress.clone().wait_for(|_| false).await.ok();
    }

    /// The value of the label `host`.
    pub fn host(&self) -> String {
        self.shared.host_labels().get("host").cloned().unwrap_or_default()
    }

    /// Where the last closed window of this run ends.
    pub fn closed_until(&self) -> Option<SystemTime> {
        self.shared.inbox.lock().last.1
    }

    /// Where the first window starts.
    pub fn oldest(&self) -> Option<SystemTime> {
        self.progress.borrow().oldest
    }

    /// Whether stored frames of a module with this key still wait for their symbols.
    pub(crate) fn awaits(&self, key: &str) -> bool {
        let is_running = self.progress.has_changed().is_ok();
        is_running && self.progress.borrow().awaited.contains(key)
    }

    /// `None` if nothing is kept on disk.
    pub fn storage(&self) -> Option<Storage> {
        let disk = self.shared.disk.as_ref()?;
        let storage = self.progress.borrow().storage.clone();
        let inbox = self.shared.inbox.lock();
        Some(Storage {
            damaged_chunks: disk.damaged_chunks(),
            unsaved_windows: storage.unsaved_windows + inbox.windows.len() as u64,
            dropped_windows: inbox.dropped,
            ..storage
        })
    }
}
