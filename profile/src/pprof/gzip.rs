//! Makes a gzip file (RFC 1952) of parts that are written and compressed side by side.
//!
//! They form a single member, since some readers silently stop after the first.

use std::{io::Write, panic::resume_unwind, thread};

use flate2::{Compression, Crc, write::DeflateEncoder};

/// Deflate, with no name, no time and an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const BUFFER_BYTES: usize = 64 << 10;
const IN_MEMORY: &str = "writing to memory cannot fail";

pub(super) type Part<'a> = Box<dyn FnOnce(&mut Outlet) + Send + 'a>;

/// Takes the bytes of one part.
pub(super) struct Outlet {
    buffer: Vec<u8>,
    crc: Crc,
    deflate: DeflateEncoder<Vec<u8>>,
}

impl Outlet {
    fn filled_by(write: impl FnOnce(&mut Self)) -> Self {
        let deflate = DeflateEncoder::new(Vec::new(), Compression::fast());
        let mut outlet = Self { buffer: Vec::new(), crc: Crc::new(), deflate };
        write(&mut outlet);
        outlet.compress();
        outlet
    }

    /// Where to append the next few.
    pub(super) fn buffer(&mut self) -> &mut Vec<u8> {
        if self.buffer.len() >= BUFFER_BYTES {
            self.compress();
        }
        &mut self.buffer
    }

    fn compress(&mut self) {
        self.crc.update(&self.buffer);
        self.deflate.write_all(&self.buffer).expect(IN_MEMORY);
        self.buffer.clear();
    }
}

pub(super) fn gzip(parts: [Part<'_>; 3]) -> Vec<u8> {
    let (mut file, mut crc) = (HEADER.to_vec(), Crc::new());
    thread::scope(|scope| {
        for part in parts.map(|write| scope.spawn(|| Outlet::filled_by(write))) {
            let part = part.join().unwrap_or_else(|panic| resume_unwind(panic));
            crc.combine(&part.crc);
            // A flush ends on a whole byte, and leaves the stream open.
            file.extend(part.deflate.flush_finish().expect(IN_MEMORY));
        }
    });
    let mut file = DeflateEncoder::new(file, Compression::fast()).finish().expect(IN_MEMORY);
    file.extend([crc.sum(), crc.amount()].map(u32::to_le_bytes).as_flattened());
    file
}
