//! The CPU and heap profiles of gperftools. Both end with the text of `/proc/self/maps`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use profd_profile::{Columns, Header, Measure, Profile, StackId, Weight, sample_index};

use super::importer::{AddressSpace, Importer, MappedFile};
use crate::{
    binary_files::{BinaryFiles, Evidence},
    console,
};

const HEAP_START: &str = "heap profile:";
/// In the order of pprof's own conversion, whose default is the last.
const HEAP_TYPES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];
const CUT_SHORT: &str =
    "it is a CPU profile of gperftools that is cut short; the program has to exit normally";

/// A header of five words begins with 0, 3 and 0.
fn word_size(bytes: &[u8]) -> Option<usize> {
    [8, 4].into_iter().find(|&size| words(bytes, size).take(3).eq([0, 3, 0]))
}

fn words(bytes: &[u8], size: usize) -> impl ExactSizeIterator<Item = u64> {
    bytes
        .chunks_exact(size)
        .map(|word| word.iter().rev().fold(0, |it, &byte| it << 8 | u64::from(byte)))
}

pub(super) fn is_cpu(bytes: &[u8]) -> bool {
    word_size(bytes).is_some()
}

pub(super) fn is_heap(text: &str) -> bool {
    text.trim_start().starts_with(HEAP_START)
}

pub(super) fn read_cpu(
    bytes: &[u8],
    binaries: &BinaryFiles,
    index: Option<&str>,
) -> Result<Profile> {
    index.map(|wanted| sample_index(&["cpu"], wanted)).transpose()?;
    let size = word_size(bytes).context(CUT_SHORT)?;
    let mut rest = words(bytes, size);
    let period = rest.nth(3).zip(rest.next()).context(CUT_SHORT)?.0.saturating_mul(1000);
    let mut samples = Vec::new();
    loop {
        let (count, depth) = rest.next().zip(rest.next()).context(CUT_SHORT)?;
        let depth =
            usize::try_from(depth).ok().filter(|&it| it <= rest.len()).context(CUT_SHORT)?;
        let mut stack: Vec<_> = rest.by_ref().take(depth).collect();
        if (count, &stack[..]) == (0, &[0]) {
            break;
        }
        // Some unwinders give the interrupted address again.
        if stack.len() > 1 && stack[0] == stack[1] {
            stack.remove(1);
        }
        stack.iter_mut().skip(1).for_each(|address| *address = address.wrapping_sub(1));
        samples.push((count, stack));
    }
    let maps = &bytes[(bytes.len() / size - rest.len()) * size..];
    let mut importer = Importer::new(binaries);
    let (space, series) = (
        address_space(&mut importer, &String::from_utf8_lossy(maps)),
        importer.builder.labels(&[]),
    );
    for (count, addresses) in samples {
        let stack = stack(&mut importer, &space, &addresses)?;
        importer.builder.add(series, stack, Weight { count, value: count.saturating_mul(period) });
    }
    Ok(importer.finish().finish_with(Header {
        measure: Measure::CPU,
        period,
        duration: Duration::ZERO,
        ..Header::default()
    }))
}

