//! Where one JVM keeps what the unwinder reads, and the reads that the symbolizer repeats.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A segmented code cache has this many.
pub(super) const MAX_HEAPS: usize = 3;
/// Enough for an nmethod's header. A power of two, for masking.
const HEADER_WORDS: usize = 64;
pub(super) const MAX_HEADER_BYTES: usize = 8 * HEADER_WORDS - 1;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Layout {
    pub(super) code_cache: Span,
    pub(super) interpreter: Span,
    pub(super) heaps: [Heap; MAX_HEAPS],
    /// Where Java returns to the stub through which the VM called it.
    pub(super) call_stub_return: u64,
    /// The bits of a `Symbol`'s first word that never change. They include a random hash.
    pub(super) symbol_mask: u64,
    pub(super) blob: BlobLayout,
    pub(super) method: MethodLayout,
    /// How far below the frame pointer an interpreted frame saves its bytecode pointer.
    pub(super) bytecode_slot: u16,
    pub(super) segment_bits: u16,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Span {
    pub start: u64,
    pub length: u64,
}

impl Span {
    #[inline]
    pub(super) fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.length
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Heap {
    pub memory: Span,
    /// A byte for each segment: how many segments to go back towards the start of its block.
    pub segment_map: u64,
}

/// Offsets count from the heap block, which precedes the blob.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct BlobLayout {
    pub block_bytes: u16,
    /// The `header_size` by which an nmethod is told from other blobs.
    pub nmethod_bytes: u16,
    pub is_used: Field,
    pub name: Field,
    pub header_size: Field,
    pub frame_words: Field,
    pub frame_complete: Field,
    pub code: Field,
    pub compile_id: Field,
    pub stubs: Field,
    pub original_pc: Field,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct MethodLayout {
    /// In a `Method`.
    pub const_method: u16,
    /// The size of a `ConstMethod`, which its bytecodes follow.
    pub const_method_bytes: u16,
    pub constants: Field,
    pub code_size: Field,
    pub name_index: Field,
    /// In a `ConstantPool`.
    pub holder: u16,
    /// In a `Klass`.
    pub class_name: u16,
}

/// An integer or a pointer in a [`Header`]. Widths differ between versions.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Field {
    pub offset: u16,
    /// How many fewer than 64 it has.
    pub spare_bits: u16,
}

/// A copy of the start of a structure.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header([u64; HEADER_WORDS]);

impl Header {
    /// The room for a structure of this size.
    #[inline]
    pub(super) fn buffer(&mut self, bytes: u16) -> &mut [u8] {
        &mut self.0.as_mut_bytes()[..usize::from(bytes) & MAX_HEADER_BYTES]
    }

    #[inline]
    fn shifted_up(&self, field: Field) -> u64 {
        let word = self.0[usize::from(field.offset) / 8 % HEADER_WORDS];
        word >> (field.offset % 8 * 8) << (field.spare_bits % 64)
    }

    #[inline]
    pub(super) fn get(&self, field: Field) -> u64 {
        self.shifted_up(field) >> (field.spare_bits % 64)
    }

    #[inline]
    pub(super) fn signed(&self, field: Field) -> i64 {
        self.shifted_up(field).cast_signed() >> (field.spare_bits % 64)
    }

    /// Of a field that is a pointer in some versions, and in others an offset from `base`.
    #[inline]
    pub(super) fn address(&self, field: Field, base: u64) -> u64 {
        self.get(field).wrapping_add(if field.spare_bits == 0 { 0 } else { base })
    }
}

impl BlobLayout {
    #[inline]
    pub(super) fn header_bytes(&self) -> u16 {
        self.block_bytes.wrapping_add(self.nmethod_bytes)
    }

    #[inline]
    pub(super) fn is_nmethod(&self, header: &Header) -> bool {
        header.get(self.header_size) == u64::from(self.nmethod_bytes)
    }

    #[inline]
    pub(super) fn fingerprint(&self, header: &Header) -> u32 {
        let field = if self.is_nmethod(header) { self.compile_id } else { self.name };
        (header.get(field) & 0xffff_ffff) as u32
    }
}

/// What is found on the way from a `Method` to the name of its class.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct MethodChain {
    pub const_method: u64,
    pub class: u64,
    pub class_name: u64,
    pub fingerprint: u64,
    /// Of the `ConstMethod`.
    pub header: Header,
}

impl MethodChain {
    /// `read` fills a buffer from an address, or says that it cannot.
    ///
    /// A new class gets the very addresses of one that was unloaded, and only a name's hash differs.
    #[inline]
    pub(super) fn follow(
        &mut self,
        method: u64,
        layout: &Layout,
        mut read: impl FnMut(u64, &mut [u8]) -> bool,
    ) -> bool {
        let (offsets, at) =
            (&layout.method, |base: u64, offset: u16| base.wrapping_add(offset.into()));
        let is_whole = read(at(method, offsets.const_method), self.const_method.as_mut_bytes())
            && read(self.const_method, self.header.buffer(offsets.const_method_bytes))
            && read(
                at(self.header.get(offsets.constants), offsets.holder),
                self.class.as_mut_bytes(),
            )
            && read(at(self.class, offsets.class_name), self.class_name.as_mut_bytes())
            && read(self.class_name, self.fingerprint.as_mut_bytes());
        let own = self.header.get(offsets.name_index) << 16 | self.header.get(offsets.code_size);
        let parts = [self.fingerprint & layout.symbol_mask, self.class_name, own];
        let mix = |hash: u64, part: u64| {
            (hash.rotate_left(32) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        self.fingerprint = parts.into_iter().fold(0, mix) >> 32;
        is_whole
    }
}
