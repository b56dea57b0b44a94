//! What a server needs beside a source of profiles.

use profd_profile::{Encoding, Profile, Selector};
use profd_proto::v1::StatusResponse;
use profd_query::{Answer, ProfileSource, RecordPlan, Result, Summary, WatchEvent, WatchPlan};

/// A daemon, or a collector. Clones share it.
pub trait Backend: ProfileSource + Clone + 'static {
    type Recording: Recording;
    type Watch: Watch;

    fn status(&self) -> impl Future<Output = StatusResponse> + Send;

    /// Returns once sampling is under way.
    fn record(&self, plan: RecordPlan) -> impl Future<Output = Result<Self::Recording>> + Send;

    /// False if there is no such recording.
    fn stop_recording(&self, id: u64) -> impl Future<Output = Result<bool>> + Send;

    fn watch(&self, plan: WatchPlan) -> impl Future<Output = Result<Self::Watch>> + Send;
}

/// Dropping it cancels it.
pub trait Recording: Send + 'static {
    fn id(&self) -> u64;

    /// The rate in force.
    fn frequency(&self) -> u32;

    /// The next profile, and whether it is the last.
    fn next(
        &mut self,
        encoder: Encoder,
    ) -> impl Future<Output = Result<(Answer<Vec<u8>>, bool)>> + Send;
}

pub trait Watch: Send + 'static {
    /// It resumes after the last event.
    fn cursor(&self) -> String;

    fn next(
        &mut self,
        encoder: Encoder,
    ) -> impl Future<Output = Result<WatchEvent<Vec<u8>>>> + Send;
}

/// Encodes the profiles of one call.
#[derive(Clone)]
pub struct Encoder {
    pub encoding: Encoding,
    pub selector: Selector,
}

impl Encoder {
    /// A pprof file is kept without its summary, and so gets that as comments.
    pub fn annotate(&self, profile: &mut Profile, summary: &Summary) {
        if self.encoding == Encoding::Pprof {
            summary.annotate(profile, &self.selector);
        }
    }

    pub fn encode(&self, profile: &mut Profile, summary: &Summary) -> Vec<u8> {
        self.annotate(profile, summary);
        self.encoding.writer().finish(profile)
    }
}
