//! The step on hand-built stacks, and whole walks against two independent witnesses.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod live;
mod step;
