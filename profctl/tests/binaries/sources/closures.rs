use std::hint::black_box;
use std::task::{Context, Waker};

#[unsafe(no_mangle)]
pub fn triples(n: u64) -> u64 {
    (0..n).map(|i| black_box(i) * 3).sum()
}

#[unsafe(no_mangle)]
pub fn flips(n: u64) -> u64 {
    (0..n).map(|i| black_box(i) ^ 5).sum()
}

#[unsafe(no_mangle)]
pub fn awaits(n: u64) -> bool {
    let future = std::pin::pin!(async { black_box(n) + 1 });
    black_box(future.poll(&mut Context::from_waker(Waker::noop()))).is_ready()
}
