//! The real sampler on real programs.

mod arm64;
mod cgroups;
mod clients;
mod errors;
mod files;
mod go;
mod greenlets;
mod history;
mod jit;
mod kernels;
mod life;
mod many_cpus;
mod missing_frames;
mod off_cpu;
mod old_kernels;
mod packaging;
mod pressure;
mod privileges;
mod programs;
mod python;
mod python_families;
mod python_tail_calls;
mod shapes;
mod supervision;
mod totals;
