//! Parses `jit-PID.dump`, as Linux's `tools/perf/Documentation/jitdump-specification.txt` has it.
//!
//! Only the start of each record is read, so no size that a file claims is ever allocated.

use super::record::{MAX_NAME_BYTES, Record, Subject};
use crate::clock::Timestamp;

const MAGIC: u32 = 0x4a69_5444;
const FILE_HEADER_BYTES: usize = 40;
const RECORD_HEADER_BYTES: usize = 16;
/// The stamps are of a processor's own counter.
const ARCH_TIMESTAMP: u64 = 1;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const NAME_OFFSET: usize = 56;
const MOVE_BYTES: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Malformed;

#[derive(Default)]
pub(super) struct Parser {
    /// The file header's, once that has been read.
    flags: Option<u64>,
}

impl Parser {
    /// Gives the number of bytes that it is done with, which may be more than it was given.
    pub(super) fn parse(
        &mut self,
        bytes: &[u8],
        records: &mut Vec<Record>,
    ) -> Result<usize, Malformed> {
        let mut done = 0;
        loop {
            match self.step(bytes.get(done..).unwrap_or_default(), records) {
                Ok(Some(size)) => done += size,
                // The next call starts with the damage, so what precedes it is not lost.
                Err(Malformed) if done == 0 => return Err(Malformed),
                Ok(None) | Err(Malformed) => return Ok(done),
            }
        }
    }

    /// `None` until enough of the next part has been written.
    fn step(
        &mut self,
        bytes: &[u8],
        records: &mut Vec<Record>,
    ) -> Result<Option<usize>, Malformed> {
        // A file may be given its length before its contents.
        if bytes.first_chunk::<RECORD_HEADER_BYTES>().is_none_or(|it| *it == [0; _]) {
            return Ok(None);
        }
        let Some(flags) = self.flags else { return self.header(bytes) };
        let (kind, size) = (half(bytes, 0), half(bytes, 4) as usize);
        let (least, needed) = match kind {
            CODE_LOAD => (NAME_OFFSET + 1, size.min(NAME_OFFSET + MAX_NAME_BYTES)),
            CODE_MOVE => (MOVE_BYTES, MOVE_BYTES),
            _ => (RECORD_HEADER_BYTES, RECORD_HEADER_BYTES),
        };
        if size < least {
            return Err(Malformed);
        }
        let Some(bytes) = bytes.get(..needed) else { return Ok(None) };
        let time = (flags & ARCH_TIMESTAMP == 0).then(|| Timestamp(word(bytes, 8)));
        records.extend(match kind {
            CODE_LOAD => (bytes[NAME_OFFSET..].split(|&byte| byte == 0).next())
                .and_then(Subject::named)
                .and_then(|name| Record::new(word(bytes, 32), word(bytes, 40), name, time)),
            CODE_MOVE => {
                let from = Subject::MovedFrom(word(bytes, 32));
                Record::new(word(bytes, 40), word(bytes, 48), from, time)
            }
            _ => None,
        });
        Ok(Some(size))
    }

    fn header(&mut self, bytes: &[u8]) -> Result<Option<usize>, Malformed> {
        let size = half(bytes, 8) as usize;
        if half(bytes, 0) != MAGIC || size < FILE_HEADER_BYTES {
            return Err(Malformed);
        }
        self.flags = (bytes.len() >= FILE_HEADER_BYTES).then(|| word(bytes, 32));
        Ok(self.flags.map(|_| size))
    }
}

fn half(bytes: &[u8], offset: usize) -> u32 {
    bytes[offset..].first_chunk().copied().map_or(0, u32::from_ne_bytes)
}

