//! The profile model and its formats, through the public API.

mod diff;
mod formats;
mod generate;
mod limits;
mod selectors;
mod transforms;
mod types;
