//! Registers and stack in terms of what they held at the instruction whose rule is wanted.

/// A path that writes more of the stack than this is given up.
const MAX_STORES: usize = 512;
const WORD: i32 = 8;

/// A register, as DWARF numbers it.
pub(super) type Number = u8;

/// The initial value of a register, plus an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Sum {
    pub base: Number,
    pub offset: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Value {
    Unknown,
    Sum(Sum),
    /// The word that the stack initially had at this address.
    Slot(Sum),
}

impl Value {
    pub(super) fn initial(base: Number) -> Self {
        Self::Sum(Sum { base, offset: 0 })
    }

    pub(super) fn plus(self, amount: i32) -> Self {
        let Self::Sum(Sum { base, offset }) = self else {
            return if amount == 0 { self } else { Self::Unknown };
        };
        offset.checked_add(amount).map_or(Self::Unknown, |offset| Self::Sum(Sum { base, offset }))
    }
}

/// What a machine's calling convention says of its registers.
pub(super) struct Convention {
    pub stack_pointer: Number,
    pub frame_pointer: Number,
    /// One bit for each register that a call leaves alone.
    pub preserved: u32,
}

#[derive(Clone, Copy)]
struct Store {
    address: Sum,
    bytes: i32,
    value: Value,
}

impl Store {
    fn overlaps(&self, address: Sum, bytes: i32) -> bool {
        let distance = i64::from(address.offset) - i64::from(self.address.offset);
        self.address.base == address.base
            && (1 - i64::from(bytes)..self.bytes.into()).contains(&distance)
    }
}

#[derive(Clone)]
pub(super) struct State {
    convention: &'static Convention,
    registers: [Value; 32],
    /// The latest is last.
    stores: Vec<Store>,
    /// The stack pointers with which calls were made.
    calls: Vec<Value>,
}

impl State {
    pub(super) fn new(convention: &'static Convention) -> Self {
        let mut registers = [Value::Unknown; 32];
        for (number, value) in (0..).zip(&mut registers) {
            *value = Value::initial(number);
        }
        Self { convention, registers, stores: Vec::new(), calls: Vec::new() }
    }

    pub(super) fn is_too_large(&self) -> bool {
        self.stores.len() + self.calls.len() > MAX_STORES
    }

    pub(super) fn get(&self, register: Number) -> Value {
        self.registers[usize::from(register)]
    }

    pub(super) fn set(&mut self, register: Number, value: Value) {
        self.registers[usize::from(register)] = value;
    }

    /// Forgets the registers whose bits are set.
    pub(super) fn overwrite(&mut self, registers: u32) {
        for (number, value) in self.registers.iter_mut().enumerate() {
            if registers >> number & 1 == 1 {
                *value = Value::Unknown;
            }
        }
    }

    pub(super) fn stack_pointer(&self) -> Value {
        self.get(self.convention.stack_pointer)
    }

    /// A call has been made, and has returned.
    pub(super) fn call(&mut self) {
        if !self.has_called_from_here() {
            self.calls.push(self.stack_pointer());
        }
        self.overwrite(!self.convention.preserved);
    }

    /// Whether a call was made with the present stack pointer.
    pub(super) fn has_called_from_here(&self) -> bool {
        self.calls.contains(&self.stack_pointer())
    }

    pub(super) fn load(&self, address: Value) -> Value {
        let Some(address) = self.on_stack(address) else { return Value::Unknown };
        match self.stores.iter().rfind(|store| store.overlaps(address, WORD)) {
            None => Value::Slot(address),
            Some(store) if (store.address, store.bytes) == (address, WORD) => store.value,
            Some(_) => Value::Unknown,
        }
    }

    /// A store to an unknown address is taken to spare return addresses and saved registers.
    pub(super) fn store(&mut self, address: Value, bytes: i32, value: Value) {
        if let Some(address) = self.on_stack(address) {
            self.stores.retain(|store| (store.address, store.bytes) != (address, bytes));
            self.stores.push(Store { address, bytes, value });
        }
    }

    /// The slot that `register` has been restored from, as a distance from `cfa`.
    pub(super) fn restored_from(&self, register: Number, cfa: Sum) -> Option<i64> {
        let Value::Slot(slot) = self.get(register) else { return None };
        // A prologue that saves it through the stack pointer may have been about to fill that slot.
        let may_be_unsaved = register != slot.base
            && (self.stores.iter())
                .any(|it| it.value == Value::initial(register) && it.address.base != slot.base);
        (slot.base == cfa.base && !may_be_unsaved)
            .then(|| i64::from(slot.offset) - i64::from(cfa.offset))
    }

    fn on_stack(&self, address: Value) -> Option<Sum> {
        let Value::Sum(address) = address else { return None };
        let Convention { stack_pointer, frame_pointer, .. } = *self.convention;
        let is_current = matches!(self.stack_pointer(), Value::Sum(sp) if sp.base == address.base);
        (is_current || [stack_pointer, frame_pointer].contains(&address.base)).then_some(address)
    }
}

/// Where control goes from an instruction.
pub(super) enum Flow {
    Next,
    Jump(u64),
    /// There, or to the next instruction.
    Branch(u64),
    /// To the caller, which this rule finds.
    Return(super::InferredRule),
    /// Nowhere that can be followed, or to a caller that no rule finds.
    Lost,
}