fn word(bytes: &[u8], offset: usize) -> u64 {
    bytes[offset..].first_chunk().copied().map_or(0, u64::from_ne_bytes)
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    pub(in super::super) fn header(flags: u64) -> Vec<u8> {
        let halves = [MAGIC, 1, 40, 62, 0, 7].map(u32::to_ne_bytes).concat();
        [halves, [0, flags].map(u64::to_ne_bytes).concat()].concat()
    }

    fn framed(kind: u32, time: u64, words: &[u64], rest: &[u8]) -> Vec<u8> {
        let size = u32::try_from(16 + 8 * words.len() + rest.len()).unwrap();
        let words = [&time].into_iter().chain(words).flat_map(|word| word.to_ne_bytes());
        [[kind, size].map(u32::to_ne_bytes).concat(), words.collect(), rest.to_vec()].concat()
    }

    pub(in super::super) fn encode(Record { range, subject, time }: &Record) -> Vec<u8> {
        let (start, size, time) = (range.start, range.end - range.start, time.unwrap().0);
        match subject {
            Subject::Named(name) => {
                let code = vec![0xcc; size.try_into().unwrap()];
                let rest = [name.as_bytes(), &[0], &code].concat();
                framed(CODE_LOAD, time, &[7, start, start, size, 1], &rest)
            }
            Subject::MovedFrom(old) => {
                framed(CODE_MOVE, time, &[7, start, *old, start, size, 1], &[])
            }
        }
    }

    /// Parses `file` as it grows by each of `steps` in turn, and says whether it is sound.
    fn parse_growing(file: &[u8], steps: &[usize]) -> (Vec<Record>, bool) {
        let (mut parser, mut records, mut done, mut size) = (Parser::default(), Vec::new(), 0, 0);
        for step in steps.iter().chain([&file.len(), &0]) {
            size = file.len().min(size + step);
            match parser.parse(file.get(done..size).unwrap_or_default(), &mut records) {
                Ok(more) => done += more,
                Err(Malformed) => return (records, false),
            }
        }
        (records, true)
    }

    fn any_record() -> impl Strategy<Value = Record> {
        let named = (1..40_usize).prop_map(|length| Subject::Named("n".repeat(length).into()));
        let subject = prop_oneof![named, any::<u64>().prop_map(Subject::MovedFrom)];
        (0..1_u64 << 48, 1..3000_u64, subject, any::<u64>()).prop_map(
            |(start, size, subject, time)| {
                Record::new(start, size, subject, Some(Timestamp(time))).unwrap()
            },
        )
    }

    #[test]
    fn tells_damage_from_what_is_not_written_yet() {
        let record = Record::new(8, 8, Subject::Named("f".into()), Some(Timestamp(5))).unwrap();
        let sound = [header(0), encode(&record)].concat();
        let followed_by = |rest: &[u8]| parse_growing(&[&sound, rest].concat(), &[]);
        assert_eq!(followed_by(&[0; 100]), (vec![record.clone()], true));
        assert_eq!(followed_by(&framed(CODE_LOAD, 1, &[], &[])), (vec![record.clone()], false));
        assert_eq!(parse_growing(&sound[1..], &[]), (vec![], false));
        let counted = [header(ARCH_TIMESTAMP), encode(&record)].concat();
        assert_eq!(parse_growing(&counted, &[]).0, [Record { time: None, ..record }]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn gives_back_what_was_written_however_it_arrives(
            records in vec((any_record(), 2..9_u32, 0..99_usize), 0..8),
            steps in vec(0..900_usize, 0..30),
        ) {
            let mut file = header(0);
            for (record, other_kind, length) in &records {
                file.extend([framed(*other_kind, 1, &[], &vec![1; *length]), encode(record)].concat());
            }
            let expected: Vec<_> = records.into_iter().map(|(record, ..)| record).collect();
            prop_assert_eq!(parse_growing(&file, &steps), (expected, true));
        }

        #[test]
        fn a_damaged_file_reads_the_same_in_pieces(
            records in vec(any_record(), 1..4),
            damage in vec((0..200_usize, any::<u8>()), 1..6),
            steps in vec(0..90_usize, 0..30),
        ) {
            let mut file = [header(0), records.iter().flat_map(encode).collect()].concat();
            for (place, byte) in damage {
                let place = place % file.len();
                file[place] = byte;
            }
            prop_assert_eq!(parse_growing(&file, &steps), parse_growing(&file, &[]));
        }
    }
}
