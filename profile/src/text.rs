//! Text for people to read. That of others is kept harmless.

use std::borrow::Cow;

/// Spells out, as `\n` or `\u{1b}`, each character that could steer a terminal, break a line,
/// reorder text or make XML ill-formed.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(steers) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if steers(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

fn steers(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// In the largest binary unit that it fills.
pub fn show_bytes(bytes: f64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
    let mut amounts = units.into_iter().map(|(unit, bits)| (bytes / 2_f64.powi(bits), unit));
    match amounts.find(|(amount, _)| *amount >= 1.0) {
        Some((amount, unit)) => format!("{amount:.1} {unit}"),
        None => format!("{bytes:.0} B"),
    }
}
