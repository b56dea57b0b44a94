//! Reads functions' names from their files, for an interpreter that keeps none.

use std::{io::Read, path::Path, sync::Arc};

use profd_runtimes::{Function, interpreter::Definition};

use crate::{
    binaries::{Binary, Symbols},
    clock::Timestamp,
    readers::Readers,
    sampler::{FileOpener, Pid, System},
};

/// A function that stands further on has no name.
const MAX_SOURCE_BYTES: u64 = 2 << 20;

pub(super) struct Sources {
    find_name: fn(&Definition, &str) -> Option<String>,
    open_file: FileOpener,
    readers: Readers<Pid>,
}

impl Sources {
    pub(super) fn new(
        find_name: fn(&Definition, &str) -> Option<String>,
        system: &dyn System,
    ) -> Self {
        Self { find_name, open_file: system.file_opener(), readers: Readers::new(|| {}) }
    }

    /// Gives `binary` the function with its name soon. Says whether the process may have that read now.
    pub(super) fn name(&self, pid: Pid, binary: &Arc<Binary>, definition: Definition) -> bool {
        let Symbols::Script(function) = binary.symbols() else { return true };
        let (&Self { find_name, open_file, .. }, named, unnamed) =
            (self, binary.clone(), function.clone());
        let read = move |(): &mut ()| {
            let mut source = Vec::new();
            let file = open_file(pid, Path::new(&function.file));
            let name = (file
                .and_then(|it| it.take(MAX_SOURCE_BYTES).read_to_end(&mut source).ok()))
            .and_then(|_| find_name(&definition, &String::from_utf8_lossy(&source)));
            let renamed = name.map(|name| Function { name, ..Function::clone(&function) }.into());
            named.set_symbols(Symbols::Script(renamed.unwrap_or(function)));
        };
        binary.set_symbols(Symbols::Pending);
        let is_submitted =
            self.readers.submit(pid, size_of::<Function>() + unnamed.file.len(), read).is_some();
        if !is_submitted {
            binary.set_symbols(Symbols::Script(unnamed));
        }
        is_submitted
    }

    pub(super) fn sweep(&self, now: Timestamp) {
        self.readers.sweep(now);
    }
}
