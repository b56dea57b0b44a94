//! One file of the cache: a header, a body that is used in place, and a JSON summary.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::path::Path;

use crc32fast::Hasher as Crc;
use serde::Serialize;
use serde::de::DeserializeOwned;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::bytes::{Bytes, private_file};

const MAGIC: [u8; 8] = *b"profdsym";
/// Raise this when a format changes, or when the same input would now give something better.
const VERSION: u64 = 10;
const LARGEST_SUMMARY: u64 = 16 << 20;
/// A smaller entry is read into memory, and not mapped.
const SMALLEST_MAPPED: u64 = 16 << 10;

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

impl Header {
    fn read(mut from: impl Read) -> io::Result<Self> {
        let mut header = Self::new_zeroed();
        from.read_exact(header.as_mut_bytes())?;
        if header.magic != MAGIC
            || header.version != VERSION
            || header.summary_length > LARGEST_SUMMARY
        {
            return Err(io::Error::other("another version wrote it"));
        }
        Ok(header)
    }

    fn file_length(&self) -> u64 {
        self.body_length.get().saturating_add(self.summary_length.get() + HEADER_LENGTH as u64)
    }
}

/// An entry's body. If it is mapped, it starts on a multiple of 64.
pub(crate) struct Body {
    bytes: Bytes,
    range: Range<usize>,
}

impl Body {
    pub(crate) fn release_pages(&self) {
        self.bytes.release_pages();
    }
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
    /// The summary of the entry at `path`, if that is intact.
    pub(crate) fn summary_at(path: &Path) -> io::Result<S> {
        Ok(check(crate::open::open_regular(None, path)?, path)?.0)
    }

    /// An entry that no other process sees, and that ends with its last user.
    pub(super) fn private(
        directory: &Path,
        summary: &S,
        mut body: impl Read + Seek,
    ) -> io::Result<Self>
    where
        S: Serialize,
    {
        let no_path = Path::new("");
        let file = private_file(directory, |file| write(file, no_path, summary, &mut body))?;
        Self::map(&file, no_path)
    }

    /// Uses a copy of the file. Truncating a mapped file would end this process with SIGBUS, and
    /// writing to it would change bytes that have been checked.
    pub(crate) fn read(mut file: &File, path: &Path) -> io::Result<Self> {
        file.rewind()?;
        let length = Header::read(file)?.file_length();
        if file.metadata()?.len() != length {
            return Err(io::Error::other("its length is wrong"));
        }
        let mut copy_to = |mut copy: &File| {
            file.rewind()?;
            io::copy(&mut file.take(length), &mut copy).map(drop)
        };
        if length >= SMALLEST_MAPPED {
            return Self::map(&private_file(path.parent().unwrap_or(path), &mut copy_to)?, path);
        }
        let mut bytes = Vec::with_capacity(length.try_into().unwrap_or(0));
        file.rewind()?;
        file.take(length).read_to_end(&mut bytes)?;
        let (summary, range) = check(&*bytes, path)?;
        Ok(Self { summary, body: Body { bytes: Bytes::Owned(bytes), range } })
    }

    /// Checks the file by reading it, which leaves the mapping's pages out of this process's memory.
    fn map(mut private: &File, path: &Path) -> io::Result<Self> {
        private.rewind()?;
        let (summary, range) = check(private, path)?;
        Ok(Self { summary, body: Body { bytes: Bytes::map(private)?, range } })
    }
}

/// The summary of an entry that is intact, and where its body lies.
fn check<S: DeserializeOwned>(mut entry: impl Read, path: &Path) -> io::Result<(S, Range<usize>)> {
    let header = Header::read(&mut entry)?;
    let (mut crc, mut summary) = (Crc::new(), Vec::new());
    let body_length = copy(entry.by_ref().take(header.body_length.get()), io::sink(), &mut crc)?;
    copy(entry.take(header.summary_length.get()), &mut summary, &mut crc)?;
    let length = HEADER_LENGTH + body_length + summary.len();
    if checksum(path, crc) != header.checksum || length as u64 != header.file_length() {
        return Err(io::Error::other("its checksum is wrong"));
    }
    Ok((serde_json::from_slice(&summary)?, HEADER_LENGTH..HEADER_LENGTH + body_length))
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
    // An identity holds what was found of these.
    for name in profd_runtimes::marker_symbols() {
        hasher.update(name.as_bytes());
    }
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
