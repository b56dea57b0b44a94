//! The kernel program, and the records that it shares with the daemon.
