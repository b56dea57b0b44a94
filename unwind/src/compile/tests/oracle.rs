//! Takes one step by a compiled table and by gimli's own evaluation, and compares the callers.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EvaluationResult, FrameDescriptionEntry,
    LittleEndian, Location, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
    UnwindTableRow, Value, Vendor,
};

use super::super::{
    binary::Binary,
    cfi::{self, Reader},
    spans::Spans,
};
use crate::{
    Action, CodeAddress, Cursor, LinkAddress, Machine, Register, Rule, RuntimeAddress, Stop, Table,
};

/// How many instruction addresses came to what.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub same_caller: usize,
    pub roots: usize,
    pub refused: usize,
}

/// The general registers in DWARF's order, as the psABI documents list them. `None` for those that
/// rules cannot name.
fn registers(machine: Machine) -> Vec<Option<Register>> {
    use Register as R;
    match machine {
        Machine::X86_64 => [R::AX, R::DX, R::CX, R::BX, R::SI, R::DI, R::BP, R::SP]
            .into_iter()
            .chain((0..8).map(R::from_bits))
            .map(Some)
            .collect(),
        Machine::X86 => [R::AX, R::CX, R::DX, R::BX, R::SP, R::BP, R::SI, R::DI].map(Some).into(),
        Machine::Arm64 | Machine::Arm => {
            let all = || (0..R::COUNT).map(R::from_bits);
            (0..32).map(|number| all().find(|it| it.arm64_number() == number)).collect()
        }
    }
}

/// Every word of memory holds a value of its own, small enough that 32-bit sums do not wrap.
fn memory(address: u64) -> u64 {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 37) + (1 << 27)
}

/// Panics at the first address where the table gives a caller that gimli does not.
pub(super) fn compare(binary: &Binary) -> Tally {
    let (machine, region) = (binary.machine, binary.eh_frame.expect("an .eh_frame"));
    let mut spans = Spans::default();
    spans.fill(cfi::compile(binary).eh_frame);
    let bytes = crate::table::serialize(spans.as_slice());
    let table = Table::parse(&bytes).unwrap();
    assert!(table.is_valid());

    let mut section = EhFrame::new(region.bytes, LittleEndian);
    section.set_address_size(binary.word().bytes());
    if machine == Machine::Arm64 {
        section.set_vendor(Vendor::AArch64);
    }
    let bases = BaseAddresses::default().set_eh_frame(region.address);
    let (mut entries, mut context) = (section.entries(&bases), UnwindContext::new());
    let (registers, mut tally) = (registers(machine), Tally::default());
    while let Some(entry) = entries.next().unwrap() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let fde = partial.parse(EhFrame::cie_from_offset).unwrap();
        let mut rows = fde.rows(&section, &bases, &mut context).unwrap();
        while let Ok(Some(row)) = rows.next_row() {
            let (start, end) = (row.start_address(), row.end_address().min(fde.end_address()));
            // Enough of each row for two PLT entries, and its last byte.
            for pc in (start..end).take(32).chain((start..end).next_back()) {
                let frame = Frame { section: &section, fde: &fde, row, registers: &registers, pc };
                frame.check(table.rule_at(LinkAddress(pc)), machine, &mut tally);
            }
        }
    }
    tally
}

struct Frame<'a> {
    section: &'a EhFrame<Reader<'a>>,
    fde: &'a FrameDescriptionEntry<Reader<'a>>,
    row: &'a UnwindTableRow<usize>,
    registers: &'a [Option<Register>],
    pc: u64,
}

impl Frame<'_> {
    fn check(&self, rule: Rule, machine: Machine, tally: &mut Tally) {
        let at = format_args!("at {:#x}, by {rule:?}", self.pc);
        let return_register = self.fde.cie().return_address_register();
        let mut cursor: Cursor = zerocopy::FromZeros::new_zeroed();
        cursor.reset(CodeAddress::Interrupted(RuntimeAddress(self.pc)), machine);
        for (number, register) in self.named_registers() {
            cursor.set(register, self.value(gimli::Register(number)).unwrap());
        }
        match cursor.step(rule, &mut |address| Some(memory(address))) {
            Ok(()) => tally.same_caller += 1,
            Err(Stop::Root) => {
                assert_eq!(self.row.register(return_register), Some(RegisterRule::Undefined));
                return tally.roots += 1;
            }
            Err(Stop::UnsupportedRule | Stop::NoProgress) => return tally.refused += 1,
            Err(stop) => panic!("{stop:?} {at}"),
        }
        let (CodeAddress::Interrupted(caller) | CodeAddress::Return(caller)) = cursor.pc();
        assert_eq!(Some(caller.0), self.restored(return_register), "{at}");
        let was_interrupted = matches!(cursor.pc(), CodeAddress::Interrupted(_));
        let has_context =
            matches!(self.row.register(return_register), Some(RegisterRule::Expression(_)));
        assert_eq!(was_interrupted, self.fde.is_signal_trampoline() && has_context, "{at}");
        for (number, register) in self.named_registers() {
            let number = gimli::Register(number);
            let expected = match self.row.register(number) {
                None if register == Register::SP => self.cfa(),
                _ => self.restored(number),
            };
            if let Some(value) = known_value(cursor, register) {
                assert_eq!(Some(value), expected, "{register:?} {at}");
            }
        }
    }

    fn named_registers(&self) -> impl Iterator<Item = (u16, Register)> {
        std::iter::zip(0.., self.registers).filter_map(|(number, it)| Some((number, (*it)?)))
    }

    fn value(&self, register: gimli::Register) -> Option<u64> {
        let number = usize::from(register.0);
        let general = self.registers.get(number).map(|_| memory(number as u64));
        general.or((number == self.registers.len()).then_some(self.pc))
    }

    fn cfa(&self) -> Option<u64> {
        match *self.row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Some(self.value(register)?.wrapping_add_signed(offset))
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None),
        }
    }

    fn restored(&self, register: gimli::Register) -> Option<u64> {
        let cfa = self.cfa()?;
        match self.row.register(register).unwrap_or(RegisterRule::SameValue) {
            RegisterRule::SameValue => self.value(register),
            RegisterRule::Offset(offset) => Some(memory(cfa.wrapping_add_signed(offset))),
            RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(offset)),
            RegisterRule::Register(other) => self.value(other),
            RegisterRule::Expression(it) => self.evaluate(it, Some(cfa)).map(memory),
            RegisterRule::ValExpression(it) => self.evaluate(it, Some(cfa)),
            _ => None,
        }
    }

    fn evaluate(&self, expression: UnwindExpression<usize>, pushed: Option<u64>) -> Option<u64> {
        let mut evaluation =
            expression.get(self.section).ok()?.evaluation(self.fde.cie().encoding());
        if let Some(value) = pushed {
            evaluation.set_initial_value(value);
        }
        let mut state = evaluation.evaluate().ok()?;
        loop {
            state = match state {
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(Value::Generic(memory(address)))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.value(register)?))
                }
                EvaluationResult::Complete => break,
                _ => return None,
            }
            .ok()?;
        }
        let Location::Address { address } = evaluation.result().first()?.location else {
            return None;
        };
        Some(address)
    }
}

/// Asks the cursor for a register by taking a step that returns to its value.
fn known_value(mut cursor: Cursor, holder: Register) -> Option<u64> {
    let rule = Rule::plain(Action::ReturnInRegister { holder, offset: 0 });
    cursor.step(rule, &mut |_| None).ok()?;
    Some(cursor.pc().instruction().0.wrapping_add(1))
}
