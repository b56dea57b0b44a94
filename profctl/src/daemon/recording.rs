//! A recording on one daemon or many.

use anyhow::Result;
use profd_query::{Answer, RecordPlan};
use profd_rpc::client::{self, Recordings, unpack};

use super::{Daemon, Reach};
use crate::console;

/// Dropping it cancels it.
pub(crate) enum Recording {
    One(Box<client::Recording>),
    Many(Box<Recordings>),
}

impl Daemon {
    /// Returns once sampling is under way.
    pub(crate) async fn record(&self, plan: &RecordPlan) -> Result<Recording> {
        Ok(match &self.reach {
            Reach::One(client) => Recording::One(client.record(plan).await?.into()),
            Reach::Many(hosts) => Recording::Many(hosts.record(plan.clone()).await?.into()),
        })
    }
}

impl Recording {
    pub(crate) fn frequency(&self) -> u32 {
        match self {
            Self::One(recording) => recording.frequency,
            Self::Many(recordings) => recordings.frequency,
        }
    }

    pub(crate) fn warn_if_throttled(&self, plan: &RecordPlan) {
        let allowed = self.frequency();
        if let Some(wanted) = plan.frequency.filter(|&wanted| wanted > allowed) {
            console::warn(format_args!(
                "sampling at {allowed} Hz and not {wanted}, since the kernel would throttle more, and CPU times allow for that; for more samples, raise kernel.perf_event_max_sample_rate"
            ));
        }
    }

    /// The next profile. Cancelling the wait loses nothing.
    pub(crate) async fn next(&mut self) -> Result<Answer> {
        Ok(match self {
            Self::One(recording) => unpack(recording.next().await?)?,
            Self::Many(recordings) => recordings.next().await?.0,
        })
    }

    /// Ends the recording, and gives what it has.
    pub(crate) async fn stop(&mut self) -> Result<Answer> {
        match self {
            Self::One(recording) => Ok(unpack(recording.stop().await?)?),
            Self::Many(recordings) => {
                recordings.stopper().stop();
                self.next().await
            }
        }
    }
}
