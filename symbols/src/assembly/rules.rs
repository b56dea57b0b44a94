//! The unwind rules of precompiled code.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use profd_runtimes::dotnet::Frame;
use profd_unwind::{Action, LinkAddress, Machine, Register, Rule, Saved, TableBuilder};
use zerocopy::{FromBytes, FromZeros};

use super::{Image, ready_to_run::Part};

pub(super) fn table(image: Image<'_>, parts: impl Iterator<Item = Part>) -> Vec<u8> {
    let (mut builder, mut end) = (TableBuilder::empty(), 0);
    for part in parts {
        if part.range.start >= end && add(&mut builder, image, &part).is_some() {
            end = part.range.end;
        }
    }
    builder.finish()
}

fn add(
    builder: &mut TableBuilder<'_>,
    image: Image<'_>,
    Part { range, unwind_info }: &Part,
) -> Option<()> {
    let info = image.at(*unwind_info)?.first_chunk()?;
    // An epilogue is known by the bytes around an instruction.
    let (around, length) =
        (image.at(range.start.checked_sub(8)?)?, range.end.checked_sub(range.start)? as usize);
    let (mut body, mut runs) = (Frame::new_zeroed(), Vec::<(u64, Rule)>::new());
    for instruction in Decoder::new(64, around.get(8..8 + length)?, DecoderOptions::NONE) {
        let offset = instruction.ip();
        if offset <= info[1].into() {
            body.read(info, offset);
        }
        let mut frame = body;
        if matches!(instruction.mnemonic(), Mnemonic::Pop | Mnemonic::Ret | Mnemonic::Jmp)
            && let Ok((code, _)) =
                <[u64; 3]>::read_from_prefix(&around[usize::try_from(offset).ok()?..])
        {
            frame.read_epilogue(&code);
        }
        let rule = rule(&frame)?;
        if runs.last().is_none_or(|last| last.1 != rule) {
            runs.push((u64::from(range.start) + offset, rule));
        }
    }
    let ends = runs.iter().skip(1).map(|run| run.0).chain([range.end.into()]);
    for (&(start, rule), end) in runs.iter().zip(ends) {
        builder.add(LinkAddress(start)..LinkAddress(end), rule);
    }
    Some(())
}

fn rule(&Frame { depth, saved_rbp, uses_rbp, .. }: &Frame) -> Option<Rule> {
    if uses_rbp != 0 {
        return Some(Rule::by_frame_pointer(Machine::X86_64));
    }
    let bp = match saved_rbp {
        0 => Saved::Unchanged,
        _ => u8::try_from((depth + 9 - saved_rbp) / 8).map_or(Saved::Lost, Saved::BelowCfa),
    };
    Some(Rule::new(
        Action::Offset { base: Register::SP, offset: (depth + 8).try_into().ok()? },
        bp,
        Saved::Lost,
    ))
}
