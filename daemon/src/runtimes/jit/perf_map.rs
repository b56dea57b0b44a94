//! Parses `/tmp/perf-PID.map`: lines of `START SIZE NAME`, with the numbers in hexadecimal.

use super::record::{MAX_NAME_BYTES, Record, Subject};

/// The rest of a longer line is passed over.
const MAX_LINE_BYTES: usize = MAX_NAME_BYTES + 64;

#[derive(Default)]
pub(super) struct Parser {
    is_in_long_line: bool,
}

impl Parser {
    /// Gives the number of bytes that it is done with. A line counts once it has its line feed.
    pub(super) fn parse(&mut self, bytes: &[u8], records: &mut Vec<Record>) -> usize {
        let mut done = 0;
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            let is_whole = line.ends_with(b"\n");
            if !self.is_in_long_line {
                if !is_whole && line.len() < MAX_LINE_BYTES {
                    break;
                }
                records.extend(parse_line(&line[..line.len().min(MAX_LINE_BYTES)]));
            }
            self.is_in_long_line = !is_whole;
            done += line.len();
        }
        done
    }
}

/// Names may hold line feeds, so a line of another form is no error.
fn parse_line(line: &[u8]) -> Option<Record> {
    let (start, rest) = number(line)?;
    let (size, name) = number(rest)?;
    Record::new(start, size, Subject::named(name.trim_ascii_start())?, None)
}

fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (digits, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let digits = str::from_utf8(digits.strip_prefix(b"0x").unwrap_or(digits)).ok()?;
    Some((u64::from_str_radix(digits, 16).ok()?, rest))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// Parses `file` as it grows by each of `steps` in turn.
    fn parse_growing(file: &[u8], steps: &[usize]) -> Vec<Record> {
        let (mut parser, mut records, mut done, mut size) = (Parser::default(), Vec::new(), 0, 0);
        for step in steps.iter().chain([&file.len()]) {
            size = file.len().min(size + step);
            done += parser.parse(&file[done..size], &mut records);
        }
        records
    }

    fn record(start: u64, size: u64, name: &str) -> Record {
        Record { range: start..start + size, subject: Subject::Named(name.into()), time: None }
    }

    #[test]
    fn reads_the_forms_that_runtimes_write_and_skips_the_rest() {
        let file = b"18c4000 300 JS:*hot /a b.js:1:2\n0x00007f00 0x00000010 long A.b(int)\r\n\
            RegExp's second line\n10 0 empty\n10 8\nffffffffffffffff 2 wraps\n20 8 \xff\n30 8 half";
        let expected = [
            record(0x18c_4000, 0x300, "JS:*hot /a b.js:1:2"),
            record(0x7f00, 0x10, "long A.b(int)"),
            record(0x20, 8, "\u{fffd}"),
        ];
        assert_eq!(parse_growing(file, &[]), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn gives_back_what_was_written_however_it_arrives(
            lines in vec((0..1_u64 << 48, 1..1_u64 << 20, prop_oneof![1..30_usize, 1000..1200_usize]), 0..8),
            steps in vec(0..700_usize, 0..20),
        ) {
            // The end of a long name must not be taken for a line.
            let name = |length| "1 1 a".repeat(300)[..length].to_owned();
            let line = |&(start, size, length)| format!("{start:x} {size:x} {}\n", name(length));
            let file = lines.iter().map(line).collect::<Vec<String>>().concat();
            let kept = |&(start, size, length): &(_, _, usize)| record(start, size, name(length.min(MAX_NAME_BYTES)).trim());
            prop_assert_eq!(parse_growing(file.as_bytes(), &steps), lines.iter().map(kept).collect::<Vec<_>>());
        }

        #[test]
        fn any_bytes_read_the_same_in_pieces(
            file in vec(prop_oneof![Just(b' '), Just(b'\n'), Just(b'f'), any::<u8>()], 0..400),
            steps in vec(0..50_usize, 0..20),
        ) {
            prop_assert_eq!(parse_growing(&file, &steps), parse_growing(&file, &[]));
        }
    }
}
