//! The real sampler on real programs.

mod go;
mod programs;
mod shapes;
