//! A method's map from its machine code to its IL (intermediate language), as the runtime packs it.

/// Offsets in IL are stored with this added, since those below 0 stand for a prologue and the like.
const IL_BIAS: u32 = 3;

/// Numbers of three bits to a nibble, the highest first. The fourth bit says that more follow.
struct Nibbles<'a> {
    bytes: &'a [u8],
    read: usize,
}

impl<'a> Nibbles<'a> {
    fn number(&mut self) -> Option<u32> {
        let mut number = 0_u32;
        for _ in 0..11 {
            let nibble = self.bytes.get(self.read / 2)? >> (self.read % 2 * 4);
            (self.read, number) = (self.read + 1, number << 3 | u32::from(nibble & 7));
            if nibble & 8 == 0 {
                return Some(number);
            }
        }
        None
    }

    fn rest(&self) -> &'a [u8] {
        &self.bytes[self.read.div_ceil(2)..]
    }
}

/// The offsets in machine code at which another offset in IL begins, with that one, in order.
/// `info` begins with the sizes of its parts. From .NET 10 on, entries `are_packed` in bits.
pub fn il_offsets(info: &[u8], are_packed: bool) -> Option<Vec<(u32, u32)>> {
    let mut sizes = Nibbles { bytes: info, read: 0 };
    let mut length = sizes.number()?;
    // Then a second map follows, of the code before a profiler has changed it.
    if length == u32::MAX {
        (length, _) = (sizes.number()?, sizes.number()?);
    }
    sizes.number()?;
    let mut nibbles = Nibbles { bytes: sizes.rest().get(..length as usize)?, read: 0 };
    let count = nibbles.number()? as usize;
    let entries: Vec<_> = if are_packed {
        let widths = [nibbles.number()?, nibbles.number()?].map(|it| it.min(31) as usize + 1);
        let (bits, [step, il]) = (nibbles.rest(), widths);
        let field = |start: usize, width: usize| {
            (start..start + width).rev().try_fold(0, |sum, at| {
                Some(sum << 1 | u32::from(bits.get(at / 8)? >> (at % 8) & 1))
            })
        };
        // Each begins with two bits of flags.
        let starts = (0..count).map(|index| index * (2 + step + il) + 2);
        starts.map_while(|start| field(start, step).zip(field(start + step, il))).collect()
    } else {
        (0..count)
            .map_while(|_| {
                nibbles.number().zip(nibbles.number()).filter(|_| nibbles.number().is_some())
            })
            .collect()
    };
    let mut offset = 0_u32;
    let place = |(step, il): (u32, u32)| {
        offset = offset.saturating_add(step);
        Some((offset, il.checked_sub(IL_BIAS)?))
    };
    Some(entries.into_iter().filter_map(place).collect())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_forged_map_is_sorted_and_costs_no_more_than_its_size_allows(info in vec(any::<u8>(), 0..200), are_packed: bool) {
            let entries = il_offsets(&info, are_packed).unwrap_or_default();
            prop_assert!(entries.len() <= 2 * info.len() && entries.is_sorted_by_key(|it| it.0));
        }
    }
}
