//! The running kernel's symbols, through the cache.

use std::fs::File;

use crate::cache::Cache;
use crate::error::{Context, Error};
use crate::kernel::{self, KALLSYMS, KernelImage};
use crate::worker::{Job, Output};

impl Cache {
    /// The running kernel, its modules and its eBPF programs, in order of address. Empty when the
    /// kernel hides its addresses. Cheap while no module or program has come or gone.
    pub fn kernel_images(&self) -> Result<Vec<KernelImage>, Error> {
        self.kernel.lock().images(|name, summary| {
            if let Some(index) = self.stored_index(name) {
                return Ok(index);
            }
            let kallsyms = File::open(KALLSYMS).to("read /proc/kallsyms")?;
            let Output { summary: (), body } =
                self.start_on_file(&kallsyms)?.run(Job::IndexKernel)?;
            self.keep_index(name, summary, body)
        })
    }

    /// Says that generated code may have changed, so that [`Self::kernel_images`] gives no answer
    /// that is more than a minute old.
    pub fn doubt_kernel_images(&self) {
        self.kernel.lock().doubt();
    }

    /// The first of [`Self::kernel_images`], if it has been indexed before. That takes far less time.
    pub fn cached_kernel(&self) -> Option<KernelImage> {
        kernel::stored_core(|name| self.stored_index(name))
    }

    /// Lets [`Self::kernel_images`] name the eBPF programs that are loaded now, even after the
    /// process has given up `CAP_SYS_ADMIN`.
    pub fn note_ebpf_programs(&self) {
        self.kernel.lock().note_ebpf_programs();
    }
}
