//! What to do at one instruction to reach its caller, in eight bytes.
//!
//! The CFA (canonical frame address) is the stack pointer before the call that made this frame:
//!
//! ```text
//! CFA            -> the caller's frame
//! CFA - 1 word      return address
//! CFA - n words     saved registers
//! stack pointer  -> locals
//! ```
//!
//! On arm64 a call leaves the return address in the link register, and a function may save that
//! anywhere in its frame. So there a rule also says where it is.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{CodeAddress, Machine, Register, RuntimeAddress};

/// How the caller's frame is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant's equation explains its fields")]
pub enum Action {
    /// Nothing is known about this instruction.
    Missing,
    /// The binary describes it in a way that no rule can express.
    Unsupported,
    /// The outermost frame.
    Root,
    /// An outermost frame that made no call: its first instruction was planted as a return address.
    PlantedRoot,
    /// CFA = base + offset.
    Offset { base: Register, offset: i32 },
    /// CFA = \[base + offset\] + addend, in frames that realign the stack. The offset has 24 bits.
    Load { base: Register, offset: i32, addend: u16 },
    /// CFA = \[sp + offset + 8 * index\] + 8, in OpenSSL's big-number code.
    LoadIndexed { index: Register, offset: i32 },
    /// CFA = sp + offset, and `holder` has the return address, as in `vfork`.
    ReturnInRegister { holder: Register, offset: i32 },
    /// Just after the `clone` system call: the child's root, and CFA = sp + offset in the parent.
    Clone { offset: i32 },
    /// A signal frame, whose saved stack pointer is at sp + offset.
    Signal { offset: i32 },
    /// CFA = sp + offset, in a function whose call a signal handler faked: the "return address" is
    /// the interrupted instruction. Go preempts and panics this way.
    Injected { offset: i32 },
    /// CFA = \[\[sp + slot + 8\] + 8\] - \[sp + slot\] + offset, where Go calls C. A callback may move
    /// the goroutine's stack, so Go saves a depth and the goroutine in place of an address.
    /// On arm64 those two words are the other way round.
    Goroutine { slot: u8, offset: i32 },
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    /// Still in the register.
    Unchanged,
    /// Nowhere that a rule can express.
    Lost,
    /// This many words below the CFA, 1 to 127.
    BelowCfa(u8),
    /// This many words below the frame pointer, 0 to 126. Only on x86.
    BelowFramePointer(u8),
    /// This many words above the address that the CFA's offset counts from, -1 to 125. Only on arm64,
    /// where gcc and Go save registers at the bottom of a frame.
    AboveBase(i8),
}

impl Saved {
    const LOST: u8 = 0xff;
    const FROM_FRAME_POINTER: u8 = 0x80;
    /// The two forms that only one machine has share their bytes.
    const AT_BASE: u8 = Self::FROM_FRAME_POINTER + 1;

    /// The word at CFA + `slot` on arm64, where CFA = base + `offset`.
    pub fn in_frame(slot: i64, offset: i32) -> Self {
        let from_cfa = u8::try_from(slot / -8).ok().map(Self::BelowCfa);
        let above_base = slot.saturating_add(offset.into());
        let from_base = i8::try_from(above_base / 8).ok().filter(|_| above_base % 8 == 0);
        let mut forms = from_cfa.into_iter().chain(from_base.map(Self::AboveBase));
        let packed = forms.find(|form| form.pack() != Self::LOST);
        packed.filter(|_| slot < 0 && slot % 8 == 0).unwrap_or(Self::Lost)
    }

    const fn pack(self) -> u8 {
        match self {
            Self::Unchanged => 0,
            Self::BelowCfa(words @ 1..=127) => words,
            Self::BelowFramePointer(words @ 0..=126) => Self::FROM_FRAME_POINTER + words,
            Self::AboveBase(words @ -1..=125) => Self::AT_BASE.wrapping_add_signed(words),
            _ => Self::LOST,
        }
    }

    #[inline]
    const fn unpack(byte: u8) -> Self {
        match byte {
            0 => Self::Unchanged,
            Self::LOST => Self::Lost,
            1..Self::FROM_FRAME_POINTER => Self::BelowCfa(byte),
            _ => Self::BelowFramePointer(byte - Self::FROM_FRAME_POINTER),
        }
    }

    #[inline]
    const fn on_arm64(self) -> Self {
        match self {
            Self::BelowFramePointer(words) => Self::AboveBase(words.cast_signed().wrapping_sub(1)),
            other => other,
        }
    }
}

/// An [`Action`], and where the caller's `bp` and `bx` are.
///
/// Those two are the only saved registers that frames are based on in practice: `bp` as the frame
/// pointer, and `bx` in the dynamic linker's resolver. On arm64 x29 and the link register take
/// their places. Any eight bytes are a valid rule.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Rule(u64);

impl Rule {
    /// The rule of an instruction that nothing describes.
    pub const MISSING: Self = Self(0);
    /// An [`Action::Offset`] has no addend.
    const INTERPRETED: u64 = 1 << 8;

