//! The ring buffer to the daemon, and the record that a sample is built in.

use core::{mem::offset_of, slice};

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::RingBuf,
};
use profd_ebpf::records::{HANDOVER, Handover, MANAGED_FRAME, SampleHeader};
use profd_runtimes::FrameId;

use crate::maps::settings;

#[map]
pub(crate) static RING: RingBuf = RingBuf::with_byte_size(0, 0);

/// Room for the deepest kernel and user stacks together. A power of two, for masking.
const FRAME_SLOTS: usize = 4096;

/// A sample as it goes into the ring.
#[repr(C)]
pub(crate) struct Record {
    pub handover: Handover,
    pub header: SampleHeader,
    pub frames: [u64; FRAME_SLOTS],
}

impl Record {
    #[inline]
    pub(crate) fn next_frame(&self) -> usize {
        let SampleHeader { kernel_frames, user_frames, managed_frames, .. } = self.header;
        kernel_frames.wrapping_add(user_frames).wrapping_add(managed_frames << 1) as usize
            % FRAME_SLOTS
    }

    #[inline]
    pub(crate) fn push_user_frame(&mut self, address: u64) {
        self.frames[self.next_frame()] = address;
        self.header.user_frames = self.header.user_frames.wrapping_add(1);
    }

    #[inline]
    pub(crate) fn push_managed_frame(&mut self, address: u64, id: FrameId) {
        self.push_user_frame(MANAGED_FRAME | address);
        let next = self.next_frame();
        let words: [u64; 2] = zerocopy::transmute!(id);
        [self.frames[next], self.frames[(next + 1) % FRAME_SLOTS]] = words;
        self.header.managed_frames = self.header.managed_frames.wrapping_add(1);
    }

    /// As much of it as is in use, without the handover.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.bytes_from(size_of::<Handover>())
    }

    #[inline]
    pub(crate) fn bytes_with_handover(&mut self) -> &[u8] {
        self.handover.kind = HANDOVER;
        self.bytes_from(0)
    }

    #[inline]
    fn bytes_from(&self, start: usize) -> &[u8] {
        let end = offset_of!(Self, frames) + self.next_frame() * size_of::<u64>();
        // SAFETY: it is plain data without padding, and `next_frame` is within `frames`.
        unsafe { slice::from_raw_parts((&raw const *self).cast::<u8>().add(start), end - start) }
    }
}

/// The bytes that the daemon has yet to drain.
pub(crate) fn ring_fill() -> u64 {
    RING.query(BPF_RB_AVAIL_DATA.into())
}

/// Waking the daemon costs more than the sample did, so it drains in batches if it can.
#[inline]
pub(crate) fn submit(record: &[u8], is_urgent: bool) -> Option<()> {
    let wake = is_urgent || ring_fill() > u64::from(settings().ring_bytes / 4);
    let flags = if wake { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    RING.output::<[u8]>(record, flags.into()).ok()
}
