//! The profile model and its formats, through the public API.

mod analyses;
mod diff;
mod formats;
mod generate;
mod model;
mod packed;
mod pprof;
mod selectors;
mod transforms;
mod types;
mod views;
