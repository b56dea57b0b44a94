//! Which failures OTLP allows to be tried again, and when.

use std::{
    error::Error,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use profd_rpc::client::root_cause;
use tonic::{Code, Status};
use tonic_types::StatusExt;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_REQUESTED_PAUSE: Duration = Duration::from_hours(1);

pub(super) struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(FIRST_PAUSE)
    }
}

impl Backoff {
    /// `None` if the request must not be sent again.
    pub(super) fn after(&mut self, status: &Status) -> Option<Duration> {
        let requested = status.get_details_retry_info();
        let may_retry = match status.code() {
            // The receiver has not answered at all.
            _ if status.source().is_some() => true,
            Code::ResourceExhausted => requested.is_some(),
            Code::Cancelled
            | Code::DeadlineExceeded
            | Code::Aborted
            | Code::OutOfRange
            | Code::Unavailable
            | Code::DataLoss => true,
            _ => false,
        };
        // So that a fleet does not come back all at once.
        let percent = u32::try_from(RandomState::new().hash_one(()) % 50).unwrap_or(0);
        let own = self.0 * (100 - percent) / 100;
        self.0 = (2 * self.0).min(LONGEST_PAUSE);
        let requested = requested.and_then(|it| it.retry_delay).unwrap_or_default();
        may_retry.then_some(own.max(requested.min(LONGEST_REQUESTED_PAUSE)))
    }
}

pub(super) fn reason(status: &Status) -> String {
    match status.source() {
        Some(_) => root_cause(status).to_string(),
        None => format!("{:?}: {:.500}", status.code(), status.message()),
    }
}

#[cfg(test)]
mod tests {
    use tonic_types::ErrorDetails;

    use super::*;

    #[test]
    fn only_the_codes_of_the_specification_are_retried() {
        let is_retried =
            |&code: &i32| Backoff::default().after(&Status::new(code.into(), "")).is_some();
        assert_eq!((1..=16).filter(is_retried).collect::<Vec<_>>(), [1, 4, 10, 11, 14, 15]);
        let delay = Some(Duration::from_secs(77));
        let details = ErrorDetails::with_retry_info(delay);
        let throttled = Status::with_error_details(Code::ResourceExhausted, "", details);
        assert_eq!(Backoff::default().after(&throttled), delay);
    }

    #[test]
    fn pauses_double_up_to_a_limit() {
        let mut backoff = Backoff::default();
        for most in [1, 2, 4, 8, 16, 30, 30].map(Duration::from_secs) {
            let pause = backoff.after(&Status::unavailable("")).unwrap();
            assert!(most / 2 <= pause && pause <= most, "{pause:?}");
        }
    }
}
