//! Reduces a DWARF expression to one of the few shapes that a rule can hold.

use gimli::{Encoding, Expression, Operation};

use super::cfi::Reader;
use crate::{Machine, Register};

/// Real expressions have about ten operations.
const MAX_OPERATIONS: usize = 64;

/// base + 8 * index + constant
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Sum {
    pub base: Option<Register>,
    pub index: Option<Register>,
    pub constant: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Direct(Sum),
    /// \[address\] + addend
    Loaded {
        address: Sum,
        addend: i64,
    },
}

/// An expression's value at one instruction.
pub(super) struct Reduced {
    pub shape: Shape,
    /// Whether it may differ at the next instruction, as it does in a PLT.
    pub depends_on_pc: bool,
}

/// DWARF's number for the instruction pointer.
fn pc_register(machine: Machine) -> Option<gimli::Register> {
    match machine {
        Machine::X86_64 => Some(gimli::X86_64::RA),
        Machine::X86 => Some(gimli::X86::RA),
        Machine::Arm64 | Machine::Arm => None,
    }
}

pub(super) fn reduce(
    expression: Expression<Reader>,
    encoding: Encoding,
    machine: Machine,
    pc: u64,
) -> Option<Reduced> {
    let mut stack = Vec::new();
    let mut depends_on_pc = false;
    let mut operations = expression.operations(encoding);
    for _ in 0..MAX_OPERATIONS {
        let Some(operation) = operations.next().ok()? else {
            return Some(Reduced { shape: stack.pop()?, depends_on_pc });
        };
        let result = match operation {
            Operation::UnsignedConstant { value } => constant(value.cast_signed()),
            Operation::SignedConstant { value } => constant(value),
            Operation::RegisterOffset { register, offset, .. }
                if Some(register) == pc_register(machine) =>
            {
                depends_on_pc = true;
                constant(pc.cast_signed().wrapping_add(offset))
            }
            Operation::RegisterOffset { register, offset, .. } => {
                let base = Some(Register::from_dwarf(register.0, machine)?);
                Shape::Direct(Sum { base, index: None, constant: offset })
            }
            Operation::Deref { size, space: false, .. } if size == machine.word_size().bytes() => {
                let Shape::Direct(address) = stack.pop()? else { return None };
                Shape::Loaded { address, addend: 0 }
            }
            Operation::PlusConstant { value } => add(stack.pop()?, constant(value.cast_signed()))?,
            binary => {
                let right = stack.pop()?;
                combine(&binary, stack.pop()?, right)?
            }
        };
        stack.push(result);
    }
    None
}

fn constant(constant: i64) -> Shape {
    Shape::Direct(Sum { constant, ..Sum::default() })
}

fn as_constant(shape: Shape) -> Option<i64> {
    match shape {
        Shape::Direct(Sum { base: None, index: None, constant }) => Some(constant),
        _ => None,
    }
}

fn combine(operation: &Operation<Reader>, left: Shape, right: Shape) -> Option<Shape> {
    if matches!(operation, Operation::Plus) {
        return add(left, right);
    }
    let right = as_constant(right)?;
    match (operation, left) {
        (Operation::Minus, _) => add(left, constant(right.checked_neg()?)),
        (
            Operation::Mul,
            Shape::Direct(Sum { base: index @ Some(_), index: None, constant: 0 }),
        ) => (right == 8).then_some(Shape::Direct(Sum { base: None, index, constant: 0 })),
        (Operation::And, _) => Some(constant(as_constant(left)? & right)),
        (Operation::Ge, _) => Some(constant((as_constant(left)? >= right).into())),
        (Operation::Shl, _) => {
            Some(constant(as_constant(left)?.checked_shl(right.try_into().ok()?)?))
        }
        _ => None,
    }
}

fn add(left: Shape, right: Shape) -> Option<Shape> {
    let either = |a: Option<Register>, b: Option<Register>| a.and(b).is_none().then_some(a.or(b));
    match (left, right) {
        (Shape::Direct(a), Shape::Direct(b)) => Some(Shape::Direct(Sum {
            base: either(a.base, b.base)?,
            index: either(a.index, b.index)?,
            constant: a.constant.checked_add(b.constant)?,
        })),
        (Shape::Loaded { address, addend }, other) | (other, Shape::Loaded { address, addend }) => {
            Some(Shape::Loaded { address, addend: addend.checked_add(as_constant(other)?)? })
        }
    }
}
