//! Decodes what the unwinder sends of a function.

use super::layout::{CLASS, FILE, NAME};
use crate::{
    interpreter::{
        Described, Lines,
        description::{Description, text},
    },
    runtime::Function,
};

pub(super) fn decode(bytes: &[u8]) -> Option<Described> {
    let (Description { id, numbers: [first_line, _], .. }, parts) = Description::parse(bytes)?;
    let [name, class, file] = [NAME, CLASS, FILE].map(|part| text(parts[part]));
    // From 8.4 on, a closure's name has a path and a line, which differ between deploys.
    let name = if name.contains("{closure") { "{closure}" } else { &name };
    let name = match (&*class, name) {
        (_, "") => "{main}".into(),
        ("", name) => name.into(),
        (class, name) => format!("{class}::{name}"),
    };
    let function = Function { name, file, first_line: first_line.try_into().ok()? };
    Some(Described { id, function: Some(function), lines: Lines::default(), definition: None })
}
