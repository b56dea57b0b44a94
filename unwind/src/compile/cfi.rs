//! Rules from DWARF call frame information: `.eh_frame` and `.debug_frame`.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, FrameDescriptionEntry,
    LittleEndian, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow,
    Vendor,
};

use super::{
    arm64::augmentation::without_marks,
    binary::Binary,
    expression::{self, Reduced, Shape, Sum},
};
use crate::{Action, Machine, Register, Rule, Saved, table::Span};

pub(super) type Reader<'data> = EndianSlice<'data, LittleEndian>;

/// The most bytes of one binary whose rule is worked out address by address.
const MAX_PC_DEPENDENT_BYTES: u64 = 4 << 20;
/// rax, eax and x0.
const RESULT_REGISTER: gimli::Register = gimli::Register(0);

#[derive(Default)]
pub(super) struct Described {
    pub eh_frame: Vec<Span>,
    pub debug_frame: Vec<Span>,
    /// Those of `eh_frame`.
    pub functions: Vec<Function>,
}

/// One entry of the tables.
pub(super) struct Function {
    pub code: Range<u64>,
    /// The positions of the spans that cover it.
    pub rows: Range<usize>,
    /// No caller expects that of it. An unwinder does so to pass an exception to its landing pad.
    pub saves_result_register: bool,
}

pub(super) fn compile(binary: &Binary) -> Described {
    let mut described = Described::default();
    // This only lets `DW_CFA_AARCH64_negate_ra_state` parse. The step strips every return address.
    let vendor = if binary.machine == Machine::Arm64 { Vendor::AArch64 } else { Vendor::Default };
    if let Some(region) = binary.eh_frame {
        let bytes = without_marks(region.bytes, [0; 4]);
        let mut section = EhFrame::new(&bytes, LittleEndian);
        section.set_address_size(binary.word().bytes());
        section.set_vendor(vendor);
        let bases = BaseAddresses::default().set_eh_frame(region.address);
        (described.eh_frame, described.functions) = spans(binary, &section, &bases);
    }
    if let Some(bytes) = &binary.debug_frame {
        let bytes = without_marks(bytes, [0xff; 4]);
        let mut section = DebugFrame::new(&bytes, LittleEndian);
        section.set_address_size(binary.word().bytes());
        section.set_vendor(vendor);
        let bases = BaseAddresses::default();
        (described.debug_frame, _) = spans(binary, &section, &bases);
    }
    described
}

fn spans<'data, Section: UnwindSection<Reader<'data>>>(
    binary: &Binary,
    section: &Section,
    bases: &BaseAddresses,
) -> (Vec<Span>, Vec<Function>) {
    let (mut spans, mut functions) = (Vec::<Span>::new(), Vec::new());
    let mut context = UnwindContext::new();
    let mut pc_dependent_budget = MAX_PC_DEPENDENT_BYTES;
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let Ok(fde) = partial.parse(Section::cie_from_offset) else { continue };
        // The linker leaves the entries of discarded functions behind, at addresses that hold no
        // code. A signal trampoline's entry starts one byte early, and may begin a section.
        let start = fde.initial_address();
        if binary.code_from(start.wrapping_add(fde.is_signal_trampoline().into())).is_none() {
            continue;
        }
        let Ok(mut rows) = fde.rows(section, bases, &mut context) else { continue };
        let (mut first, mut saves_result_register) = (spans.len(), false);
        while let Ok(Some(row)) = rows.next_row() {
            let row = Row { section, fde: &fde, rules: row, machine: binary.machine };
            row.emit(&mut spans, &mut pc_dependent_budget);
            let result = row.rules.register(RESULT_REGISTER);
            saves_result_register |= matches!(result, Some(RegisterRule::Offset(_)));
        }
        // Its first row may have been merged into the previous function's last.
        first -= usize::from(
            spans[..first].last().is_some_and(|it| (it.start..it.end).contains(&start)),
        );
        let (code, rows) = (start..fde.end_address(), first..spans.len());
        functions.push(Function { code, rows, saves_result_register });
    }
    (spans, functions)
}

/// One row of an entry's table, with what it takes to read it.
struct Row<'a, 'data, Section> {
    section: &'a Section,
    fde: &'a FrameDescriptionEntry<Reader<'data>>,
    rules: &'a UnwindTableRow<usize>,
    machine: Machine,
}

impl<'data, Section: UnwindSection<Reader<'data>>> Row<'_, 'data, Section> {
    fn emit(&self, spans: &mut Vec<Span>, pc_dependent_budget: &mut u64) {
        let end = self.rules.end_address().min(self.fde.end_address());
        let mut start = self.rules.start_address();
        while start < end {
            let (shape, until) = match self.cfa(start) {
                Some(cfa) if !cfa.depends_on_pc => (Some(cfa.shape), end),
                Some(cfa) if *pc_dependent_budget > 0 => {
                    *pc_dependent_budget -= 1;
                    (Some(cfa.shape), start + 1)
                }
                _ => (None, end),
            };
            let rule = self.rule(shape);
            match spans.last_mut() {
                Some(last) if last.end == start && last.rule == rule => last.end = until,
                _ => spans.push(Span { start, end: until, rule }),
            }
            start = until;
        }
    }

    fn rule(&self, cfa: Option<Shape>) -> Rule {
        let return_address = self.rules.register(self.fde.cie().return_address_register());
        if return_address == Some(RegisterRule::Undefined) {
            return Rule::plain(Action::Root);
        }
        if self.machine == Machine::Arm64 {
            let rule = cfa.and_then(|cfa| self.arm64_rule(cfa, return_address.as_ref()));
            return rule.unwrap_or(Rule::plain(Action::Unsupported));
        }
        let action = cfa.zip(return_address).and_then(|(cfa, rule)| self.action(cfa, &rule));
        match action {
            None => Rule::plain(Action::Unsupported),
            Some(signal @ Action::Signal { .. }) => Rule::plain(signal),
            Some(action) => Rule::new(action, self.saved(Register::BP), self.saved(Register::BX)),
        }
    }

