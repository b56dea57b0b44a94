//! Addresses as people and programs write them, one a line.

use std::io::{self, BufRead, Read};

/// No address needs more, and input without line ends must not fill the memory.
const LONGEST_LINE: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Line {
    Address(u64),
    Blank,
    Invalid,
}

/// Hex in either case, with or without `0x`, with any white space around it.
#[inline]
pub(super) fn parse(line: &[u8]) -> Line {
    let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    let digits = match text {
        [] => return Line::Blank,
        [b'0', b'x' | b'X', digits @ ..] if !digits.is_empty() => digits,
        digits => digits,
    };
    // Hex digits are too random for a branch on each one.
    let (mut address, mut invalid) = (0_u64, 0);
    for &digit in digits {
        let value = DIGIT_VALUES[usize::from(digit)];
        invalid |= u64::from(value >> 4) | address >> 60;
        address = address << 4 | u64::from(value);
    }
    if invalid == 0 { Line::Address(address) } else { Line::Invalid }
}

/// The start of a line, for a message.
pub(super) fn quote(line: &[u8]) -> String {
    format!("\"{:.60}\"", String::from_utf8_lossy(line.trim_ascii()))
}

const DIGIT_VALUES: [u8; 256] = {
    let (mut values, mut value) = ([0xff; 256], 0);
    while value < 16 {
        let digit = b"0123456789abcdef"[value as usize];
        values[digit as usize] = value;
        values[digit.to_ascii_uppercase() as usize] = value;
        value += 1;
    }
    values
};

/// Gives `visit` each line, its number, and whether another is at hand without waiting for it.
#[inline]
pub(super) fn for_each_line<E: From<io::Error>>(
    mut input: impl BufRead,
    mut visit: impl FnMut(&[u8], u64, bool) -> Result<(), E>,
) -> Result<(), E> {
    let mut number = 0;
    let mut visit = |line: &[u8], is_more| {
        number += 1;
        if line.len() > LONGEST_LINE {
            return Err(too_long(number).into());
        }
        visit(line, number, is_more)
    };
    let mut partial = Vec::new();
    loop {
        let buffer = input.fill_buf()?;
        if buffer.is_empty() {
            return Ok(());
        }
        let mut rest = buffer;
        let mut end = line_end(rest);
        while let Some(length) = end {
            let line = &rest[..length];
            rest = &rest[length + 1..];
            end = line_end(rest);
            visit(line, end.is_some())?;
        }
        let (used, is_cut) = (buffer.len() - rest.len(), !rest.is_empty());
        input.consume(used);
        if is_cut {
            partial.clear();
            (&mut input).take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut partial)?;
            visit(partial.strip_suffix(b"\n").unwrap_or(&partial), false)?;
        }
    }
}

#[cold]
fn too_long(number: u64) -> io::Error {
    io::Error::other(format!(
        "line {number} has over {LONGEST_LINE} bytes; give one address a line"
    ))
}

#[inline]
fn line_end(text: &[u8]) -> Option<usize> {
    text.iter().position(|&byte| byte == b'\n')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(49), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_the_standard_library(prefix in "(0[xX])?", digits in "0{0,4}[0-9a-fA-F]{1,17}|[0-9a-gG:@`-]{1,4}", space in "[ \t\r]{0,2}") {
            let expected = u64::from_str_radix(&digits, 16).map_or(Line::Invalid, Line::Address);
            prop_assert_eq!(parse(format!("{space}{prefix}{digits}{space}").as_bytes()), expected);
        }

        #[test]
        fn lines_do_not_depend_on_the_buffer(text in "[0-9x\r\n]{0,60}", capacity in 1_usize..20) {
            let mut lines = Vec::new();
            for_each_line(io::BufReader::with_capacity(capacity, text.as_bytes()), |line, _, _| {
                lines.push(parse(line));
                io::Result::Ok(())
            })?;
            prop_assert_eq!(lines, text.split_terminator('\n').map(|line| parse(line.as_bytes())).collect::<Vec<_>>());
        }
    }
}
