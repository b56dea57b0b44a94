//! A panic that passes a destructor, and is caught.

use std::{hint::black_box, panic};

#[inline(never)]
fn panics() {
    let _guard = black_box(vec![0_u8; 8]);
    panic::resume_unwind(Box::new(()));
}

fn main() {
    assert!(panic::catch_unwind(panics).is_err());
}
