//! Uploads a process's mappings to the sampler, so that it can walk its stacks by itself.

use std::{cmp::Reverse, ops::Range};

use profd_runtimes::{Attachment, Claim};
use profd_unwind::{LinkAddress, RuntimeAddress};

use super::binaries;
use crate::{
    clock::Timestamp,
    pipeline::{
        files::UnwindInfo,
        processes::{
            Process,
            address_space::{self, Region},
        },
    },
    runtimes::FramePointers,
    sampler::{Code, Rules, Sampler},
};

/// The sampler has room for few mappings. This many come before those that a runtime claims.
const FIRST_UNCLAIMED: usize = 24;

/// Uploads the mappings that have had samples, the most recent first.
pub(super) fn upload_mappings(
    sampler: &mut dyn Sampler,
    process: &Process,
    frame_pointers: FramePointers,
    managed: Option<&Attachment>,
    now: Timestamp,
) {
    let Some(incarnation) = process.incarnation else { return };
    let claimed = match managed.map(|it| &it.claim) {
        Some(Claim::Range(range)) => vec![RuntimeAddress(range.start)..RuntimeAddress(range.end)],
        Some(Claim::Generated) => process.space.generated_code(now),
        None => Vec::new(),
    };
    let is_claimed = |region: &&Region| {
        let next = claimed.get(claimed.partition_point(|range| range.end <= region.range.start));
        next.is_some_and(|range| range.start < region.range.end)
    };
    let (claimed_regions, others): (Vec<_>, _) =
        process.space.regions().iter().partition(is_claimed);
    for region in claimed_regions {
        region.mapping.was_uploaded.set(true);
    }
    let mut regions: Vec<_> = (others.into_iter())
        .filter(|region| region.mapping.last_hit.get() > Timestamp::default())
        .filter(|region| region.mapping.withheld_until <= now)
        .map(|region| (region, region.mapping.code.borrow().clone()))
        .collect();
    regions.sort_by_key(|(region, _)| Reverse(region.mapping.last_hit.get()));

    let jit = sampler.interpreter(process.image.pid).filter(|_| managed.is_none()).map(|it| it.jit);
    let mut uploaded = Vec::new();
    for (region, code) in &regions {
        match (&region.mapping.file, code.as_ref().map(|code| code.unwind_info())) {
            (Some(file), Some(UnwindInfo::Ready(module))) => {
                for (segment, first) in address_space::segments(file, module) {
                    let range =
                        segment.start.max(region.range.start)..segment.end.min(region.range.end);
                    if !range.is_empty() {
                        let first = LinkAddress(first.0 + (range.start.0 - segment.start.0));
                        uploaded.push(Code { range, rules: Rules::Of(module, first) });
                    }
                }
            }
            (None, _) => {
                let rules = match frame_pointers {
                    _ if jit.is_some_and(|it| it.is_for(region.mapping.is_shared)) => {
                        Rules::InterpreterJit
                    }
                    FramePointers::Kept => Rules::FramePointers,
                    FramePointers::InDoubt => continue,
                    FramePointers::Unknown => Rules::Inferred,
                    FramePointers::Omitted => Rules::None,
                };
                uploaded.push(Code { range: region.range.clone(), rules });
            }
            (_, Some(UnwindInfo::Failed)) => {
                uploaded.push(Code { range: region.range.clone(), rules: Rules::None });
            }
            (_, None | Some(UnwindInfo::Pending)) => continue,
        }
        region.mapping.was_uploaded.set(true);
    }
    // .NET has more pages of stubs than there is room for, so those without samples come last.
    let has_samples = |range: &Range<RuntimeAddress>| {
        process
            .space
            .overlapping(range)
            .iter()
            .any(|it| it.mapping.last_hit.get() > Timestamp::default())
    };
    let (hot, others): (Vec<_>, _) = claimed.into_iter().partition(has_samples);
    let (place, code) =
        (uploaded.len().min(FIRST_UNCLAIMED), |range| Code { range, rules: Rules::Managed });
    uploaded.splice(place..place, hot.into_iter().map(code));
    uploaded.extend(others.into_iter().map(code));
    let context = binaries::indexed(process, |it| it.internals().context_source(0).is_some())
        .find_map(|it| it.module.internals().context_source(it.bias));
    sampler.load_mappings(
        process.image.pid,
        incarnation,
        &uploaded,
        managed.map(|it| &it.unwinder),
        context.unwrap_or_default(),
    );
}
