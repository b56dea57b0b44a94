//! The copies of stacks that `perf record --call-graph dwarf` takes.

use std::borrow::Cow;

use linux_perf_data::linux_perf_event_reader::SampleRecord;
use profd_profile::LocationId;
use profd_unwind::{CodeAddress, Cursor, MAX_FRAMES, Machine, Register, RuntimeAddress, Stop};
use zerocopy::FromZeros;

use crate::input::importer::{AddressSpace, Importer};

/// perf's numbers for x86's registers, in the order of ours.
const X86_REGISTERS: [u64; Register::COUNT as usize] =
    [16, 17, 18, 19, 20, 21, 22, 23, 5, 4, 6, 1, 3, 0, 2, 7];
const X86_PC: u64 = 8;
const ARM64_PC: u64 = 32;
/// Those above the 48 that addresses usually have.
const ARM64_SIGNATURE_BITS: u8 = 16;

pub(super) struct Copied<'a> {
    cursor: Cursor,
    /// From the stack pointer up.
    stack: Cow<'a, [u8]>,
}

impl<'a> Copied<'a> {
    pub(super) fn of(sample: &SampleRecord<'a>, machine: Machine) -> Option<Self> {
        let (registers, (stack, length)) = (sample.user_regs.as_ref()?, sample.user_stack?);
        let (mut cursor, is_arm) = (Cursor::new_zeroed(), machine == Machine::Arm64);
        let pc = registers.get(if is_arm { ARM64_PC } else { X86_PC }).filter(|&it| it != 0)?;
        cursor.reset(CodeAddress::Interrupted(RuntimeAddress(pc)), machine);
        cursor.set_signature_bits(if is_arm { ARM64_SIGNATURE_BITS } else { 0 });
        for register in (0..Register::COUNT).map(Register::from_bits) {
            let number = if is_arm {
                register.arm64_number().into()
            } else {
                X86_REGISTERS[register.index()]
            };
            registers.get(number).inspect(|&value| cursor.set(register, value));
        }
        Some(Self {
            cursor,
            stack: stack.get(0..stack.len().min(length.try_into().ok()?))?.as_slice(),
        })
    }

    /// Appends its frames, and `[truncated]` unless they reach the root.
    pub(super) fn unwind(
        self,
        importer: &mut Importer<'_>,
        space: &AddressSpace,
        frames: &mut Vec<LocationId>,
    ) {
        let Self { mut cursor, stack } = self;
        let start = cursor.stack_pointer();
        let mut read = |address: u64| {
            let rest = stack.get(usize::try_from(address.checked_sub(start)?).ok()?..)?;
            Some(u64::from_le_bytes(*rest.first_chunk()?))
        };
        for _ in 0..MAX_FRAMES {
            let address = cursor.pc().instruction().0;
            frames.push(importer.location(space, address));
            let rule = importer.rule(space, address).unwrap_or_else(|| cursor.frame_pointer_rule());
            match cursor.step(rule, &mut read) {
                Ok(()) => {}
                Err(Stop::Root) => return,
                Err(_) => break,
            }
        }
        frames.push(importer.builder.truncated());
    }
}