/// Lines are `OBJECTS: BYTES [OBJECTS: BYTES] @ ADDRESS...`, of what is in use and of all that was allocated.
pub(super) fn read_heap(
    text: &str,
    binaries: &BinaryFiles,
    index: Option<&str>,
) -> Result<Profile> {
    let (samples, maps) = text.split_once("MAPPED_LIBRARIES:").unwrap_or((text, ""));
    ensure!(
        !samples.contains("\n# runtime.MemStats"),
        "it is Go's heap profile as text; fetch it without debug=1"
    );
    if maps.is_empty() {
        console::warn(
            "the file ends before its MAPPED_LIBRARIES, so it has no names and may lack samples",
        );
    }
    let mut lines = samples
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.trim().is_empty() && !line.starts_with('#'));
    let kind = lines.next().and_then(|(line, _)| line.split_once('@')).map_or("", |it| it.1.trim());
    let rate =
        kind.split_once("_v2/").and_then(|(_, rate)| rate.parse::<u64>().ok()).unwrap_or(1).max(1);
    let types = HEAP_TYPES.map(|(name, unit)| (name.to_owned(), unit.to_owned())).into();
    let columns = Columns { types, period: Some((("space".to_owned(), "bytes".to_owned()), rate)) };
    let chosen =
        index.map_or(Ok(HEAP_TYPES.len() - 1), |wanted| sample_index(&columns.names(), wanted))?;

    let mut importer = Importer::new(binaries);
    let (space, series) = (address_space(&mut importer, maps), importer.builder.labels(&[]));
    for (line, number) in lines {
        let (values, addresses) = parse_allocations(line, rate).ok_or_else(|| {
            anyhow!("line {number}: expected allocations, such as `2: 64 [3: 96] @ 0x4011d6`")
        })?;
        let stack = stack(&mut importer, &space, &addresses)?;
        let [count, value] = [values[chosen / 2 * 2], values[chosen]].map(i64::unsigned_abs);
        importer.builder.add_with_columns(series, stack, Weight { count, value }, &values);
    }
    let (name, unit) = HEAP_TYPES[chosen];
    let header =
        Header { measure: Measure::new(name, unit), columns: Some(columns), ..Header::default() };
    Ok(importer.finish().finish_with(header).pruned(|frame| is_allocator(frame.function)))
}

/// The values of [`HEAP_TYPES`], and the calls.
fn parse_allocations(line: &str, rate: u64) -> Option<([i64; 4], Vec<u64>)> {
    let (numbers, addresses) = line.split_once('@')?;
    let numbers = numbers.split([':', '[', ']', ' ', '\t']).filter(|it| !it.is_empty());
    let numbers: Vec<_> = numbers.map(|it| it.parse::<u64>().ok()).collect::<Option<_>>()?;
    let [objects, bytes, all_objects, all_bytes] = numbers.try_into().ok()?;
    let call =
        |word: &str| Some(u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()?.wrapping_sub(1));
    let ([first, second], [third, fourth]) =
        (unsampled(all_objects, all_bytes, rate), unsampled(objects, bytes, rate));
    Some((
        [first, second, third, fourth],
        addresses.split_whitespace().map(call).collect::<Option<_>>()?,
    ))
}

/// Each byte is sampled with a chance of one in `rate`, so that an object is with one that grows with its size.
#[expect(clippy::cast_possible_truncation, reason = "it saturates")]
fn unsampled(objects: u64, bytes: u64, rate: u64) -> [i64; 2] {
    let size = bytes as f64 / objects as f64;
    let chance = if rate > 1 && size > 0.0 { 1.0 - (-size / rate as f64).exp() } else { 1.0 };
    [objects, bytes].map(|it| (it as f64 / chance) as i64)
}

fn is_allocator(function: &str) -> bool {
    let starts = [
        "tc_",
        "tcmalloc::",
        "operator new",
        "MallocHook",
        "(anonymous namespace)::do_m",
        "__libc_malloc",
    ];
    starts.iter().any(|it| function.starts_with(it))
        || ["malloc", "calloc", "realloc", "memalign", "posix_memalign", "aligned_alloc"]
            .contains(&function)
}

fn stack(importer: &mut Importer<'_>, space: &AddressSpace, addresses: &[u64]) -> Result<StackId> {
    let locations: Vec<_> = addresses.iter().map(|&it| importer.location(space, it)).collect();
    importer.stack(&locations)
}

fn address_space(importer: &mut Importer<'_>, maps: &str) -> AddressSpace {
    let (mut space, hex) = (AddressSpace::default(), |text| u64::from_str_radix(text, 16).ok());
    let mut map = |line| {
        let [range, rights, offset, _, inode, ref path @ ..] =
            str::split_whitespace(line).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (start, end) = range.split_once('-').filter(|_| rights.contains('x'))?;
        let (start, end, offset, inode) =
            (hex(start)?, hex(end)?, hex(offset)?, inode.parse().ok()?);
        let evidence = Evidence::Mapping { inode, offset, length: end.checked_sub(start)? };
        let file = (!path.is_empty()).then(|| MappedFile { path: path.join(" "), evidence });
        importer.map(&mut space, start..end, offset, file);
        Some(())
    };
    maps.lines().for_each(|line| _ = map(line));
    space
}
