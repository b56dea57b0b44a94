//! Which failures OTLP allows to be tried again, and when.

use std::{error::Error, time::Duration};

use profd_rpc::client::root_cause;
use tonic::{Code, Status};
use tonic_types::StatusExt;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_REQUESTED_PAUSE: Duration = Duration::from_hours(1);
/// About a quarter of an hour. A receiver whose limit is below one request would hold up all others.
const MOST_RATE_LIMITED_TRIES: u32 = 40;

pub(super) struct Backoff {
    pause: Duration,
    rate_limited_tries: u32,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { pause: FIRST_PAUSE, rate_limited_tries: 0 }
    }
}

impl Backoff {
    /// `None` if the request must not be sent again.
    pub(super) fn after(&mut self, status: &Status) -> Option<Duration> {
        let requested = status.get_details_retry_info();
        let may_retry = match status.code() {
            // The receiver has not answered at all.
            _ if status.source().is_some() => true,
            // Nor has it if the stream was cut, for which tonic has no code of its own.
            Code::Unknown => status.message().contains("missing grpc-status"),
            Code::ResourceExhausted if requested.is_some() => true,
            // Pyroscope gives no delay, which in OTLP means that the refusal is final.
            Code::ResourceExhausted if status.message().contains("rate limit") => {
                self.rate_limited_tries += 1;
                self.rate_limited_tries < MOST_RATE_LIMITED_TRIES
            }
            Code::Cancelled
            | Code::DeadlineExceeded
            | Code::Aborted
            | Code::OutOfRange
            | Code::Unavailable
            | Code::DataLoss => true,
            _ => false,
        };
        // So that a fleet does not come back all at once.
        let own = self.pause * fastrand::u32(51..=100) / 100;
        self.pause = (2 * self.pause).min(LONGEST_PAUSE);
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
    fn a_rate_limit_without_a_delay_is_retried_for_a_while() {
        let status = Status::resource_exhausted("push rate limit (4.0 MiB) exceeded");
        let mut backoff = Backoff::default();
        let waited: Duration = std::iter::from_fn(|| backoff.after(&status)).sum();
        assert!((8..20).contains(&(waited.as_secs() / 60)), "{waited:?}");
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
