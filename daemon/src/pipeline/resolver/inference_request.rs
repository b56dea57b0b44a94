//! Gathers from a missed sample what is needed to infer rules for its generated code.

use std::ops::Range;

use foldhash::HashSet;
use profd_ebpf::inferred::code_around;
use profd_unwind::{CodeAddress, Leaf, Machine, Run, RuntimeAddress};

use crate::{
    clock::Timestamp, inference::InferenceRequest,
    pipeline::processes::address_space::AddressSpace, sampler::Miss,
};

/// Those nearest the leaf.
const MAX_POINTERS: usize = 2048;

/// `None` if the walk cannot meet generated code that rules could be inferred for.
/// `leaf` has to be the frame at which it missed.
pub(super) fn build(
    miss: &Miss,
    leaf: Option<&Leaf>,
    space: &AddressSpace,
    time: Timestamp,
) -> Option<InferenceRequest> {
    let Miss { cursor, stack, .. } = miss;
    let (generated, machine) = (generated_ranges(space), cursor.machine());
    if generated.is_empty() || !matches!(machine, Machine::X86_64 | Machine::Arm64) {
        return None;
    }
    let is_generated =
        |address| space.find(RuntimeAddress(address)).is_some_and(|it| it.mapping.file.is_none());
    let (CodeAddress::Interrupted(pc) | CodeAddress::Return(pc)) = cursor.pc();
    let is_at_generated = is_generated(cursor.pc().instruction().0);
    let is_code = |&(address, bytes): &(u64, &[u8])| {
        let near = code_around(cursor.pc().instruction().0);
        is_at_generated && address <= near.end && near.start < address + bytes.len() as u64
    };

    let stack_words = (stack.pieces().filter(|piece| !is_code(piece)))
        .flat_map(|(_, bytes)| bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    let words = cursor.known_values().chain(stack_words).map(|it| cursor.without_signature(it));
    let all = generated.first()?.start..generated.last()?.end;
    if !is_at_generated && !words.clone().any(|word| all.contains(&word) && is_generated(word)) {
        return None;
    }
    let mut seen = HashSet::default();
    let pointers =
        words.filter(|&word| space.find(RuntimeAddress(word)).is_some() && seen.insert(word));

    let ahead = leaf.filter(|_| is_at_generated).map(|leaf| (pc.0, leaf.code()));
    let sampled = stack.pieces().filter(is_code).chain(ahead).filter_map(|(address, bytes)| {
        // Data may follow the code.
        let end = generated.iter().find(|range| range.contains(&address))?.end;
        let length = bytes.len().min((end - address).try_into().ok()?);
        Some(Run { address, bytes: bytes[..length].to_vec() })
    });
    let mut sampled: Vec<_> = sampled.collect();
    sampled.dedup_by(|next, last| {
        let follows = next.address == last.address + last.bytes.len() as u64;
        if follows {
            last.bytes.append(&mut next.bytes);
        }
        follows
    });
    Some(InferenceRequest {
        time,
        machine,
        sampled,
        pc: is_at_generated.then(|| cursor.pc()),
        pointers: pointers.take(MAX_POINTERS).collect(),
        generated,
    })
}

/// Neighbours are joined.
fn generated_ranges(space: &AddressSpace) -> Vec<Range<u64>> {
    let mut ranges = Vec::<Range<u64>>::new();
    for region in space.regions().iter().filter(|region| region.mapping.file.is_none()) {
        let (start, end) = (region.range.start.0, region.range.end.0);
        match ranges.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => ranges.push(start..end),
        }
    }
    ranges
}
