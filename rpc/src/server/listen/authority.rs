//! Lets gRPC's C core, and so Python, Ruby and C++, call over a Unix socket with default options.
//!
//! It sends the socket's percent-encoded path as `:authority`, for which the HTTP/2 library resets
//! the stream. Each `%` is replaced as it is read. Lengths stay as they are, so both ends' header
//! tables stay in step. Frames are those of RFC 9113, section 4.1, and fields those of RFC 7541.

const AUTHORITY: &[u8] = b":authority";
const AUTHORITY_INDEX: usize = 1;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

pub(super) struct Frames {
    header: [u8; 9],
    /// In the current frame, header included.
    position: usize,
    padding: usize,
    field: Field,
}

impl Frames {
    /// The client's preface is passed over like a data frame of its length.
    pub(super) fn new() -> Self {
        Self { header: [0, 0, 24, 0, 0, 0, 0, 0, 0], position: 9, padding: 0, field: Field::Start }
    }

    pub(super) fn sanitize(&mut self, byte: &mut u8) {
        if let Some(slot) = self.header.get_mut(self.position) {
            (*slot, self.padding) = (*byte, 0);
        }
        let [high, middle, low, kind, flags, ..] = self.header;
        let length = usize::from(high) << 16 | usize::from(middle) << 8 | usize::from(low);
        if let Some(offset) = self.position.checked_sub(self.header.len()) {
            let has = |flag| kind == HEADERS && flags & flag != 0;
            if has(PADDED) && offset == 0 {
                self.padding = (*byte).into();
            }
            let block = usize::from(has(PADDED)) + 5 * usize::from(has(PRIORITY))
                ..length.saturating_sub(self.padding);
            if matches!(kind, HEADERS | CONTINUATION) && block.contains(&offset) {
                self.field = self.field.read(byte);
            }
        }
        self.position += 1;
        if self.position == self.header.len() + length {
            self.position = 0;
        }
    }
}

/// What the next byte of a header block is part of.
#[derive(Clone, Copy)]
enum Field {
    Start,
    Length(Text),
    Integer { meaning: Meaning, value: usize, shift: u32 },
    Text { text: Text, left: usize },
}

#[derive(Clone, Copy)]
enum Meaning {
    WholeField,
    NameIndex,
    Length(Text),
}

/// A Huffman-coded name or value cannot be sanitized in place, and so is not taken for the authority.
#[derive(Clone, Copy)]
struct Text {
    is_name: bool,
    is_authority: bool,
}

impl Field {
    fn read(self, byte: &mut u8) -> Self {
        let integer = |meaning: Meaning, mask: u8| match usize::from(*byte & mask) {
            value if value == usize::from(mask) => Self::Integer { meaning, value, shift: 0 },
            value => meaning.next(value),
        };
        match self {
            Self::Start => match *byte {
                0x80.. => integer(Meaning::WholeField, 0x7f),
                0x40.. => integer(Meaning::NameIndex, 0x3f),
                0x20.. => integer(Meaning::WholeField, 0x1f),
                _ => integer(Meaning::NameIndex, 0x0f),
            },
            Self::Length(text) => integer(
                Meaning::Length(Text { is_authority: text.is_authority && *byte < 0x80, ..text }),
                0x7f,
            ),
            Self::Integer { meaning, value, shift } => {
                let value = value.wrapping_add(usize::from(*byte & 0x7f).wrapping_shl(shift));
                if *byte < 0x80 {
                    meaning.next(value)
                } else {
                    Self::Integer { meaning, value, shift: shift.wrapping_add(7) }
                }
            }
            Self::Text { mut text, left } => {
                if text.is_name {
                    text.is_authority =
                        text.is_authority && AUTHORITY[AUTHORITY.len() - left] == *byte;
                } else if text.is_authority && *byte == b'%' {
                    *byte = b'-';
                }
                text.with_bytes_left(left - 1)
            }
        }
    }
}

impl Meaning {
    fn next(self, value: usize) -> Field {
        match self {
            Self::WholeField => Field::Start,
            Self::NameIndex => {
                Field::Length(Text { is_name: value == 0, is_authority: value <= AUTHORITY_INDEX })
            }
            Self::Length(text) => {
                let fits = !text.is_name || value == AUTHORITY.len();
                Text { is_authority: text.is_authority && fits, ..text }.with_bytes_left(value)
            }
        }
    }
}

impl Text {
    fn with_bytes_left(self, left: usize) -> Field {
        match left {
            0 if self.is_name => Field::Length(Self { is_name: false, ..self }),
            0 => Field::Start,
            _ => Field::Text { text: self, left },
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
        [&length[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    fn sanitized(mut bytes: Vec<u8>) -> Vec<u8> {
        let mut frames = Frames::new();
        for byte in &mut bytes {
            frames.sanitize(byte);
        }
        bytes
    }

    #[test]
    fn changes_the_authority_and_nothing_else() {
        let connection = |authority: &[u8]| {
            let long_value = [b"\x0f\x01\x7f\x81\x01", &[b'%'; 256][..]].concat();
            let by_name = [b"\x40\x0a:authority\x03", authority].concat();
            let others = b"\x83\x00\x0a:authorize\x01%\x41\x81%";
            let padded =
                [b"\x02\x41\x01%%%", &others[..], b"\x41\x03", authority, b"\x41%"].concat();
            let frames = [
                frame(4, 0, b""),
                frame(HEADERS, 0, &[&long_value, &by_name[..5]].concat()),
                frame(CONTINUATION, 0, &by_name[5..]),
                frame(0, 0, b"\x41\x01%"),
                frame(HEADERS, PADDED | PRIORITY, &padded),
            ];
            [PREFACE, &frames.concat()].concat()
        };
        assert_eq!(sanitized(connection(b"a%b")), connection(b"a-b"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_header_block_spills_into_the_next_frame(flags: u8, block in vec(any::<u8>(), 0..300)) {
            let data = frame(0, 0, b"\x41\x01%");
            let bytes = [PREFACE, &frame(HEADERS, flags, &block), &data].concat();
            prop_assert!(sanitized(bytes).ends_with(&data));
        }
    }
}
