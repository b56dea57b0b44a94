//! A system-wide profiling daemon.
