//! Uploads a process's mappings to the sampler, so that it can walk its stacks by itself.

use std::cmp::Reverse;

use profd_runtimes::Attachment;
use profd_unwind::{LinkAddress, RuntimeAddress};

use crate::{
    clock::Timestamp,
    pipeline::{
        files::UnwindInfo,
        processes::{Process, address_space},
    },
    runtimes::FramePointers,
    sampler::{Code, Rules, Sampler},
};

/// Uploads the mappings that have had samples, the most recent first.
pub(super) fn upload_mappings(
    sampler: &mut dyn Sampler,
    process: &Process,
    frame_pointers: FramePointers,
    managed: Option<&Attachment>,
    now: Timestamp,
) {
    let Some(incarnation) = process.incarnation else { return };
    let managed = managed.map(|it| Code {
        range: RuntimeAddress(it.code.start)..RuntimeAddress(it.code.end),
        rules: Rules::Managed(&it.unwinder),
    });
    let claimed = managed.as_ref().map(|code| code.range.clone()).unwrap_or_default();
    let mut regions: Vec<_> = (process.space.regions().iter())
        .filter(|region| region.range.end <= claimed.start || claimed.end <= region.range.start)
        .filter(|region| region.mapping.last_hit.get() > Timestamp::default())
        .filter(|region| region.mapping.withheld_until <= now)
        .map(|region| (region, region.mapping.code.borrow().clone()))
        .collect();
    regions.sort_by_key(|(region, _)| Reverse(region.mapping.last_hit.get()));

    let mut uploaded = Vec::from_iter(managed);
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
    sampler.load_mappings(process.image.pid, incarnation, &uploaded);
}
