//! The profile model and its formats, through the public API.

mod analyses;
mod diff;
mod formats;
mod generate;
mod limits;
mod model;
mod packed;
mod selectors;
mod transforms;
mod types;
