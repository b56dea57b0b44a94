//! The dyld shared cache, in which alone the system's libraries exist. It is split over many files.

use object::Endianness;
use object::read::macho::{DyldCache, Segment};

use super::{ENDIAN, ImageLocation, MachO};
use crate::files::{Files, Found};
use crate::part::Part;
use crate::want::Want;

/// Apple's have fewer than a hundred.
const MOST_SUBCACHES: usize = 512;

pub(crate) fn is_shared_cache(data: &[u8]) -> bool {
    data.starts_with(b"dyld_v1")
}

/// The further files that it takes to read `part` of `data`, in their order.
pub(crate) fn subcaches(
    data: &[u8],
    part: &Part,
    files: &mut dyn Files,
) -> Result<Vec<Found>, String> {
    if !is_shared_cache(data) || !matches!(part, Part::Image { .. }) {
        return Ok(Vec::new());
    }
    let suffixes = DyldCache::<Endianness>::subcache_suffixes(data).map_err(damaged)?;
    let find = |suffix: String| {
        let found = files.find(Want::Subcache(suffix.clone())).pop();
        found.ok_or_else(|| format!("the file beside it whose name ends in {suffix} is missing"))
    };
    suffixes.into_iter().take(MOST_SUBCACHES).map(find).collect()
}

impl<'a> MachO<'a> {
    pub(crate) fn in_shared_cache(
        data: &'a [u8],
        subcaches: &'a [Found],
        part: &Part,
    ) -> Result<Self, String> {
        let Part::Image { name, .. } = part else {
            return Err("it is a dyld shared cache; choose a library with --image".into());
        };
        let contents = |found: &'a Found| {
            found.bytes.as_deref().map_err(|reason| format!("{} is not used: {reason}", found.path))
        };
        let subcaches = subcaches.iter().map(contents).collect::<Result<Vec<_>, _>>()?;
        let cache = DyldCache::<Endianness>::parse(data, &subcaches).map_err(damaged)?;
        let is_meant = |path: &str| path == name || path.rsplit('/').next() == Some(name);
        let images: Vec<_> = cache.images().filter(|it| it.path().is_ok_and(is_meant)).collect();
        let image = match &images[..] {
            [] => return Err(format!("it holds no library {name}")),
            [first, others @ ..]
                if others.iter().all(|it| it.info().address == first.info().address) =>
            {
                first
            }
            _ => return Err(format!("it holds several libraries {name}; give the whole path")),
        };
        let mut binary =
            Self::new(image.parse_object().map_err(damaged)?, &[], ImageLocation::InSharedCache)?;
        let tables = binary.segments().find(|segment| segment.name() == b"__LINKEDIT");
        let tables = tables.and_then(|it| cache.data_and_offset_for_address(it.vmaddr(ENDIAN)));
        binary.tables = tables.map_or(&[], |(file, _)| file);
        Ok(binary)
    }
}

fn damaged(error: object::Error) -> String {
    format!("it is a truncated or damaged dyld shared cache ({error})")
}
