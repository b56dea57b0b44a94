//! Gives the symbolizer of .NET the indexes of a process's assemblies.

use std::sync::Arc;

use profd_runtimes::{Assembly, AssemblyOpener, Function};
use profd_symbols::Index;
use profd_unwind::LinkAddress;

use crate::{
    binaries::BlockingIndexer,
    sampler::{MappedFileOpener, Pid},
};

struct Indexed(Index);

impl Assembly for Indexed {
    fn function_at(&self, address: u64) -> Option<(Function, u32)> {
        let frame = self.0.lookup(LinkAddress(address)).next()?;
        Some((
            Function { name: frame.name.into(), file: frame.file.into(), first_line: 0 },
            frame.line,
        ))
    }
}

pub(super) fn opener(pid: Pid, open: MappedFileOpener, indexer: BlockingIndexer) -> AssemblyOpener {
    Arc::new(move |address| Some(Arc::new(Indexed(indexer.index(&open(pid, address)?)?))))
}
