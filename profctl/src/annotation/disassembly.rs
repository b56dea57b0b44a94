//! The instructions of a function, from its binary.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    os::unix::fs::FileExt,
};

use anyhow::{Context, Result, bail, ensure};
use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter};
use profd_profile::Share;
use profd_symbols::{Index, demangle};
use profd_unwind::LinkAddress;
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Operand};

use super::Instruction;
use crate::binary_files::Executable;

const MAX_BYTES: u64 = 4 << 20;
const ELF_MACHINE: usize = 18;

#[derive(Clone, Copy)]
enum Machine {
    X86 { bits: u32 },
    Arm64,
}

/// One instruction.
struct Decoded {
    length: u64,
    text: String,
    /// Of a direct jump or call.
    target: Option<u64>,
}

/// Those of each stretch of code that has samples, and that lies in one of `symbols`.
pub(super) fn annotate(
    executable: &Executable,
    symbols: &BTreeSet<&str>,
    shares: &BTreeMap<LinkAddress, Share>,
) -> Result<Vec<Instruction>> {
    let (machine, index) = (machine(executable)?, &executable.index);
    let stretches = stretches(index, symbols, shares);
    ensure!(
        !stretches.is_empty(),
        "neither symbols nor unwind tables say where the function begins"
    );
    ensure!(
        stretches.iter().map(|it| it.end.0 - it.start.0).sum::<u64>() <= MAX_BYTES,
        "it has over {} MiB of code",
        MAX_BYTES >> 20
    );
    let mut all = Vec::new();
    for stretch in stretches {
        let mut address = stretch.start.0;
        for Decoded { length, mut text, target } in
            decode(machine, address, &code(executable, &stretch)?)
        {
            let callee = target
                .map(LinkAddress)
                .filter(|it| !stretch.contains(it))
                .and_then(|it| index.lookup(it).last());
            text.extend(callee.map(|it| format!(" <{}>", demangle(it.name))));
            let source = index.lookup(LinkAddress(address)).next().filter(|it| it.line > 0);
            let mut share = Share::default();
            for (_, more) in shares.range(LinkAddress(address)..LinkAddress(address + length)) {
                share.own += more.own;
                share.total += more.total;
            }
            all.push(Instruction {
                address,
                text,
                source: source.map(|it| (it.file.to_owned(), it.line)),
                share,
            });
            address += length;
        }
    }
    Ok(all)
}

fn machine(executable: &Executable) -> Result<Machine> {
    let mut header = [0; 20];
    executable.file.read_exact_at(&mut header, 0)?;
    Ok(match (&header[..8], &header[ELF_MACHINE..]) {
        ([0x7f, b'E', b'L', b'F', ..], [62, 0]) | ([0xcf, 0xfa, 0xed, 0xfe, 7, ..], _) => {
            Machine::X86 { bits: 64 }
        }
        ([0x7f, b'E', b'L', b'F', ..], [3, 0]) => Machine::X86 { bits: 32 },
        ([0x7f, b'E', b'L', b'F', ..], [183, 0]) | ([0xcf, 0xfa, 0xed, 0xfe, 12, ..], _) => {
            Machine::Arm64
        }
        _ => bail!("only x86 and arm64 can be disassembled, in a binary for one of them"),
    })
}

fn stretches(
    index: &Index,
    symbols: &BTreeSet<&str>,
    shares: &BTreeMap<LinkAddress, Share>,
) -> Vec<Range<LinkAddress>> {
    let mut all = Vec::<Range<LinkAddress>>::new();
    for (range, mut frames) in index.ranges() {
        if frames.any(|frame| symbols.contains(frame.name)) {
            match all.last_mut().filter(|last| last.end == range.start) {
                Some(last) => last.end = range.end,
                None => all.push(range),
            }
        }
    }
    all.extend(shares.keys().filter_map(|&address| index.unnamed_function(address)));
    all.retain(|range| range.start < range.end && shares.range(range.clone()).next().is_some());
    all.dedup();
    all
}

fn code(executable: &Executable, range: &Range<LinkAddress>) -> Result<Vec<u8>> {
    let offset = executable.module.code_segments().iter().find_map(|segment| {
        let inside =
            range.start.0.checked_sub(segment.address.0).filter(|&it| it < segment.size)?;
        Some(segment.file_offset.0 + inside)
    });
    let mut bytes = vec![0; usize::try_from(range.end.0 - range.start.0)?];
    executable.file.read_exact_at(&mut bytes, offset.context("the binary lacks its code")?)?;
    Ok(bytes)
}

fn decode(machine: Machine, address: u64, code: &[u8]) -> Vec<Decoded> {
    match machine {
        Machine::X86 { bits } => decode_x86(bits, address, code),
        Machine::Arm64 => (code.chunks_exact(4).zip((address..).step_by(4)))
            .map(|(word, address)| decode_arm64(address, word))
            .collect(),
    }
}

/// In the syntax of objdump and perf.
fn decode_x86(bits: u32, address: u64, code: &[u8]) -> Vec<Decoded> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_first_operand_char_index(8);
    let decoded = |instruction: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        Decoded {
            length: instruction.len() as u64,
            text,
            target: Some(instruction.near_branch_target()).filter(|&it| it != 0),
        }
    };
    Decoder::with_ip(bits, code, address, DecoderOptions::NONE).into_iter().map(decoded).collect()
}

fn decode_arm64(address: u64, word: &[u8]) -> Decoded {
    let Ok(instruction) = InstDecoder::default().decode(&mut U8Reader::new(word)) else {
        let bits = word.iter().rev().fold(0, |it, &byte| it << 8 | u32::from(byte));
        return Decoded { length: 4, text: format!(".inst {bits:#010x}"), target: None };
    };
    let mut text = instruction.to_string();
    let relative = instruction
        .operands
        .iter()
        .find_map(|it| if let Operand::PCOffset(offset) = *it { Some((it, offset)) } else { None });
    let target = relative.map(|(operand, offset)| {
        // `adrp` counts from its page.
        let target = if text.starts_with("adrp") { address & !0xfff } else { address }
            .wrapping_add_signed(offset);
        text = text.replace(&operand.to_string(), &format!("{target:#x}"));
        target
    });
    Decoded { length: 4, target: target.filter(|_| text.starts_with('b')), text }
}
