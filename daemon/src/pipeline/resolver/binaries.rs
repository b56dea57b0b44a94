//! The binaries that a process has mapped, with or without samples.

use std::rc::Rc;

use profd_symbols::ModuleInfo;

use super::frames::Context;
use crate::{
    binaries::{LocalBinary, Priority},
    pipeline::{
        files::UnwindInfo,
        processes::{Process, address_space},
    },
    sampler::FileMapping,
};

pub(in crate::pipeline) struct MappedBinary {
    pub binary: LocalBinary,
    pub module: ModuleInfo,
    pub file: FileMapping,
    /// What turns its link addresses into runtime addresses, wrapping.
    pub bias: u64,
    pub is_executable: bool,
}

/// Those that have been indexed and pass `is_wanted`, the executable first.
pub(super) fn indexed(
    process: &Process,
    is_wanted: impl Fn(&ModuleInfo) -> bool,
) -> impl Iterator<Item = MappedBinary> {
    let others = process.space.regions().iter().map(|region| &region.mapping);
    process.executable.iter().chain(others).filter_map(move |mapping| {
        let code = mapping.code.borrow();
        let (code, file) = (code.as_ref()?, mapping.file.as_ref()?);
        let UnwindInfo::Ready(module) = code.unwind_info() else { return None };
        let (range, first) =
            address_space::segments(file, module).next().filter(|_| is_wanted(module))?;
        Some(MappedBinary {
            binary: code.binary.clone(),
            module: module.clone(),
            file: file.clone(),
            bias: range.start.0.wrapping_sub(first.0),
            is_executable: process.executable.as_ref().is_some_and(|it| Rc::ptr_eq(it, mapping)),
        })
    })
}

/// Says whether none is worth waiting for any more. Go's heap takes its binary's symbols too.
pub(super) fn index_all(context: &mut Context, process: &Process) -> bool {
    let mut is_complete = true;
    for mapping in process.space.regions().iter().map(|region| &region.mapping) {
        let Some(file) = &mapping.file else { continue };
        let code = context.code(&process.pids(), mapping, file, Priority::Normal);
        is_complete &= !code.is_worth_waiting_for(context.now)
            || match code.unwind_info() {
                UnwindInfo::Pending => false,
                UnwindInfo::Ready(module) => {
                    module.internals().go.is_none() || !code.binary.is_pending()
                }
                UnwindInfo::Failed => true,
            };
    }
    is_complete
}