    /// Packs a rule. A saved register out of [`Saved`]'s range becomes [`Saved::Lost`], and an
    /// action out of range [`Action::Unsupported`].
    pub const fn new(action: Action, bp: Saved, bx: Saved) -> Self {
        let (kind, register, addend, offset) = match action {
            Action::Missing => (0, 0, 0, 0),
            Action::Root => (2, 0, 0, 0),
            Action::PlantedRoot => (3, 0, 0, 0),
            Action::Offset { base, offset } => (4, base.bits(), 0, offset),
            Action::Load { base, offset, addend } if offset << 8 >> 8 == offset => {
                let [low, high] = addend.to_le_bytes();
                (5, base.bits(), low, offset << 8 | high as i32)
            }
            Action::Unsupported | Action::Load { .. } => (1, 0, 0, 0),
            Action::LoadIndexed { index, offset } => (6, index.bits(), 0, offset),
            Action::ReturnInRegister { holder, offset } => (7, holder.bits(), 0, offset),
            Action::Clone { offset } => (8, 0, 0, offset),
            Action::Signal { offset } => (9, 0, 0, offset),
            Action::Injected { offset } => (10, 0, 0, offset),
            Action::Goroutine { slot, offset } => (11, 0, slot, offset),
        };
        let head = u32::from_le_bytes([register << 4 | kind, addend, bp.pack(), bx.pack()]);
        Self((offset.cast_unsigned() as u64) << 32 | head as u64)
    }

    /// A rule that restores no register.
    pub const fn plain(action: Action) -> Self {
        Self::new(action, Saved::Unchanged, Saved::Unchanged)
    }

    /// That of a frame which keeps a frame pointer.
    #[inline]
    pub fn by_frame_pointer(machine: Machine) -> Self {
        let offset = 2 * i32::from(machine.word_size().bytes());
        let link = if machine == Machine::Arm64 { Saved::BelowCfa(1) } else { Saved::Lost };
        Self::new(Action::Offset { base: Register::BP, offset }, Saved::BelowCfa(2), link)
    }

    /// Marks an [`Action::Offset`] as that of an interpreter's frame, which holds what it interprets.
    #[must_use]
    pub const fn interpreted(self) -> Self {
        Self(self.0 | Self::INTERPRETED)
    }

    /// Whether it has that mark. A runtime's unwinder may then take the frame.
    #[inline]
    pub const fn is_interpreted(self) -> bool {
        self.0 & (Self::INTERPRETED | 0xf) == Self::INTERPRETED | 4
    }

    /// The rule that [`Self::bits`] gave.
    #[inline]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The rule as one word.
    #[inline]
    pub const fn bits(self) -> u64 {
        self.0
    }

    /// How the caller's frame is found.
    #[inline]
    pub const fn action(self) -> Action {
        let [head, addend, _, _, high, ..] = self.0.to_le_bytes();
        let register = Register::from_bits(head >> 4);
        let offset = ((self.0 >> 32) as u32).cast_signed();
        match head & 0xf {
            0 => Action::Missing,
            2 => Action::Root,
            3 => Action::PlantedRoot,
            4 => Action::Offset { base: register, offset },
            5 => Action::Load {
                base: register,
                offset: offset >> 8,
                addend: u16::from_le_bytes([addend, high]),
            },
            6 => Action::LoadIndexed { index: register, offset },
            7 => Action::ReturnInRegister { holder: register, offset },
            8 => Action::Clone { offset },
            9 => Action::Signal { offset },
            10 => Action::Injected { offset },
            11 => Action::Goroutine { slot: addend, offset },
            _ => Action::Unsupported,
        }
    }

    /// Where the caller's `bp` is.
    #[inline]
    pub const fn bp(self) -> Saved {
        Saved::unpack(self.0.to_le_bytes()[2])
    }

    /// Where the caller's `bx` is.
    #[inline]
    pub const fn bx(self) -> Saved {
        Saved::unpack(self.0.to_le_bytes()[3])
    }

    /// Where the caller's x29 is, on arm64.
    #[inline]
    pub const fn x29(self) -> Saved {
        self.bp().on_arm64()
    }

    /// Where the return address is, on arm64.
    #[inline]
    pub const fn link(self) -> Saved {
        self.bx().on_arm64()
    }

    /// The address that names a frame at `pc`, which has this rule.
    #[inline]
    pub fn frame_address(self, pc: CodeAddress) -> RuntimeAddress {
        match (self.action(), pc) {
            // No call precedes a trampoline, so the byte before it belongs to something else.
            (Action::Signal { offset: _ } | Action::PlantedRoot, CodeAddress::Return(address)) => {
                address
            }
            _ => pc.instruction(),
        }
    }
}

impl core::fmt::Debug for Rule {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{:?}, bp {:?}, bx {:?}", self.action(), self.bp(), self.bx())
    }
}
