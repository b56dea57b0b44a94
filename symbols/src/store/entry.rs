//! One file of the cache: a header, a body that is used in place, and a JSON summary.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use crc32fast::Hasher as Crc;
use serde::Serialize;
use serde::de::DeserializeOwned;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::bytes::{Bytes, anonymous_file};

const MAGIC: [u8; 8] = *b"profdsym";
/// Raise this when a format changes, or when the same input would now compile to something better.
const VERSION: u64 = 6;
const LARGEST_SUMMARY: u64 = 16 << 20;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: U64,
    body_length: U64,
    summary_length: U64,
    checksum: [u8; 32],
}

const HEADER_LENGTH: usize = size_of::<Header>();

/// A mapped entry's body. It starts on a multiple of 64.
pub(crate) struct Body {
    bytes: Bytes,
    range: std::ops::Range<usize>,
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), bytes: Bytes::Owned(bytes) }
    }
}

impl std::ops::Deref for Body {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[self.range.clone()]
    }
}

pub(crate) struct Entry<S> {
    pub(crate) summary: S,
    pub(crate) body: Body,
}

impl<S: DeserializeOwned> Entry<S> {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Self::read(&crate::search::open_regular(None, path)?, path)
    }

    /// An entry that no other process sees, and that ends with its last user.
    pub(crate) fn in_memory(summary: &S, body: impl Read + Seek) -> io::Result<Self>
    where
        S: Serialize,
    {
        let (file, no_path) = (anonymous_file()?, Path::new(""));
        write(&file, no_path, summary, body)?;
        Self::read(&file, no_path)
    }

    /// Checks the file by reading it, which leaves the mapping's pages out of this process's memory.
    pub(crate) fn read(mut file: &File, path: &Path) -> io::Result<Self> {
        file.rewind()?;
        let mut header = Header::new_zeroed();
        file.read_exact(header.as_mut_bytes())?;
        if header.magic != MAGIC
            || header.version != VERSION
            || header.summary_length > LARGEST_SUMMARY
        {
            return Err(io::Error::other("another version wrote it"));
        }
        let mut crc = Crc::new();
        let body_length = copy(file.take(header.body_length.get()), io::sink(), &mut crc)?;
        let mut summary = Vec::new();
        copy(file.take(header.summary_length.get()), &mut summary, &mut crc)?;
        let bytes = Bytes::map(file)?;
        let range = HEADER_LENGTH..HEADER_LENGTH + body_length;
        let stated = header.body_length.get().checked_add(header.summary_length.get());
        if checksum(path, crc) != header.checksum
            || stated != bytes.len().checked_sub(HEADER_LENGTH).map(|length| length as u64)
        {
            return Err(io::Error::other("its checksum is wrong"));
        }
        Ok(Self { summary: serde_json::from_slice(&summary)?, body: Body { bytes, range } })
    }
}

pub(super) fn write(
    mut file: &File,
    path: &Path,
    summary: &impl Serialize,
    mut body: impl Read + Seek,
) -> io::Result<()> {
    body.rewind()?;
    let summary = serde_json::to_vec(summary)?;
    let mut crc = Crc::new();
    file.write_all(Header::new_zeroed().as_bytes())?;
    let header = Header {
        magic: MAGIC,
        version: VERSION.into(),
        body_length: (copy(body, file, &mut crc)? as u64).into(),
        summary_length: (copy(&*summary, file, &mut crc)? as u64).into(),
        checksum: checksum(path, crc),
    };
    file.rewind()?;
    file.write_all(header.as_bytes())
}

/// Keyed by the release, so that an upgrade never trusts what an older compiler made, and by the
/// entry's name, so that one entry cannot pass for another. The contents only have to be guarded
/// against damage, for which a CRC is several times as fast.
fn checksum(path: &Path, contents: Crc) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new_derive_key(env!("CARGO_PKG_VERSION"));
    hasher.update(path.file_name().unwrap_or_default().as_encoded_bytes());
    hasher.update(&contents.finalize().to_le_bytes()).finalize().into()
}

fn copy(mut from: impl Read, mut to: impl Write, crc: &mut Crc) -> io::Result<usize> {
    let mut buffer = vec![0; 64 << 10];
    let mut total = 0;
    loop {
        let length = from.read(&mut buffer)?;
        if length == 0 {
            return Ok(total);
        }
        crc.update(&buffer[..length]);
        to.write_all(&buffer[..length])?;
        total += length;
    }
}
