//! The real sampler on real programs.

mod programs;
