//! The history on disk, under the real daemon.

mod clock;
mod rpc;
mod service;
mod survival;

use profd_profile::Profile;
use profd_tests::{count, matches};

/// The samples in the `work` function of `work.c`.
fn in_work(profile: &Profile) -> u64 {
    count(profile, |sample| matches(sample, "_start;*;main;work"))
}
