//! Decodes what the unwinder sends of a function, and names it as its language does.

use super::layout::{FILE, FUNCTION, MODULE};
use crate::{
    interpreter::{
        Described, Lines,
        description::{Description, text},
    },
    runtime::Function,
};

pub(super) fn decode(bytes: &[u8]) -> Option<Described> {
    let (Description { id, numbers: [arity, _], .. }, parts) = Description::parse(bytes)?;
    let (module, function) = (text(parts[MODULE]), text(parts[FUNCTION]));
    let name = match module.strip_prefix("Elixir.") {
        Some(module) => format!("{module}.{function}/{arity}"),
        None => format!("{module}:{function}/{arity}"),
    };
    let units: Vec<_> = parts[FILE].as_chunks().0.iter().copied().map(u16::from_le_bytes).collect();
    let function = Function { name, file: String::from_utf16_lossy(&units), first_line: 0 };
    Some(Described { id, function: Some(function), lines: Lines::default(), definition: None })
}
