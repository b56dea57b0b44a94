//! Bounds the memory of the answers that are built, and not yet sent.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep},
};
use tonic::{Result, Status};

use super::responses::SEND_TIMEOUT;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Clones share it.
#[derive(Clone)]
pub(super) struct Backlog {
    bytes: usize,
    free: Arc<Semaphore>,
}

/// What becomes of an answer while unsent ones take all the room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WhenFull {
    Refuse,
    /// For a recording, which cannot be asked for again.
    Wait,
}

impl Backlog {
    pub(super) fn new(bytes: usize) -> Self {
        Self { bytes, free: Semaphore::new(bytes).into() }
    }

    /// It polls, since a place in the semaphore's queue would keep smaller answers out.
    pub(super) async fn reserve(
        &self,
        bytes: usize,
        when_full: WhenFull,
    ) -> Result<OwnedSemaphorePermit> {
        // One window can be larger than all the room, and must leave some for others.
        let bytes = bytes.min(self.bytes / 4 * 3).try_into().unwrap_or(u32::MAX);
        let deadline = Instant::now() + 2 * SEND_TIMEOUT;
        loop {
            match self.free.clone().try_acquire_many_owned(bytes) {
                Ok(room) => return Ok(room),
                Err(_) if when_full == WhenFull::Wait && Instant::now() < deadline => {
                    sleep(POLL_INTERVAL).await;
                }
                Err(_) => {
                    return Err(Status::resource_exhausted(
                        "the server holds too many profiles for clients that read slowly; try again in a minute",
                    ));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use profd_profile::Encoding;
    use profd_query::Summary;
    use tokio_stream::StreamExt;
    use tonic::Code;

    use super::*;
    use crate::server::{CHUNK_BYTES, ResponseSender, Streams};

    #[tokio::test(start_paused = true)]
    async fn a_client_that_reads_nothing_holds_its_room_for_a_minute() {
        let backlog = Backlog::new(6 * CHUNK_BYTES);
        let large = || backlog.reserve(4 * CHUNK_BYTES, WhenFull::Refuse);
        let room = large().await.unwrap();
        let stream =
            ResponseSender::stream(Streams::default().admit().unwrap(), async move |sender| {
                let (_until_sent, bytes) = (room, vec![0; 4 * CHUNK_BYTES]);
                sender
                    .send_profile(&bytes, Encoding::Pprof, &Summary::default(), |chunk| chunk)
                    .await
            });
        sleep(SEND_TIMEOUT / 2).await;
        assert_eq!(large().await.err().unwrap().code(), Code::ResourceExhausted);
        sleep(SEND_TIMEOUT).await;
        assert!(large().await.is_ok());
        let codes: Vec<_> = stream.map(|it| it.map(drop).map_err(|it| it.code())).collect().await;
        assert_eq!(codes, [Ok(()), Err(Code::ResourceExhausted)]);
    }
}
