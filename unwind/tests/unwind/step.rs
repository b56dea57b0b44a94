//! One rule at a time, on stacks that are a few words.

use profd_unwind::{
    Action, CodeAddress, Cursor, Machine, Register, Rule, RuntimeAddress, Saved, Stop,
};
use proptest::{prelude::*, test_runner::RngSeed};
use zerocopy::FromZeros;

const SP: u64 = 0x1000;
const CALLER: u64 = 0x40_0000;

fn cursor(machine: Machine, registers: &[(Register, u64)]) -> Cursor {
    let mut cursor = Cursor::new_zeroed();
    cursor.reset(CodeAddress::Interrupted(RuntimeAddress(1)), machine);
    cursor.set(Register::SP, SP);
    for &(register, value) in registers {
        cursor.set(register, value);
    }
    cursor
}

/// The caller's address and stack pointer after `rules`, where only `words` can be read.
fn walk(
    mut cursor: Cursor,
    rules: &[Rule],
    words: &[(u64, u64)],
) -> Result<(CodeAddress, u64), Stop> {
    let mut read = |address| words.iter().find(|word| word.0 == address).map(|word| word.1);
    rules.iter().try_for_each(|&rule| cursor.step(rule, &mut read))?;
    Ok((cursor.pc(), cursor.stack_pointer()))
}

fn step(
    action: Action,
    registers: &[(Register, u64)],
    words: &[(u64, u64)],
) -> Result<(CodeAddress, u64), Stop> {
    walk(cursor(Machine::X86_64, registers), &[Rule::plain(action)], words)
}

const RETURNS: CodeAddress = CodeAddress::Return(RuntimeAddress(CALLER));
const RESUMES: CodeAddress = CodeAddress::Interrupted(RuntimeAddress(CALLER));

fn from(base: Register, offset: i32) -> Action {
    Action::Offset { base, offset }
}

#[test]
fn each_action_finds_its_caller() {
    let (pushed, called) = ((SP + 0x38, CALLER), Ok((RETURNS, SP + 0x40)));
    assert_eq!(step(from(Register::SP, 0x40), &[], &[pushed]), called);
    assert_eq!(step(from(Register::BP, 16), &[(Register::BP, SP + 0x30)], &[pushed]), called);
    let load = Action::Load { base: Register::BP, offset: -8, addend: 8 };
    assert_eq!(step(load, &[(Register::BP, SP + 8)], &[(SP, SP + 0x38), pushed]), called);
    let far = Action::Load { base: Register::SP, offset: -0x10, addend: 0x1234 };
    assert_eq!(step(far, &[], &[(SP - 0x10, (SP + 0x40).wrapping_sub(0x1234)), pushed]), called);
    let too_far = Action::Load { base: Register::SP, offset: 1 << 23, addend: 0 };
    assert_eq!(step(too_far, &[], &[]), Err(Stop::UnsupportedRule));
    let indexed = Action::LoadIndexed { index: Register::CX, offset: 8 };
    assert_eq!(step(indexed, &[(Register::CX, 2)], &[(SP + 24, SP + 0x38), pushed]), called);
    assert_eq!(step(Action::Clone { offset: 0x40 }, &[(Register::AX, 7)], &[pushed]), called);
    let vfork = Action::ReturnInRegister { holder: Register::DI, offset: 0 };
    assert_eq!(step(vfork, &[(Register::DI, CALLER)], &[]), Ok((RETURNS, SP)));
    assert_eq!(step(Action::Injected { offset: 0x40 }, &[], &[pushed]), Ok((RESUMES, SP + 0x40)));
    let goroutine = [(SP + 40, 0x100), (SP + 48, 0x7000), (0x7008, 0x900), (0x808, CALLER)];
    assert_eq!(
        step(Action::Goroutine { slot: 40, offset: 16 }, &[], &goroutine),
        Ok((RETURNS, 0x810))
    );
}

#[test]
fn each_failure_has_its_reason() {
    assert_eq!(step(Action::Missing, &[], &[]), Err(Stop::NoRule));
    assert_eq!(step(Action::Unsupported, &[], &[]), Err(Stop::UnsupportedRule));
    assert_eq!(step(Action::Root, &[], &[]), Err(Stop::Root));
    assert_eq!(step(Action::Clone { offset: 8 }, &[(Register::AX, 0)], &[]), Err(Stop::Root));
    assert_eq!(step(from(Register::BP, 16), &[], &[]), Err(Stop::UnknownRegister));
    assert_eq!(step(from(Register::SP, 8), &[], &[]), Err(Stop::UnreadableStack));
    for offset in [0, -8] {
        let words = [(SP - 8, CALLER), (SP - 16, CALLER)];
        assert_eq!(step(from(Register::SP, offset), &[], &words), Err(Stop::NoProgress));
    }
    for (number, stop) in Stop::ALL.into_iter().enumerate() {
        assert_eq!(stop as usize, number);
    }
}

#[test]
fn only_saved_registers_reach_the_caller() {
    let start = cursor(Machine::X86_64, &[(Register::BP, SP + 0x30), (Register::AX, SP + 0x30)]);
    let words = [(SP, SP + 0x50), (SP + 8, 1), (SP + 0x38, CALLER), (SP + 0x58, CALLER)];
    let through = |bp, base| {
        let rules =
            [Rule::new(from(Register::SP, 16), bp, Saved::Lost), Rule::plain(from(base, 16))];
        walk(start, &rules, &words).map(|(_, sp)| sp)
    };
    assert_eq!(through(Saved::Unchanged, Register::BP), Ok(SP + 0x40));
    assert_eq!(through(Saved::BelowCfa(2), Register::BP), Ok(SP + 0x60));
    assert_eq!(through(Saved::BelowFramePointer(6), Register::BP), Ok(SP + 0x60));
    assert_eq!(through(Saved::Lost, Register::BP), Err(Stop::UnknownRegister));
    assert_eq!(through(Saved::BelowCfa(9), Register::BP), Err(Stop::UnknownRegister));
    assert_eq!(through(Saved::Unchanged, Register::AX), Err(Stop::UnknownRegister));
}

