//! A process's generated code, as near to the time of a sample as it can be had.

use std::{fs::File, ops::Range, os::unix::fs::FileExt};

use foldhash::HashMap;
use profd_unwind::{CodeReader, Run};

use super::InferenceRequest;

const PAGE_BYTES: usize = 4096;
/// The most that is read for one sample.
const MAX_PAGES: usize = 128;

/// Any of a process's memory, as it is now.
pub(super) struct Memory<'a>(pub Option<&'a File>);

impl CodeReader for Memory<'_> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        self.0.and_then(|file| file.read_at(buffer, address).ok()).unwrap_or(0)
    }
}

/// The code that came with a sample.
pub(super) struct Sampled<'a>(pub &'a [Run]);

impl CodeReader for Sampled<'_> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let from = |run: &Run| usize::try_from(address.checked_sub(run.address)?).ok();
        let rest = self.0.iter().filter_map(|run| run.bytes.get(from(run)?..));
        rest.max_by_key(|bytes| bytes.len()).map_or(0, |bytes| copy(bytes, buffer))
    }
}

/// Generated code only. No page is read twice, so it does not change while it is looked at.
pub(super) struct Code<'a> {
    generated: &'a [Range<u64>],
    sampled: &'a [Run],
    /// `None` if only the code that came with the sample is to be trusted.
    memory: Option<&'a File>,
    pages: HashMap<u64, Vec<u8>>,
    /// Whether a read has lacked code that the process may well have had.
    pub has_missed: bool,
}

impl<'a> Code<'a> {
    pub(super) fn new(request: &'a InferenceRequest, memory: Option<&'a File>) -> Self {
        let InferenceRequest { generated, sampled, .. } = request;
        let mut code =
            Self { generated, sampled, memory, pages: HashMap::default(), has_missed: false };
        // If this has changed since the sample, so may the rest.
        if !sampled.iter().all(|run| run.is_in(&mut code)) {
            code.memory = None;
        }
        code
    }

    pub(super) fn is_generated(&self, address: u64) -> bool {
        let next = self.generated.partition_point(|range| range.end <= address);
        self.generated.get(next).is_some_and(|range| range.contains(&address))
    }

    /// Stops at the end of a page at the latest, if it reads the process.
    fn read_some(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        if self.memory.is_none() {
            return Sampled(self.sampled).read(address, buffer);
        }
        let offset = usize::try_from(address % PAGE_BYTES as u64).unwrap_or_default();
        let start = address - offset as u64;
        if self.pages.len() >= MAX_PAGES && !self.pages.contains_key(&start) {
            return 0;
        }
        let page = self.pages.entry(start).or_insert_with(|| {
            let mut page = vec![0; PAGE_BYTES];
            let length = Memory(self.memory).read(start, &mut page);
            page.truncate(length);
            page
        });
        copy(page.get(offset..).unwrap_or_default(), buffer)
    }
}

impl CodeReader for Code<'_> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let mut filled = 0;
        while filled < buffer.len() && self.is_generated(address + filled as u64) {
            let length = self.read_some(address + filled as u64, &mut buffer[filled..]);
            if length == 0 {
                // Otherwise the code has been unmapped, which is not reported.
                self.has_missed |= self.memory.is_none() || self.pages.len() >= MAX_PAGES;
                break;
            }
            filled += length;
        }
        filled
    }
}

fn copy(bytes: &[u8], buffer: &mut [u8]) -> usize {
    let length = bytes.len().min(buffer.len());
    buffer[..length].copy_from_slice(&bytes[..length]);
    length
}
