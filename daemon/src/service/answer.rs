//! Builds a profile, and cuts it into chunks.

use std::{sync::Arc, time::Duration};

use profd_proto::v1::{ProfileChunk, ProfileSummary};
use tokio::time::{Instant, sleep};
use tonic::{Result, Status};

use super::Service;
use crate::{
    naming::{self, View},
    tally::Window,
};

/// Clients refuse messages over 4 MiB by default.
const CHUNK_BYTES: usize = 1 << 20;
const POLL: Duration = Duration::from_millis(20);

pub(super) struct Answer {
    pprof: Vec<u8>,
    pub summary: ProfileSummary,
}

impl Answer {
    /// Waits up to `patience` for the names that are still to come.
    pub(super) async fn build(
        service: &Service,
        windows: Vec<Arc<Window>>,
        view: View,
        patience: Duration,
    ) -> Result<Self> {
        let deadline = Instant::now() + patience;
        for binary in windows.iter().flat_map(|window| view.pending_binaries(&window.tally)) {
            while binary.is_pending() && Instant::now() < deadline {
                sleep(POLL).await;
            }
        }
        let permit = service.builders.clone().acquire_owned().await;
        let built = tokio::task::spawn_blocking(move || {
            let _until_built = permit;
            let (profile, summary) = naming::profile(&windows, &view);
            Self { pprof: profile.to_pprof(), summary }
        });
        built
            .await
            .map_err(|error| Status::internal(format!("building the profile failed: {error}")))
    }

    pub(super) fn chunks(self) -> impl Iterator<Item = ProfileChunk> {
        let Self { pprof, summary } = self;
        let mut summary = Some(summary);
        (0..pprof.len()).step_by(CHUNK_BYTES).map(move |start| {
            let end = pprof.len().min(start + CHUNK_BYTES);
            ProfileChunk {
                pprof: pprof[start..end].to_vec(),
                summary: summary.take_if(|_| end == pprof.len()),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_join_up_and_only_the_last_has_the_summary() {
        for length in [1, CHUNK_BYTES, 5 * CHUNK_BYTES + 1] {
            let pprof: Vec<u8> = (0..=250).cycle().take(length).collect();
            let chunks: Vec<_> =
                Answer { pprof: pprof.clone(), summary: ProfileSummary::default() }
                    .chunks()
                    .collect();
            assert_eq!(
                chunks.iter().position(|chunk| chunk.summary.is_some()),
                Some(chunks.len() - 1)
            );
            assert!(chunks.iter().all(|chunk| chunk.pprof.len() <= CHUNK_BYTES));
            assert!(chunks.into_iter().flat_map(|chunk| chunk.pprof).eq(pprof));
        }
    }
}
