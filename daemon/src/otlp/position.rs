//! How far the export has come. Receivers count a request twice if they get it twice.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

const CURSOR_FILE: &str = "otlp.cursor";
/// The ids in [`Position::sent`], if the daemon was stopped in the middle of a window.
const SENT_FILE: &str = "otlp.sent";

pub(super) type ProfileId = [u8; 16];

pub(super) struct Position {
    state_dir: PathBuf,
    /// After the last window that is done with.
    pub cursor: Option<String>,
    /// The requests of the next window that are done with.
    sent: Mutex<HashSet<ProfileId>>,
}

impl Position {
    pub(super) fn load(state_dir: &Path) -> Result<Self> {
        let read = |name| match fs::read(state_dir.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read
                .map(Some)
                .with_context(|| format!("cannot read {name} in {}", state_dir.display())),
        };
        let cursor = read(CURSOR_FILE)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let sent: HashSet<_> =
            read(SENT_FILE)?.unwrap_or_default().as_chunks().0.iter().copied().collect();
        Ok(Self { state_dir: state_dir.into(), cursor, sent: sent.into() })
    }

    pub(super) fn was_sent(&self, id: &ProfileId) -> bool {
        self.sent.lock().contains(id)
    }

    pub(super) fn note_sent(&self, id: ProfileId) {
        self.sent.lock().insert(id);
    }

    pub(super) async fn advance(&mut self, cursor: String) -> io::Result<()> {
        if self.cursor.as_ref() == Some(&cursor) {
            return Ok(());
        }
        self.cursor = Some(cursor.clone());
        // They are kept until the cursor is saved, since a stop may come in between.
        let file = self.state_dir.join(CURSOR_FILE);
        let saved = spawn_blocking(move || {
            let draft = file.with_extension("new");
            fs::write(&draft, cursor)?;
            fs::File::open(&draft)?.sync_data()?;
            fs::rename(draft, file)
        });
        let saved = saved.await;
        self.sent.lock().clear();
        saved?
    }
}

impl Drop for Position {
    fn drop(&mut self) {
        let ids: Vec<_> = self.sent.lock().iter().flatten().copied().collect();
        let file = self.state_dir.join(SENT_FILE);
        // After a failure, those requests are only sent again.
        let _ = if ids.is_empty() { fs::remove_file(file) } else { fs::write(file, ids) };
    }
}