    fn arm64_rule(&self, cfa: Shape, return_address: Option<&RegisterRule<usize>>) -> Option<Rule> {
        let Shape::Direct(Sum { base: Some(base), index: None, constant }) = cfa else {
            return None;
        };
        let offset = i32::try_from(constant).ok()?;
        // The tables that old kernels have for their trampoline skip the interrupted function.
        if self.fde.is_signal_trampoline() || self.replaces_stack_pointer() {
            return None;
        }
        let frame_pointer = match self.register_rule(Register::BP) {
            None | Some(RegisterRule::SameValue) => Saved::Unchanged,
            Some(RegisterRule::Offset(slot)) => Saved::in_frame(slot, offset),
            Some(_) => Saved::Lost,
        };
        let rule = |action, link| Rule::new(action, frame_pointer, link);
        let holder = match return_address {
            None | Some(RegisterRule::SameValue) => self.fde.cie().return_address_register(),
            Some(&RegisterRule::Register(holder)) => holder,
            Some(&RegisterRule::Offset(slot)) => {
                let link = Saved::in_frame(slot, offset);
                return (link != Saved::Lost).then(|| rule(Action::Offset { base, offset }, link));
            }
            Some(_) => return None,
        };
        let action = match (Register::from_dwarf(holder.0, self.machine)?, base) {
            (Register::LINK, _) => Action::Offset { base, offset },
            (holder, Register::SP) => Action::ReturnInRegister { holder, offset },
            _ => return None,
        };
        Some(rule(action, Saved::Unchanged))
    }

    /// Code such as longjmp gives the caller a stack pointer other than the CFA.
    fn replaces_stack_pointer(&self) -> bool {
        self.register_rule(Register::SP).is_some_and(|rule| rule != RegisterRule::ValOffset(0))
    }

    fn action(&self, cfa: Shape, return_address: &RegisterRule<usize>) -> Option<Action> {
        let (Shape::Direct(sum) | Shape::Loaded { address: sum, .. }) = cfa;
        let (base, offset) = (sum.base?, i32::try_from(sum.constant).ok()?);
        let from_sp = base == Register::SP;
        if self.fde.is_signal_trampoline() {
            match (cfa, return_address, self.register_rule(Register::SP)) {
                (Shape::Loaded { addend: 0, .. }, RegisterRule::Expression(_), _) => {
                    return from_sp.then_some(Action::Signal { offset });
                }
                // Recent kernels describe the 32-bit vDSO's trampolines by offsets alone.
                (Shape::Direct(_), RegisterRule::Offset(_), Some(RegisterRule::Offset(sp))) => {
                    let offset = offset.checked_add(sp.try_into().ok()?)?;
                    return from_sp.then_some(Action::Signal { offset });
                }
                _ => {}
            }
        }
        if self.replaces_stack_pointer() {
            return None;
        }
        let pushed_by_call = RegisterRule::Offset(-i64::from(self.machine.word_size().bytes()));
        match (cfa, sum.index) {
            (Shape::Direct(_), None) if let RegisterRule::Register(holder) = return_address => {
                let holder = Register::from_dwarf(holder.0, self.machine)?;
                from_sp.then_some(Action::ReturnInRegister { holder, offset })
            }
            _ if *return_address != pushed_by_call => None,
            (Shape::Direct(_), None) => Some(Action::Offset { base, offset }),
            (Shape::Loaded { addend, .. }, None) => {
                Some(Action::Load { base, offset, addend: addend.try_into().ok()? })
            }
            (Shape::Loaded { addend: 8, .. }, Some(index)) if from_sp => {
                Some(Action::LoadIndexed { index, offset })
            }
            _ => None,
        }
    }

    fn cfa(&self, pc: u64) -> Option<Reduced> {
        match *self.rules.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                let base = Some(Register::from_dwarf(register.0, self.machine)?);
                let shape = Shape::Direct(Sum { base, index: None, constant: offset });
                Some(Reduced { shape, depends_on_pc: false })
            }
            CfaRule::Expression(expression) => self.reduce(expression, pc),
        }
    }

    fn saved(&self, register: Register) -> Saved {
        let words_below = |offset: i64| {
            let word = -i64::from(self.machine.word_size().bytes());
            u8::try_from(offset / word).ok().filter(|_| offset % word == 0)
        };
        let saved = match self.register_rule(register) {
            None | Some(RegisterRule::SameValue) => Some(Saved::Unchanged),
            Some(RegisterRule::Offset(offset)) => words_below(offset).map(Saved::BelowCfa),
            Some(RegisterRule::Expression(expression)) => match self.reduce(expression, 0) {
                Some(Reduced {
                    shape: Shape::Direct(Sum { base: Some(Register::BP), index: None, constant }),
                    depends_on_pc: false,
                }) => words_below(constant).map(Saved::BelowFramePointer),
                _ => None,
            },
            Some(_) => None,
        };
        saved.unwrap_or(Saved::Lost)
    }

    fn register_rule(&self, wanted: Register) -> Option<RegisterRule<usize>> {
        let mut rules = self.rules.registers();
        let found =
            rules.find(|(number, _)| Register::from_dwarf(number.0, self.machine) == Some(wanted));
        found.map(|(_, rule)| rule.clone())
    }

    fn reduce(&self, expression: UnwindExpression<usize>, pc: u64) -> Option<Reduced> {
        let expression = expression.get(self.section).ok()?;
        expression::reduce(expression, self.fde.cie().encoding(), self.machine, pc)
    }
}
