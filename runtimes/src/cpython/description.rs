//! Decodes what the unwinder sends of a code object.

use zerocopy::FromBytes;

use super::{
    layout::{Description, TextShape},
    lines,
};
use crate::{interpreter::Described, runtime::Function};

pub(super) fn decode(bytes: &[u8]) -> Option<Described> {
    let (description, mut rest) = Description::read_from_prefix(bytes).ok()?;
    let Description { id, first_line, minor, name, file } = description;
    let mut next =
        |shape: TextShape| Some(text(rest.split_off(..shape.bytes.into())?, shape.width));
    let (name, file) = (next(name)?, next(file)?);
    // From 3.13 on, this one stands between a class's caller and the real `__init__`.
    let is_trampoline = name == "__init__" && file == name;
    let function = (!is_trampoline).then_some(Function { name, file, first_line });
    Some(Described {
        id,
        function,
        lines: lines::decode(minor, first_line, rest),
        definition: None,
    })
}

/// Python stores a string as code points of equal width. Lone surrogates stand for undecodable bytes.
fn text(bytes: &[u8], width: u16) -> String {
    let point =
        |bytes: &[u8]| bytes.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte));
    let points = bytes.chunks_exact(width.max(1).into()).map(point);
    points.map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use zerocopy::IntoBytes;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_forged_description_costs_no_more_than_its_size_allows(
            (minor, first_line, width) in (8..16_u32, any::<u32>(), 0..8_u16),
            rest in vec(any::<u8>(), 8..300),
        ) {
            let shape = TextShape { bytes: 4, width };
            let description = Description { id: 1, first_line, minor, name: shape, file: shape };
            let described = decode(&[description.as_bytes(), &rest].concat()).unwrap();
            prop_assert!(described.lines.bytes() <= 16 * rest.len());
        }
    }
}
