//! split MILLISECONDS: spends three quarters of that in `heavy`, and a quarter in `light`.

use std::hint::black_box;

unsafe extern "C" {
    /// Microseconds of CPU time.
    safe fn clock() -> i64;
}

#[inline(always)]
fn spin(milliseconds: i64) -> i64 {
    let start = clock();
    while clock() - start < milliseconds * 1000 {
        for round in 0..100_000 {
            black_box(round);
        }
    }
    (clock() - start) * 1000
}

#[inline(never)]
fn heavy(milliseconds: i64) {
    println!("heavy {}", spin(milliseconds));
}

#[inline(never)]
fn light(milliseconds: i64) {
    println!("light {}", spin(milliseconds));
}

fn main() {
    let milliseconds: i64 = std::env::args().nth(1).unwrap().parse().unwrap();
    for _ in 0..10 {
        heavy(milliseconds * 3 / 40);
        light(milliseconds / 40);
    }
}
