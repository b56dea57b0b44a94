//! Reading a process that goes on running. Nothing in it can be trusted.

use std::{cell::RefCell, collections::HashMap, fs::File, os::unix::fs::FileExt};

const PAGE_BYTES: usize = 4096;
const MAX_CACHED_PAGES: usize = 512;
/// Of a C string, its terminator included.
const MAX_TEXT_BYTES: usize = 128;

/// A process's memory, as it is now. A read may block.
pub trait Memory {
    /// Fills all of `buffer`, or fails.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()>;

    /// What it keeps copies of, if it does.
    fn origin(&self) -> Option<&dyn Memory> {
        None
    }
}

impl Memory for File {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.read_exact_at(buffer, address).ok()
    }
}

impl dyn Memory + '_ {
    pub(crate) fn uncached(&self) -> &dyn Memory {
        self.origin().unwrap_or(self)
    }

    /// An unsigned number of up to eight bytes.
    pub fn number(&self, address: u64, bytes: usize) -> Option<u64> {
        let mut buffer = [0; 8];
        self.read(address, buffer.get_mut(..bytes)?)?;
        Some(u64::from_le_bytes(buffer))
    }

    /// The pointer at an offset in a structure.
    pub(crate) fn word(&self, structure: u64, offset: u64) -> Option<u64> {
        self.number(structure.checked_add(offset)?, 8)
    }

    /// The caller has to bound `length`.
    pub(crate) fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// `None` also for a long one.
    pub(crate) fn c_string(&self, address: u64) -> Option<String> {
        let in_page = PAGE_BYTES - page_offset(address);
        let bytes = self.bytes(address, MAX_TEXT_BYTES).or_else(|| self.bytes(address, in_page))?;
        let text = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?;
        Some(text.to_string_lossy().into_owned())
    }
}

fn page_offset(address: u64) -> usize {
    usize::from((address & 0xffff) as u16) % PAGE_BYTES
}

/// Reads each page once, for many small reads of what does not change.
pub(crate) struct Cached<'a> {
    memory: &'a dyn Memory,
    pages: RefCell<HashMap<u64, Vec<u8>>>,
}

impl<'a> Cached<'a> {
    pub(crate) fn new(memory: &'a dyn Memory) -> Self {
        Self { memory, pages: RefCell::default() }
    }
}

impl Memory for Cached<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let (offset, mut pages) = (page_offset(address), self.pages.borrow_mut());
        let start = address - offset as u64;
        if offset + buffer.len() > PAGE_BYTES || pages.len() >= MAX_CACHED_PAGES {
            return self.memory.read(address, buffer);
        }
        let page = pages
            .entry(start)
            .or_insert_with(|| self.memory.bytes(start, PAGE_BYTES).unwrap_or_default());
        buffer.copy_from_slice(page.get(offset..offset + buffer.len())?);
        Some(())
    }

    fn origin(&self) -> Option<&dyn Memory> {
        Some(self.memory)
    }
}
