//! Shared by the unit tests.

use proptest::test_runner::{Config, RngSeed};

/// The same cases in every run.
pub(crate) fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(49), failure_persistence: None, ..Config::default() }
}
