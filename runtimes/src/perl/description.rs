//! Decodes what the unwinder sends of a function.

use super::layout::{EVAL, FILE, NAME, PACKAGE, SORT_BLOCK};
use crate::{
    interpreter::{
        Described, Lines,
        description::{Description, text},
    },
    runtime::Function,
};

pub(super) fn decode(bytes: &[u8]) -> Option<Described> {
    let (Description { id, numbers: [kind, _], .. }, parts) = Description::parse(bytes)?;
    let [package, name, file] = [PACKAGE, NAME, FILE].map(|part| text(parts[part]));
    let name = match (kind, &*package, &*name) {
        (EVAL, ..) => "<eval>".into(),
        (SORT_BLOCK, ..) => "<sort>".into(),
        (_, _, "") => "<main>".into(),
        (_, "", _) => name,
        _ => format!("{package}::{name}"),
    };
    // Each evaluated string has a number of its own.
    let file = if file.starts_with("(eval ") { "(eval)".into() } else { file };
    let function = Function { name, file, first_line: 0 };
    Some(Described { id, function: Some(function), lines: Lines::default(), definition: None })
}
