//! V8's builtins: code that its compilers generated into the binary, without tables.
//!
//! Many move their return address or pop their arguments, which no trace can follow. But like the
//! code that V8 generates later, they keep frame pointers.

use std::ops::Range;

use super::infer::{instructions, is_padding};
use crate::{
    Action, Machine, Register, Rule, Saved,
    compile::{binary::Binary, spans::Spans},
    leaf::x86::{Frame, frame_at},
    table::Span,
};

/// The builtins are over a megabyte. Nothing else in such a binary that lacks tables comes near.
const SIZES: Range<u64> = 256 << 10..16 << 20;

/// Where they are, given what the tables describe.
pub(super) fn builtins(binary: &Binary, described: &Spans) -> Option<Range<u64>> {
    (binary.has_v8 && binary.machine == Machine::X86_64).then_some(())?;
    let gaps = binary.code.iter().flat_map(|code| described.gaps(code.range()));
    gaps.max_by_key(|gap| gap.end - gap.start).filter(|gap| SIZES.contains(&(gap.end - gap.start)))
}

pub(super) fn rules(binary: &Binary, builtins: Range<u64>, known: &Spans) -> Vec<Span> {
    let mut spans = Vec::new();
    let Some(all) = binary.code_from(builtins.start) else { return spans };
    for gap in known.gaps(builtins).filter_map(|gap| all.slice(gap)) {
        for instruction in instructions(gap, binary.word()).filter(|it| !is_padding(it)) {
            let (start, end) = (instruction.ip(), instruction.next_ip());
            let ahead = all.slice(start..u64::MAX).map_or(&[][..], |code| code.bytes);
            spans.push(Span { start, end, rule: rule(frame_at(ahead)) });
        }
    }
    spans
}

fn rule(frame: Frame) -> Rule {
    match frame {
        Frame::Built => {
            let action = Action::Offset { base: Register::BP, offset: 16 };
            Rule::new(action, Saved::BelowCfa(2), Saved::Lost)
        }
        Frame::Absent { return_address } if let Ok(words) = u16::try_from(return_address) => {
            let action = Action::Offset { base: Register::SP, offset: 8 * i32::from(words) + 8 };
            Rule::new(action, Saved::Unchanged, Saved::Lost)
        }
        Frame::Absent { .. } | Frame::HalfBuilt => Rule::MISSING,
    }
}
