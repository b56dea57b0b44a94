//! Reads the heap profile that Go's runtime keeps: a list of *buckets*, one for each stack and size.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use foldhash::HashMap;
use profd_symbols::{GoRuntime, Index};
use profd_unwind::LinkAddress;
use zerocopy::{FromBytes, IntoBytes};

use crate::binaries::{Binary, Symbols};

pub(super) const VERSIONS: std::ops::RangeInclusive<u32> = 21..=26;
const MEMORY_PROFILE: u64 = 1;
const MAX_BUCKETS: usize = 65_536;
const MAX_DEPTH: u64 = 1024;
/// The runtime keeps no more frames than this, and from 1.23 on, four times as many.
const LEAST_DEPTH_LIMIT: usize = 32;

/// Its return addresses follow, and then its [`Counts`].
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    next_with_its_hash: u64,
    next: u64,
    kind: u64,
    hash: u64,
    size: u64,
    depth: u64,
}

/// Allocations, frees, and the bytes of both: first as of the last collection, and then for each coming one.
type Counts = [[u64; 4]; 4];

struct Bucket {
    header: Header,
    /// Objects, as they were last reported.
    allocated: u64,
    live: u64,
}

/// What has changed in a bucket.
pub(super) struct Change {
    pub bucket: u64,
    /// Leaf first.
    pub stack: Vec<LinkAddress>,
    pub is_truncated: bool,
    pub allocated: u64,
    pub live: u64,
}

pub(super) struct Heap {
    runtime: GoRuntime,
    binary: Arc<Binary>,
    bias: u64,
    buckets: HashMap<u64, Bucket>,
}

fn read<T: FromBytes + IntoBytes>(memory: &File, address: u64) -> Option<T> {
    let mut value = T::new_zeroed();
    memory.read_exact_at(value.as_mut_bytes(), address).ok().map(|()| value)
}

impl Heap {
    /// `bias` turns the binary's link addresses into runtime addresses, wrapping.
    pub(super) fn new(runtime: GoRuntime, binary: Arc<Binary>, bias: u64) -> Self {
        Self { runtime, binary, bias, buckets: HashMap::default() }
    }

    /// Since the last call. An error is for the user. A process that has ended has no changes.
    pub(super) fn changes(&mut self, memory: &File) -> Result<Vec<Change>, &'static str> {
        let variable = |address: u64| read::<u64>(memory, address.wrapping_add(self.bias));
        let rate = self.runtime.sampling_rate.ok_or("its runtime's variables were not found")?;
        let Some(rate) = variable(rate) else { return Ok(Vec::new()) };
        if rate == 0 {
            return Err(
                "it samples no allocations, since the linker switches that off in a program that never reads its heap profile; import net/http/pprof in it, or use --type memory",
            );
        }
        let Symbols::Indexed(index) = self.binary.symbols() else {
            return Err("its binary has no symbols");
        };
        let is_first =
            |&it: &u64| read::<Header>(memory, it).is_some_and(|it| it.kind == MEMORY_PROFILE);
        let mut next = self
            .runtime
            .bucket_lists
            .iter()
            .filter_map(|&it| variable(it))
            .find(is_first)
            .unwrap_or(0);
        // New buckets come first, and none ever goes.
        while !self.buckets.contains_key(&next)
            && let Some(header) = read::<Header>(memory, next)
                .filter(|it| it.kind == MEMORY_PROFILE && it.depth <= MAX_DEPTH)
        {
            (self.buckets.len() < MAX_BUCKETS)
                .then_some(())
                .ok_or("it has over 65,536 stacks that allocate")?;
            self.buckets.insert(
                std::mem::replace(&mut next, header.next),
                Bucket { header, allocated: 0, live: 0 },
            );
        }
        let counts = |(&address, bucket): (&u64, &Bucket)| {
            Some((
                address,
                read::<Counts>(
                    memory,
                    address.wrapping_add(size_of::<Header>() as u64 + 8 * bucket.header.depth),
                )?,
            ))
        };
        let Some(all) = self.buckets.iter().map(counts).collect::<Option<Vec<_>>>() else {
            return Ok(Vec::new());
        };
        // As in the program's own profile, all counts until there has been a collection.
        let has_collected = all.iter().any(|(_, counts)| counts[0][0] != 0);
        let change = |(address, counts): (u64, Counts)| {
            let bucket = self.buckets.get_mut(&address)?;
            let sum = |cycles: &[[u64; 4]], column: usize| {
                cycles.iter().fold(0_u64, |sum, it| sum.saturating_add(it[column]))
            };
            let settled = if has_collected { &counts[..1] } else { &counts };
            let (allocated, live) =
                (sum(&counts, 0), sum(settled, 0).saturating_sub(sum(settled, 1)));
            // While a collection moves counts, they show twice.
            let is_steady = || {
                read::<Counts>(
                    memory,
                    address.wrapping_add(size_of::<Header>() as u64 + 8 * bucket.header.depth),
                )
                .is_some_and(|again| sum(&again, 0) >= allocated)
            };
            ((allocated > bucket.allocated || live != bucket.live) && is_steady()).then_some(())?;
            let mut calls = vec![0_u64; usize::try_from(bucket.header.depth).ok()?];
            memory
                .read_exact_at(
                    calls.as_mut_bytes(),
                    address.wrapping_add(size_of::<Header>() as u64),
                )
                .ok()?;
            let calls: Vec<_> = calls
                .iter()
                .map(|it| LinkAddress(it.wrapping_sub(self.bias).wrapping_sub(1)))
                .collect();
            let ends = calls
                .last()
                .is_some_and(|&it| index.lookup(it).any(|it| it.name == "runtime.goexit"));
            let new = allocated.saturating_sub(bucket.allocated);
            (bucket.allocated, bucket.live) = (bucket.allocated + new, live);
            let [allocated, live] =
                [new, live].map(|objects| scaled(objects, bucket.header.size, rate));
            let is_truncated = calls.len() >= LEAST_DEPTH_LIMIT && !ends;
            Some(Change {
                bucket: address,
                stack: physical_frames(&calls, &index),
                is_truncated,
                allocated,
                live,
            })
        };
        Ok(all.into_iter().filter_map(change).collect())
    }
}

/// The bytes that so many sampled objects stand for. The gaps between samples are exponential, with a mean of `rate`.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
fn scaled(objects: u64, size: u64, rate: u64) -> u64 {
    let chance = if rate == 1 { 1.0 } else { -(-(size as f64) / rate as f64).exp_m1() };
    (objects as f64 * size as f64 / chance) as u64
}

/// A bucket has an address for each inlined call too, which symbolizing the first gives again. Like Go's own
/// profile, this also leaves out the runtime's functions that allocate.
fn physical_frames(calls: &[LinkAddress], index: &Index) -> Vec<LinkAddress> {
    let names = |address| index.lookup(address).map(|it| it.name).collect::<Vec<_>>();
    let is_runtime =
        |name: &&str| name.starts_with("runtime.") || name.starts_with("internal/runtime/");
    let first =
        calls.iter().position(|&it| !names(it).first().is_some_and(is_runtime)).unwrap_or(0);
    let mut callee = Vec::new();
    let is_physical = |&address: &LinkAddress| {
        let inner = std::mem::replace(&mut callee, names(address));
        !(!callee.is_empty() && callee.len() < inner.len() && inner.ends_with(&callee))
    };
    calls[first..].iter().copied().filter(is_physical).collect()
}
