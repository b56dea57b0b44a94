//! The real sampler on real programs.

mod clients;
mod errors;
mod files;
mod go;
mod history;
mod kernels;
mod life;
mod pressure;
mod programs;
mod shapes;
