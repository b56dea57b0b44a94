//! Streams of responses, bounded in number and in how long a client may stall them.

use std::{pin::Pin, sync::Arc, time::Duration};

use profd_profile::Encoding;
use profd_proto::v1::ProfileChunk;
use profd_query::Summary;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};
use tokio_stream::{Stream, StreamExt, wrappers::ReceiverStream};
use tonic::{Result, Status};

use crate::wire::encode;

/// Clients refuse messages over 4 MiB by default, and each open stream buffers a few chunks.
pub const CHUNK_BYTES: usize = 256 << 10;
/// A client that reads nothing for this long loses the answer that is held for it.
pub(super) const SEND_TIMEOUT: Duration = Duration::from_mins(1);
const STREAMS: usize = 256;

/// What a streaming call returns.
pub type Responses<T> = Pin<Box<dyn Stream<Item = Result<T>> + Send>>;

/// The permits for open streams. Clones share them.
#[derive(Clone)]
pub struct Streams(Arc<Semaphore>);

/// The right to keep one stream open.
pub struct StreamPermit(OwnedSemaphorePermit);

impl Default for Streams {
    fn default() -> Self {
        Self(Semaphore::new(STREAMS).into())
    }
}

impl Streams {
    /// Refuses at once if there is none left.
    pub fn admit(&self) -> Result<StreamPermit> {
        self.0.clone().try_acquire_owned().map(StreamPermit).map_err(|_| {
            Status::resource_exhausted(format!(
                "{STREAMS} streams are open already, which is the limit; close one, or try again later"
            ))
        })
    }
}

/// The sending end of a call's stream.
pub struct ResponseSender<T>(mpsc::Sender<Result<T>>);

impl<T: Send + 'static> ResponseSender<T> {
    /// Streams what `produce` sends, and then its error. It is dropped when the client goes.
    pub fn stream<F: Future<Output = Result<()>> + Send + 'static>(
        StreamPermit(permit): StreamPermit,
        produce: impl FnOnce(Self) -> F,
    ) -> Responses<T> {
        let (sender, receiver) = mpsc::channel(1);
        let producing = produce(Self(sender.clone()));
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = producing => outcome,
                () = sender.closed() => Ok(()),
            };
            if let Err(status) = outcome {
                sender.send(Err(status)).await.ok();
            }
        });
        Box::pin(ReceiverStream::new(receiver).map(move |response| {
            let _until_dropped = &permit;
            response
        }))
    }

    /// Waits for the client to make room, for a minute at most.
    pub async fn send(&self, response: T) -> Result<()> {
        let sent = timeout(SEND_TIMEOUT, self.0.send(Ok(response))).await.map_err(|_| {
            Status::resource_exhausted(
                "the client read nothing for a minute, so its answer was dropped; read faster, or ask for less",
            )
        })?;
        sent.map_err(|_| Status::cancelled("the client has gone"))
    }

    /// Sends a profile in chunks, each inside the response that `wrap` makes.
    pub async fn send_profile(
        &self,
        profile: &[u8],
        encoding: Encoding,
        summary: &Summary,
        wrap: impl Fn(ProfileChunk) -> T,
    ) -> Result<()> {
        let last = profile.len().div_ceil(CHUNK_BYTES);
        for (bytes, number) in profile.chunks(CHUNK_BYTES).zip(1..) {
            let summary = (number == last).then(|| encode::summary(summary));
            let (pprof, packed) = match encoding {
                Encoding::Pprof => (bytes.to_vec(), Vec::new()),
                Encoding::Packed => (Vec::new(), bytes.to_vec()),
            };
            self.send(wrap(ProfileChunk { pprof, summary, packed })).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    #[tokio::test]
    async fn chunks_join_up_and_only_the_last_has_the_summary() {
        for length in [1, CHUNK_BYTES, 5 * CHUNK_BYTES + 1] {
            let pprof: Vec<u8> = (0..=250).cycle().take(length).collect();
            let sent = pprof.clone();
            let stream =
                ResponseSender::stream(Streams::default().admit().unwrap(), async move |sender| {
                    sender
                        .send_profile(&sent, Encoding::Pprof, &Summary::default(), |chunk| chunk)
                        .await
                });
            let chunks: Vec<_> = stream.map(Result::unwrap).collect().await;
            assert_eq!(
                chunks.iter().position(|chunk| chunk.summary.is_some()),
                Some(chunks.len() - 1)
            );
            assert!(chunks.iter().all(|chunk| chunk.pprof.len() <= CHUNK_BYTES));
            assert!(chunks.into_iter().flat_map(|chunk| chunk.pprof).eq(pprof));
        }
    }

    #[tokio::test]
    async fn a_stream_counts_against_the_limit_until_its_client_lets_go() {
        let places = Streams::default();
        let open = |_| ResponseSender::<()>::stream(places.admit().unwrap(), async |_| Ok(()));
        let mut streams: Vec<_> = (0..STREAMS).map(open).collect();
        tokio::task::yield_now().await;
        assert_eq!(places.admit().err().unwrap().code(), Code::ResourceExhausted);
        streams.pop();
        assert!(places.admit().is_ok());
    }
}
