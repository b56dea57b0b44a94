//! The kernel's frames, which have names if the same build is running here.

use std::{
    cell::OnceCell,
    fs::File,
    io::{BufRead, BufReader},
};

use foldhash::HashMap;
use profd_profile::{LocationId, ProfileBuilder};
use profd_symbols::{Cache, KernelImage};
use profd_unwind::{LinkAddress, RuntimeAddress};

use crate::{binary_files::look_up, console};

pub(super) struct Kernel<'a> {
    cache: &'a Cache,
    build_id: Option<String>,
    /// A symbol and its address at the time, since each boot moves the kernel.
    reference: Option<(String, u64)>,
    /// The images that hold what they held then, and how far they have moved.
    running: OnceCell<Result<(Vec<KernelImage>, u64), &'static str>>,
    locations: HashMap<u64, LocationId>,
}

impl<'a> Kernel<'a> {
    pub(super) fn new(cache: &'a Cache, build_id: Option<String>) -> Self {
        Self {
            cache,
            build_id,
            reference: None,
            running: OnceCell::new(),
            locations: HashMap::default(),
        }
    }

    pub(super) fn map(&mut self, path: &str, offset: u64) {
        if let Some(symbol) = path.strip_prefix("[kernel.kallsyms]") {
            self.reference = Some((symbol.to_owned(), offset));
        }
    }

    fn find_running(&self) -> Result<(Vec<KernelImage>, u64), &'static str> {
        const HIDDEN: &str = "the kernel hides its symbols from this user; try sudo";
        let (symbol, then) = self
            .reference
            .as_ref()
            .filter(|it| it.1 != 0)
            .ok_or("the kernel hid its addresses from perf")?;
        let mut images =
            self.cache.kernel_images().ok().filter(|it| !it.is_empty()).ok_or(HIDDEN)?;
        let address = |line: String| {
            u64::from_str_radix(
                line.strip_suffix(symbol)?.strip_suffix(' ')?.split(' ').next()?,
                16,
            )
            .ok()
        };
        let listing = BufReader::new(File::open("/proc/kallsyms").map_err(|_| HIDDEN)?);
        let shift = listing
            .lines()
            .map_while(Result::ok)
            .find_map(address)
            .ok_or(HIDDEN)?
            .wrapping_sub(*then);
        if self
            .build_id
            .as_ref()
            .map_or(shift != 0, |id| images.iter().all(|it| it.build_id != *id))
        {
            return Err(
                "another kernel is running here; on the one that was profiled, `perf script` names them",
            );
        }
        // In another boot, modules and eBPF programs lie elsewhere.
        images.retain(|it| shift == 0 || Some(&it.build_id) == self.build_id.as_ref());
        Ok((images, shift))
    }

    pub(super) fn location(&mut self, builder: &mut ProfileBuilder, address: u64) -> LocationId {
        if let Some(&known) = self.locations.get(&address) {
            return known;
        }
        let found = self.running.get_or_init(|| self.find_running()).as_ref().ok().and_then(
            |(images, shift)| {
                let now = RuntimeAddress(address.wrapping_add(*shift));
                images
                    .iter()
                    .find(|it| it.range.contains(&now))
                    .map(|it| (it, now.0 - it.range.start.0))
            },
        );
        let location = if let Some((image, offset)) = found {
            let mapping = builder.kernel_mapping(&image.name, &image.build_id);
            look_up(&image.index, LinkAddress(offset), |lines| {
                builder.location(Some(mapping), offset, lines)
            })
        } else {
            let mapping =
                builder.kernel_mapping("[kernel]", self.build_id.as_deref().unwrap_or_default());
            builder.location(
                Some(mapping),
                address.wrapping_sub(self.reference.as_ref().map_or(0, |it| it.1)),
                &[],
            )
        };
        *self.locations.entry(address).or_insert(location)
    }

    pub(super) fn explain(&self) {
        if let Some(Err(reason)) = self.running.get() {
            console::warn(format_args!("the kernel's frames have no names, since {reason}"));
        }
    }
}
