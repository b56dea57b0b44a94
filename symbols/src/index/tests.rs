use proptest::collection::vec;
use proptest::prelude::*;

use super::packed::{self, Packed};
use super::spans::Spans;
use super::*;
use crate::testing::config;

proptest! {
    #![proptest_config(config(500))]

    #[test]
    fn packed_tables_give_back_their_rows(rows in vec(any::<[u64; 3]>(), 0..40), shifts in [0_u32..64, 0..64, 0..64]) {
        let rows: Vec<[u64; 3]> = rows.iter().map(|row| std::array::from_fn(|column| row[column] >> shifts[column])).collect();
        let (mut bytes, mut position) = (Vec::new(), 0);
        packed::write(&mut bytes, rows.iter().copied());
        let table = Packed::<3>::parse(&bytes, &mut position).unwrap();
        prop_assert_eq!(position, bytes.len());
        prop_assert_eq!((0..).map_while(|row| table.get(&bytes, row)).collect::<Vec<_>>(), rows);
    }

    #[test]
    fn a_lookup_finds_its_symbol_among_any_number(sizes in vec((0_u64..2, 1_u64..3), 0..300)) {
        let (mut builder, mut expected) = (IndexBuilder::new(), Vec::new());
        for (number, (gap, size)) in sizes.into_iter().enumerate() {
            let start = expected.len() as u64 + gap;
            builder.add_symbol(start..start + size, number.to_string().as_bytes(), Binding::Global);
            expected.extend((0..gap).map(|_| None).chain((0..size).map(|_| Some(number))));
        }
        let index = Index::in_memory(builder.finish(), Summary::default());
        for (address, number) in (0..).zip(expected.into_iter().chain([None])) {
            prop_assert_eq!(chain(&index, address).first().map(|it| it.0.parse().unwrap()), number);
        }
    }

    #[test]
    fn flattening_picks_the_highest_rank_at_every_address(input in vec((0_u64..40, 0_u64..20, 1_u32..6), 0..12)) {
        let mut spans = Spans::default();
        for &(start, size, value) in &input {
            spans.add(start..start + size, value);
        }
        let edges = spans.flatten(|value| value);
        for address in 0..64 {
            let covering = input.iter().filter(|&&(start, size, _)| (start..start + size).contains(&address));
            let found = edges.iter().rfind(|(start, _)| *start <= address);
            prop_assert_eq!(found.map_or(0, |edge| edge.1), covering.map(|span| span.2).max().unwrap_or(0));
        }
    }
}

/// `outer` at 0x10..0x40 with `inlined` at 0x20..0x30, and a line table that also covers padding.
fn example(base: u64, inlined: &str) -> Index {
    let mut builder = IndexBuilder::new();
    let file = builder.string(b"a.c");
    let [outer, inner] = [("dwarf_name", 1), (inlined, 20)].map(|(name, start_line)| Function {
        name: builder.string(name.as_bytes()),
        start_line,
        ..Function::default()
    });
    let [call, body] = [3, 21].map(|line| builder.location(file, line));
    let outer = builder.function_scope(outer);
    let inner = builder.inlined_scope(inner, outer, call);
    builder.add_scope(base + 0x20..base + 0x30, inner);
    builder.add_scope(base + 0x10..base + 0x40, outer);
    builder.add_line(base + 0x10..base + 0x50, body);
    builder.add_symbol(base + 0x10..base + 0x40, b"outer", Binding::Local);
    Index::in_memory(builder.finish(), Summary::default())
}

fn chain(index: &Index, address: u64) -> Vec<(&str, u32, u32)> {
    index
        .lookup(LinkAddress(address))
        .map(|frame| (frame.name, frame.line, frame.start_line))
        .collect()
}

#[test]
fn layers_combine_anywhere_in_the_address_space() {
    for base in [0, 0xffff_ffff_8100_0000] {
        let index = example(base, "inner");
        assert_eq!(chain(&index, base + 0x0f), []);
        assert_eq!(chain(&index, base + 0x10), [("outer", 21, 1)]);
        assert_eq!(chain(&index, base + 0x2f), [("inner", 21, 20), ("outer", 3, 1)]);
        assert_eq!(chain(&index, base + 0x40), []);
        assert_eq!(index.is_static(LinkAddress(base + 0x2f)), Some(true));
        assert_eq!(index.is_static(LinkAddress(base + 0x40)), None);
    }
}

#[test]
fn the_lines_of_a_nameless_function_are_not_given_to_its_caller() {
    assert_eq!(chain(&example(0, ""), 0x20), [("outer", 3, 1)]);
}
