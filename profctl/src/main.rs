//! The command-line client of profd.

fn main() {}
