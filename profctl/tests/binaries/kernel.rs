//! The running kernel's own names.

use std::{collections::HashMap, fs};

use crate::scratch::{hex, names, scratch, skip};

#[test]
fn functions_are_named_by_offset_and_the_cache_holds_no_address() {
    let scratch = scratch!();
    let kallsyms = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    let symbols = kallsyms.lines().filter_map(|line| line.split_once(" T "));
    let addresses: HashMap<_, _> = symbols.map(|(address, name)| (name, hex(address))).collect();
    let Some(&start @ 1..) = addresses.get("_stext") else {
        return skip("the kernel hides its addresses from this user");
    };
    for is_cached in [false, true] {
        let quick = scratch.cache().cached_kernel();
        assert_eq!(quick.is_some(), is_cached);
        let images = scratch.cache().kernel_images().unwrap();
        let kernel = images.iter().find(|image| image.name == "[kernel]").unwrap();
        assert_eq!((kernel.range.start.0, kernel.index.was_reused()), (start, is_cached));
        for function in ["schedule", "vfs_read", "do_exit"] {
            assert_eq!(names(&kernel.index, addresses[function] - start + 4), [function]);
        }
        if let Some(quick) = quick {
            let (last, _) = kernel.index.ranges().last().unwrap();
            assert_eq!((quick.range.start.0, quick.range.end.0), (start, start + last.end.0));
        }
        let size = kernel.range.end.0 - start;
        assert!(kernel.index.ranges().all(|(range, _)| range.end.0 <= size));
    }
    for file in fs::read_dir(scratch.path("cache")).unwrap() {
        let bytes = fs::read(file.unwrap().path()).unwrap();
        for spelling in
            [start.to_le_bytes().to_vec(), start.to_string().into(), format!("{start:x}").into()]
        {
            assert!(!bytes.windows(spelling.len()).any(|window| window == spelling));
        }
    }
}
