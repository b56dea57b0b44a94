//! Copies of the stack pointer, from which assembly restores it after realigning the stack.
//!
//! ```text
//! mov rax, rsp          a copy in a register
//! and rsp, -64          the distance to the caller's frame is no longer a constant
//! mov [rsp + 8], rax    a copy in a stack slot
//! ```

use iced_x86::Register as X86;

use crate::{Action, Register};

/// Older copies are forgotten. Real code has two or three.
const MAX_COPIES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Location {
    Register(Register),
    /// This many bytes above the realigned stack pointer.
    Slot(i16),
}

impl Location {
    pub(super) fn of_register(register: X86) -> Option<Self> {
        let register = match register {
            X86::RAX => Register::AX,
            X86::RBX => Register::BX,
            X86::RCX => Register::CX,
            X86::RDX => Register::DX,
            X86::RSI => Register::SI,
            X86::RDI => Register::DI,
            X86::RBP => Register::BP,
            _ if register.is_gpr64() => {
                Register::from_bits(register.number().checked_sub(8)?.try_into().ok()?)
            }
            _ => return None,
        };
        Some(Self::Register(register))
    }

    pub(super) fn of_slot(offset: i32) -> Option<Self> {
        offset.try_into().ok().filter(|&offset| offset >= 0).map(Self::Slot)
    }

    pub(super) fn is_slot(self) -> bool {
        matches!(self, Self::Slot(_))
    }

    /// Whether a call preserves it, and a step out of the callee knows its value.
    pub(super) fn is_known_in_callers(self) -> bool {
        matches!(self, Self::Slot(_) | Self::Register(Register::BP | Register::BX))
    }

    pub(super) fn is_preserved_by_calls(self) -> bool {
        let is_r12_to_r15 = matches!(self, Self::Register(it) if (4..8).contains(&it.index()));
        self.is_known_in_callers() || is_r12_to_r15
    }

    /// How the CFA is found from a copy here that points `depth` bytes below it.
    fn action(self, depth: i32) -> Option<Action> {
        Some(match self {
            Self::Register(base) => Action::Offset { base, offset: depth },
            Self::Slot(offset) => Action::Load {
                base: Register::SP,
                offset: offset.into(),
                addend: depth.try_into().ok()?,
            },
        })
    }
}

/// Where each copy is, and how many bytes below the CFA it points. Newest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Copies([Option<(Location, i32)>; MAX_COPIES]);

impl Copies {
    pub(super) fn depth(&self, location: Location) -> Option<i32> {
        self.iter().find(|&(at, _)| at == location).map(|(_, depth)| depth)
    }

    /// The ways to the CFA through the copies whose location passes `test`.
    pub(super) fn actions(&self, test: fn(Location) -> bool) -> impl Iterator<Item = Action> {
        self.iter().filter(move |&(at, _)| test(at)).filter_map(|(at, depth)| at.action(depth))
    }

    pub(super) fn add(&mut self, location: Location, depth: i32) {
        self.retain(|at| at != location);
        self.0.rotate_right(1);
        self.0[0] = Some((location, depth));
    }

    pub(super) fn retain(&mut self, test: impl Fn(Location) -> bool) {
        self.update(|at, _| test(at).then_some(at));
    }

    /// Keeps those that `other` has too.
    pub(super) fn intersect(&mut self, other: &Self) {
        self.update(|at, depth| (other.depth(at) == Some(depth)).then_some(at));
    }

    /// Follows a change of the stack pointer: by `bytes`, or by an unknown amount.
    pub(super) fn move_stack_pointer(&mut self, bytes: Option<i32>) {
        self.update(|at, _| match at {
            Location::Slot(offset) => Location::of_slot(i32::from(offset).checked_sub(bytes?)?),
            Location::Register(_) => Some(at),
        });
    }

    /// Moves or drops each copy, and leaves no holes.
    fn update(&mut self, location: impl Fn(Location, i32) -> Option<Location>) {
        if self.0[0].is_some() {
            let before = *self;
            let mut kept =
                before.iter().filter_map(|(at, depth)| Some((location(at, depth)?, depth)));
            self.0 = std::array::from_fn(|_| kept.next());
        }
    }

    fn iter(&self) -> impl Iterator<Item = (Location, i32)> {
        self.0.iter().map_while(|copy| *copy)
    }
}
