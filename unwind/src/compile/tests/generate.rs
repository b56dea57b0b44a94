//! Random call frame programs, encoded as an `.eh_frame`.

use gimli::constants::{self as dw, DwCfa, DwOp};
use proptest::{collection::vec, prelude::*};

use crate::WordSize;

pub(super) const CODE_ADDRESS: u32 = 0x1000;
pub(super) const FUNCTION_SIZE: u32 = 48;

fn unsigned(mut value: u32) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value.to_le_bytes()[0] | 0x80);
        value >>= 7;
    }
    bytes.push(value.to_le_bytes()[0]);
    bytes
}

/// Five bytes whatever the value, which LEB128 allows.
fn signed(value: i32) -> Vec<u8> {
    let group = |n: i32| (value >> (7 * n)).to_le_bytes()[0] & 0x7f | u8::from(n < 4) << 7;
    (0..5).map(group).collect()
}

/// DWARF's numbers for `sp`, `bp`, `bx` and the return address.
fn numbers(word: WordSize) -> [u8; 4] {
    if word == WordSize::Eight { [7, 6, 3, 16] } else { [4, 5, 3, 8] }
}

fn register(word: WordSize) -> impl Strategy<Value = u8> + Clone {
    let [sp, bp, bx, _] = numbers(word);
    prop_oneof![Just(sp), Just(bp), Just(bx), 0..20_u8]
}

/// Mostly small, and around the limits of what a rule packs.
fn amount() -> impl Strategy<Value = u32> + Clone {
    prop_oneof![4 => 0..16_u32, 2 => (0..40_u32).prop_map(|n| n * 8), 1 => 120..270_u32, 1 => 0..1_u32 << 20]
}

fn offset() -> impl Strategy<Value = i32> + Clone {
    (amount(), any::<bool>()).prop_map(|(n, below)| n.cast_signed() * if below { -1 } else { 1 })
}

fn expression(word: WordSize) -> impl Strategy<Value = Vec<u8>> + Clone {
    let based = |number: u8, offset| [vec![dw::DW_OP_breg0.0 + number], signed(offset)].concat();
    let literal = |n: u8| dw::DW_OP_lit0.0 + n;
    let leaf = prop_oneof![
        4 => (register(word), offset()).prop_map(move |(number, offset)| based(number, offset)),
        1 => (0..32_u8).prop_map(move |n| vec![literal(n)]),
        1 => offset().prop_map(|n| [vec![dw::DW_OP_consts.0], signed(n)].concat()),
        1 => (register(word), 7..10_u8)
            .prop_map(move |(index, n)| [based(index, 0), vec![literal(n), dw::DW_OP_mul.0]].concat()),
        1 => (0..16_u8).prop_map(move |threshold| {
            let rest = [literal(15), dw::DW_OP_and.0, literal(threshold), dw::DW_OP_ge.0];
            [based(numbers(word)[3], 0), rest.into(), vec![literal(3), dw::DW_OP_shl.0]].concat()
        }),
    ];
    let others =
        [dw::DW_OP_minus, dw::DW_OP_mul, dw::DW_OP_and, dw::DW_OP_ge, dw::DW_OP_shl, dw::DW_OP_or];
    let operation = prop_oneof![Just(dw::DW_OP_plus), prop::sample::select(others.to_vec())];
    leaf.prop_recursive(3, 8, 2, move |inner| {
        prop_oneof![
            inner.clone().prop_map(|it| [it, vec![dw::DW_OP_deref.0]].concat()),
            (inner.clone(), amount()).prop_map(|(it, n)| [
                it,
                vec![dw::DW_OP_plus_uconst.0],
                unsigned(n)
            ]
            .concat()),
            (inner.clone(), inner, operation.clone()).prop_map(|(left, right, DwOp(code))| [
                left,
                right,
                vec![code]
            ]
            .concat()),
        ]
    })
    .prop_map(|it| [unsigned(it.len().try_into().unwrap()), it].concat())
}

fn instruction(word: WordSize) -> impl Strategy<Value = Vec<u8>> {
    let with = |DwCfa(code), number: u8, rest: Vec<u8>| [vec![code, number], rest].concat();
    let saved = prop_oneof![5 => register(word), 1 => Just(numbers(word)[3])];
    let plain = [dw::DW_CFA_undefined, dw::DW_CFA_same_value, dw::DW_CFA_restore_extended];
    let factored = [dw::DW_CFA_offset_extended_sf, dw::DW_CFA_val_offset_sf];
    let computed = [dw::DW_CFA_expression, dw::DW_CFA_val_expression];
    let any_of = |codes: &[DwCfa]| prop::sample::select(codes.to_vec());
    prop_oneof![
        8 => (0..12_u8).prop_map(|n| vec![dw::DW_CFA_advance_loc.0 | n]),
        3 => (register(word), amount()).prop_map(move |(r, n)| with(dw::DW_CFA_def_cfa, r, unsigned(n))),
        3 => expression(word).prop_map(|it| [vec![dw::DW_CFA_def_cfa_expression.0], it].concat()),
        1 => amount().prop_map(|n| [vec![dw::DW_CFA_def_cfa_offset.0], unsigned(n)].concat()),
        1 => register(word).prop_map(|r| vec![dw::DW_CFA_def_cfa_register.0, r]),
        1 => Just(vec![dw::DW_CFA_remember_state.0]),
        1 => Just(vec![dw::DW_CFA_remember_state.0, dw::DW_CFA_restore_state.0, dw::DW_CFA_nop.0]),
        2 => (any_of(&plain), saved.clone()).prop_map(move |(code, r)| with(code, r, vec![])),
        3 => (any_of(&factored), saved.clone(), offset()).prop_map(move |(code, r, n)| with(code, r, signed(n))),
        1 => (saved.clone(), register(word)).prop_map(move |(r, other)| with(dw::DW_CFA_register, r, vec![other])),
        2 => (any_of(&computed), saved, expression(word)).prop_map(move |(code, r, it)| with(code, r, it)),
    ]
}

/// One entry for each of a few adjoining functions.
pub(super) fn eh_frame(word: WordSize) -> impl Strategy<Value = Vec<u8>> {
    vec(vec(instruction(word), 0..16), 1..4).prop_map(move |functions| {
        let [sp, .., return_address] = numbers(word);
        let mut section = Vec::new();
        let append = |section: &mut Vec<u8>, parts: &[&[u8]]| {
            let entry = parts.concat();
            section.extend(u32::try_from(entry.len()).unwrap().to_le_bytes());
            section.extend(entry);
        };
        let start =
            [dw::DW_CFA_def_cfa.0, sp, word.bytes(), dw::DW_CFA_offset.0 | return_address, 1];
        let data_alignment = signed(-i32::from(word.bytes()));
        let augmentation = [return_address, 1, dw::DW_EH_PE_udata4.0];
        append(&mut section, &[b"\0\0\0\0\x01zR\0\x01", &data_alignment, &augmentation, &start]);
        for (n, program) in std::iter::zip(0.., functions) {
            let back_to_cie = u32::try_from(section.len()).unwrap() + 4;
            let fields = [back_to_cie, CODE_ADDRESS + n * FUNCTION_SIZE, FUNCTION_SIZE];
            let fields = fields.map(u32::to_le_bytes);
            append(&mut section, &[fields.as_flattened(), &[0], &program.concat()]);
        }
        section
    })
}
