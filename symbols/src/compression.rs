//! Decompressing sections within limits.

use std::borrow::Cow;
use std::io::Read;

use object::{CompressionFormat, ObjectSection};

/// Real debug sections shrink less than tenfold.
const HIGHEST_COMPRESSION: u64 = 200;

pub(crate) fn decompress<'a>(
    section: &object::Section<'a, '_>,
    name: &str,
) -> Result<Cow<'a, [u8]>, String> {
    let stored = section.compressed_data().map_err(|error| format!("{name}: {error}"))?;
    let size = stored.uncompressed_size;
    if size > largest_output(stored.data) {
        return Err(format!(
            "{name} would decompress from {} to {size} bytes, which is past the limit",
            stored.data.len()
        ));
    }
    let contents = match stored.format {
        // `object` would go on past the stated size.
        CompressionFormat::Zstandard => unzstd(stored.data, size).map(Cow::Owned),
        _ => stored.decompress().map_err(|error| error.to_string()),
    };
    contents.map_err(|error| format!("{name}: {error}"))
}

pub(crate) fn largest_output(packed: &[u8]) -> u64 {
    (packed.len() as u64 * HIGHEST_COMPRESSION).max(16 << 20)
}

fn unzstd(mut packed: &[u8], size: u64) -> Result<Vec<u8>, String> {
    let mut contents = Vec::new();
    // Linkers that compress in parallel write several frames.
    while (contents.len() as u64) < size {
        let frame = ruzstd::decoding::StreamingDecoder::new(&mut packed)
            .map_err(|error| error.to_string())?;
        inflate(frame, &mut contents, size)?;
    }
    Ok(contents)
}

pub(crate) fn inflate(
    decoder: impl Read,
    contents: &mut Vec<u8>,
    limit: u64,
) -> Result<(), String> {
    decoder
        .take(limit + 1 - contents.len() as u64)
        .read_to_end(contents)
        .map_err(|error| error.to_string())?;
    if contents.len() as u64 > limit {
        Err(format!("it decompresses to more than the limit of {limit} bytes"))
    } else {
        Ok(())
    }
}
