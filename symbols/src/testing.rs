//! Shared by the unit tests.

use proptest::test_runner::{Config, RngSeed};

/// The same cases in every run.
pub(crate) fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(49), failure_persistence: None, ..Config::default() }
}

/// Fails under `CI=true`, where everything must be there.
pub(crate) fn skip(reason: &str) {
    assert!(!std::env::var("CI").is_ok_and(|value| value == "true"), "{reason}");
    eprintln!("skipped: {reason}");
}
