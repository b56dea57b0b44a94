//! Finds a thread-local variable by the code that reads it, which needs no symbol for the variable.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::{DESCRIPTOR, DYNAMIC, INITIAL_EXEC, KEY, LOCAL_EXEC, ThreadLocal};
use crate::runtime::Symbol;

impl ThreadLocal {
    /// The value of the key that is stored at `address`.
    pub(crate) fn of_key(address: u64) -> Option<Self> {
        cfg!(target_arch = "x86_64").then_some(Self { model: KEY, offset: 0, address })
    }

    /// The first that a function reads.
    pub(crate) fn read_by(function: &Symbol) -> Option<Self> {
        let code: Vec<_> = function.instructions().collect();
        let found = (0..code.len()).find_map(|at| access(&code[..at], &code[at], &code[at + 1..]));
        found.filter(|_| cfg!(target_arch = "x86_64"))
    }
}

fn access(
    before: &[Instruction],
    this: &Instruction,
    after: &[Instruction],
) -> Option<ThreadLocal> {
    let displacement = |it: &Instruction| it.memory_displacement32().cast_signed();
    let offset_from = |register| {
        after
            .iter()
            .skip_while(|it| it.mnemonic() == Mnemonic::Call)
            .take(4)
            .find(|it| it.memory_base() == register)
            .map_or(0, displacement)
    };
    let (is_called, address) =
        (after.first()?.mnemonic() == Mnemonic::Call, this.memory_displacement64());
    let found = |model, offset, address| Some(ThreadLocal { model, offset, address });
    if this.is_ip_rel_memory_operand() {
        return match (this.mnemonic(), this.op0_register()) {
            (Mnemonic::Lea, Register::RDI) if is_called => {
                found(DYNAMIC, offset_from(Register::RAX), address)
            }
            (Mnemonic::Lea, Register::RAX) if is_called => {
                found(DESCRIPTOR, offset_from(Register::RAX), address)
            }
            (Mnemonic::Mov, Register::EDI) => ThreadLocal::of_key(address),
            _ => None,
        };
    }
    (this.segment_prefix() == Register::FS).then_some(())?;
    match (this.memory_base(), displacement(this)) {
        (Register::None, 0) => found(LOCAL_EXEC, offset_from(this.op0_register()), 0),
        // Above the thread pointer lies the stack protector's value.
        (Register::None, offset) => found(LOCAL_EXEC, offset, 0).filter(|_| offset < 0),
        (base, offset) => {
            let load = before.iter().rfind(|it| it.op0_register() == base)?;
            if load.op1_kind() == OpKind::Immediate32to64 {
                found(LOCAL_EXEC, load.immediate32().cast_signed().checked_add(offset)?, 0)
            } else {
                found(INITIAL_EXEC, offset, load.memory_displacement64())
                    .filter(|_| load.is_ip_rel_memory_operand())
            }
        }
    }
}
