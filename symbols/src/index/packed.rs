//! Tables of unsigned integers in which each column takes only the bits that its largest value needs.
//!
//! A table is its row count (8 bytes), each column's width in bits (1 byte each), the rows bit by bit,
//! and padding that lets any field be fetched with one 16-byte load. All of it is little-endian.

const PADDING: usize = 16;

/// Where a table with `N` columns lies in a buffer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packed<const N: usize> {
    start: usize,
    rows: usize,
    row_bits: usize,
    widths: [u8; N],
}

impl<const N: usize> Packed<N> {
    /// Reads the table at `position` and moves past it.
    pub(super) fn parse(bytes: &[u8], position: &mut usize) -> Option<Self> {
        let (rows, rest) = bytes.get(*position..)?.split_first_chunk()?;
        let (&widths, rest) = rest.split_first_chunk::<N>()?;
        let rows = usize::try_from(u64::from_le_bytes(*rows)).ok()?;
        let row_bits = widths.iter().copied().map(usize::from).sum();
        let length = rows.checked_mul(row_bits)?.div_ceil(8) + PADDING;
        if length > rest.len() || widths.iter().any(|width| !(1..=64).contains(width)) {
            return None;
        }
        let start = bytes.len() - rest.len();
        *position = start + length;
        Some(Self { start, rows, row_bits, widths })
    }

    pub(super) fn len(&self) -> usize {
        self.rows
    }

    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "the low bits are the field")]
    pub(super) fn get(&self, bytes: &[u8], row: usize) -> Option<[u64; N]> {
        if row >= self.rows {
            return None;
        }
        let mut bit = row * self.row_bits;
        let mut fields = [0; N];
        for (field, width) in fields.iter_mut().zip(self.widths) {
            let word = u128::from_le_bytes(*bytes.get(self.start + bit / 8..)?.first_chunk()?);
            *field = (word >> (bit % 8)) as u64 & (u64::MAX >> (64 - width));
            bit += usize::from(width);
        }
        Some(fields)
    }
}

pub(super) fn write<const N: usize>(
    out: &mut Vec<u8>,
    rows: impl Iterator<Item = [u64; N]> + Clone,
) {
    let (count, bits_used) = rows.clone().fold((0_u64, [1; N]), |(count, used), row| {
        (count + 1, std::array::from_fn(|column| used[column] | row[column]))
    });
    let widths = bits_used.map(|bits: u64| u8::try_from(bits.ilog2() + 1).expect("at most 64"));
    out.extend(count.to_le_bytes());
    out.extend(widths);
    let (mut pending, mut pending_bits) = (0_u128, 0_u8);
    for row in rows {
        for (field, width) in row.into_iter().zip(widths) {
            pending |= u128::from(field) << pending_bits;
            pending_bits += width;
            if pending_bits >= 64 {
                out.extend_from_slice(&pending.to_le_bytes()[..8]);
                (pending, pending_bits) = (pending >> 64, pending_bits - 64);
            }
        }
    }
    out.extend_from_slice(&pending.to_le_bytes()[..usize::from(pending_bits.div_ceil(8))]);
    out.extend([0; PADDING]);
}