#[test]
fn a_signal_frame_restores_every_register() {
    // `struct sigcontext`: where it keeps ax, sp and the address, and how many words matter.
    for (machine, [ax, sp, pc], length) in
        [(Machine::X86_64, [13, 15, 16], 17), (Machine::X86, [11, 7, 14], 15)]
    {
        let word = machine.word_size();
        let size = u64::from(word.bytes());
        let mut words: Vec<_> = (0..length).map(|n| (SP + n * size, 0)).collect();
        (words[ax].1, words[sp].1, words[pc].1) = (0x500, 0x400, CALLER);
        words.push((0x500, CALLER));
        let offset = i32::try_from(words[sp].0 - SP).unwrap();
        let rules = [Action::Signal { offset }, from(Register::AX, word.bytes().into())];
        let rules = rules.map(Rule::plain);
        assert_eq!(walk(cursor(machine, &[]), &rules[..1], &words), Ok((RESUMES, 0x400)));
        assert_eq!(walk(cursor(machine, &[]), &rules, &words), Ok((RETURNS, 0x500 + size)));
    }
}

#[test]
fn a_frame_is_named_by_its_call_unless_nothing_called() {
    let address = |action, pc| Rule::plain(action).frame_address(pc).0;
    assert_eq!(address(from(Register::SP, 8), RETURNS), CALLER - 1);
    assert_eq!(address(from(Register::SP, 8), RESUMES), CALLER);
    assert_eq!(address(Action::Signal { offset: 0 }, RETURNS), CALLER);
    assert_eq!(address(Action::PlantedRoot, RETURNS), CALLER);
}

#[test]
fn a_slot_too_far_to_pack_is_lost() {
    let packed = |saved| Rule::new(Action::Root, saved, saved).bp();
    for saved in [Saved::BelowCfa(1), Saved::BelowCfa(127), Saved::BelowFramePointer(126)] {
        assert_eq!(packed(saved), saved);
    }
    for saved in [Saved::BelowCfa(0), Saved::BelowCfa(128), Saved::BelowFramePointer(127)] {
        assert_eq!(packed(saved), Saved::Lost);
    }
}

fn arm64(link: u64) -> Cursor {
    let mut cursor = cursor(Machine::Arm64, &[(Register::LINK, link)]);
    cursor.set_signature_bits(16);
    cursor
}

#[test]
fn only_the_innermost_arm64_frame_returns_through_the_link_register() {
    let leaf = Rule::plain(from(Register::SP, 0));
    assert_eq!(walk(arm64(CALLER), &[leaf], &[]), Ok((RETURNS, SP)));
    assert_eq!(walk(arm64(CALLER), &[leaf, leaf], &[]), Err(Stop::UnknownRegister));
}

#[test]
fn an_arm64_return_address_loses_its_signature_wherever_it_is_saved() {
    let signed = CALLER | 0x002b << 48;
    for (size, slot) in [(32, -24), (0x8000, -8), (0x8000, 8 - 0x8000), (0x8000, -8 - 0x8000)] {
        let rule = Rule::new(from(Register::SP, size), Saved::Lost, Saved::in_frame(slot, size));
        let cfa = SP.wrapping_add_signed(size.into());
        let words = [(cfa.wrapping_add_signed(slot), signed)];
        assert_eq!(walk(arm64(1), &[rule], &words), Ok((RETURNS, cfa)));
    }
    assert_eq!(Saved::in_frame(-0x4000, 0x8000), Saved::Lost);
}

#[test]
fn an_interrupted_arm64_leaf_gets_its_link_register_back() {
    let leaf = Rule::plain(from(Register::SP, 0));
    // `struct sigcontext` has x0 to x30, sp and pc.
    let mut words: Vec<_> = (0..33).map(|n| (SP + n * 8, 0)).collect();
    (words[30].1, words[31].1, words[32].1) = (CALLER, 0x400, 1);
    let signal = Rule::plain(Action::Signal { offset: 31 * 8 });
    assert_eq!(walk(arm64(2), &[signal, leaf], &words), Ok((RETURNS, 0x400)));
    let injected = Rule::plain(Action::Injected { offset: 0 });
    assert_eq!(walk(arm64(2), &[injected, leaf], &[(SP, CALLER)]), Ok((RETURNS, SP + 16)));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000,
        rng_seed: RngSeed::Fixed(49),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_word_is_a_rule_that_packs_again_and_steps(bits: u64, values: [u64; 16], fill: u64, is_arm: bool) {
        let rule = Rule::from_bits(bits);
        let again = Rule::new(rule.action(), rule.bp(), rule.bx());
        prop_assert_eq!((again.action(), again.bp(), again.bx()), (rule.action(), rule.bp(), rule.bx()));
        let registers: Vec<_> = (0..Register::COUNT).map(Register::from_bits).zip(values).collect();
        let mut cursor = cursor(if is_arm { Machine::Arm64 } else { Machine::X86_64 }, &registers);
        let mut reads = 0;
        let _ = cursor.step(rule, &mut |_| {
            reads += 1;
            Some(fill)
        });
        prop_assert!(reads <= 17, "a signal frame is the most that one step reads");
    }
}
