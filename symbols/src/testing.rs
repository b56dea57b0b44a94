//! Shared by the unit tests.

#[path = "../../tests/src/skipped.rs"]
mod skipped;

use proptest::test_runner::{Config, RngSeed};
pub(crate) use skipped::skip;

/// The same cases in every run.
pub(crate) fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(49), failure_persistence: None, ..Config::default() }
}
