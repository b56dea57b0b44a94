//! End-to-end tests and benchmarks of the built programs.
