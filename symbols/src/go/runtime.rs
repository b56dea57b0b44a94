//! Finds the runtime's variables by the code that uses them, since stripping removes their symbols.

use iced_x86::{Decoder, DecoderOptions};
use object::{Architecture, Object, ObjectSection};

use super::Program;
use crate::{
    elf::Elf,
    internals::{GoRuntime, Internals},
};

/// What `MemProfileRate` is in the file.
const USUAL_RATE: u64 = 512 << 10;
const LONGEST_FUNCTION: u64 = 16 << 10;
/// In `.go.buildinfo`, the version's length follows a header.
const BUILD_INFO_HEADER: usize = 32;

impl Program<'_> {
    pub(crate) fn runtime(&self, binary: &Elf<'_>) -> Option<GoRuntime> {
        let info = binary.object.section_by_name(".go.buildinfo")?.data().ok()?;
        let (&length, rest) = info.get(BUILD_INFO_HEADER..)?.split_first()?;
        let (_, version) = str::from_utf8(rest.get(..length.into())?).ok()?.split_once("go1.")?;
        let minor = version.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()?;
        let mut runtime =
            GoRuntime { minor, has_labels: false, bucket_lists: Vec::new(), sampling_rate: None };
        for function in self.table.functions() {
            let variables = || {
                let (start, length) =
                    (function.code.start, function.code.end.saturating_sub(function.code.start));
                let code = self
                    .image
                    .from(start)
                    .and_then(|it| it.get(..usize::try_from(length.min(LONGEST_FUNCTION)).ok()?));
                variables(binary.object.architecture(), start, code.unwrap_or_default())
            };
            match function.name() {
                b"runtime/pprof.runtime_setProfLabel" => runtime.has_labels = true,
                b"runtime.stkbucket" => runtime.bucket_lists = variables(),
                b"runtime.profilealloc" | b"runtime.nextSample" => {
                    let is_rate = |&it: &u64| {
                        self.image
                            .from(it)
                            .is_some_and(|it| it.starts_with(&USUAL_RATE.to_le_bytes()))
                    };
                    runtime.sampling_rate =
                        runtime.sampling_rate.or(variables().into_iter().find(is_rate));
                }
                _ => {}
            }
        }
        Some(runtime)
    }
}

/// The addresses that some code uses.
fn variables(architecture: Architecture, start: u64, code: &[u8]) -> Vec<u64> {
    let mut found: Vec<_> = if architecture == Architecture::Aarch64 {
        let words: Vec<_> = code.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        let pairs = (0..).map(|index| start.wrapping_add(4 * index)).zip(words.array_windows());
        pairs.filter_map(|(address, &pair)| arm64_address(address, pair)).collect()
    } else {
        let instructions = Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter();
        instructions
            .filter(iced_x86::Instruction::is_ip_rel_memory_operand)
            .map(|it| it.memory_displacement64())
            .collect()
    };
    found.sort_unstable();
    found.dedup();
    found.truncate(Internals::MOST_VARIABLES);
    found
}

/// `adrp` gives a page, and then `add`, or a load or store of eight bytes, the place in that.
fn arm64_address(address: u64, [first, second]: [u32; 2]) -> Option<u64> {
    (first & 0x9f00_0000 == 0x9000_0000 && second >> 5 & 31 == first & 31).then_some(())?;
    let pages = ((first >> 5 & 0x7_ffff) << 13 | (first >> 29 & 3) << 11).cast_signed() >> 11;
    let scale = match second >> 22 {
        0x244 => 1,
        0x3e4 | 0x3e5 => 8,
        _ => return None,
    };
    Some(
        (address & !0xfff)
            .wrapping_add_signed(i64::from(pages) << 12)
            .wrapping_add(u64::from(second >> 10 & 0xfff) * scale),
    )
}
