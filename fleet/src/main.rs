//! The fleet collector, which is not written yet.

fn main() {
    unimplemented!();
}
