//! A chunk: one protobuf message in one zstd frame with a checksum.

use prost::Message;
use zstd::{bulk, zstd_safe::CParameter};

const LEVEL: i32 = 3;
/// More than any chunk holds, so that a damaged length takes no memory.
const MAX_BYTES: usize = 256 << 20;

/// A chunk cannot be read back as it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Damaged;

pub(crate) fn pack(message: &impl Message) -> Vec<u8> {
    let compress = || {
        let mut compressor = bulk::Compressor::new(LEVEL)?;
        compressor.set_parameter(CParameter::ChecksumFlag(true))?;
        compressor.compress(&message.encode_to_vec())
    };
    let mut chunk = compress().expect("compressing in memory cannot fail");
    chunk.shrink_to_fit();
    chunk
}

pub(crate) fn unpack<M: Message + Default>(chunk: &[u8]) -> Result<M, Damaged> {
    let length = zstd::zstd_safe::get_frame_content_size(chunk).ok().flatten();
    let length = length.and_then(|it| usize::try_from(it).ok()).filter(|&it| it <= MAX_BYTES);
    let bytes = bulk::decompress(chunk, length.ok_or(Damaged)?).map_err(|_| Damaged)?;
    M::decode(bytes.as_slice()).map_err(|_| Damaged)
}

/// Ascending numbers compress far better as the steps between them.
pub(crate) fn steps(numbers: impl Iterator<Item = u32>) -> Vec<i32> {
    let step = |last: &mut u32, number: u32| {
        Some(number.wrapping_sub(std::mem::replace(last, number)).cast_signed())
    };
    numbers.scan(0, step).collect()
}

/// Undoes [`steps`].
pub(crate) fn walk(steps: &[i32]) -> impl Iterator<Item = u32> {
    steps.iter().scan(0_u32, |last, &step| {
        *last = last.wrapping_add_signed(step);
        Some(*last)
    })
}
