//! Names methods as their source does. The compiler's own names have numbers that change between builds.

use foldhash::HashMap;

use super::metadata::{METHODS, Metadata, NESTED_TYPES, TYPES};

const TYPE_NAME: usize = 1;
const TYPE_NAMESPACE: usize = 2;
const TYPE_FIRST_METHOD: usize = 5;
const METHOD_NAME: usize = 3;
const DEEPEST_NESTING: usize = 8;

/// In the order of their rows.
pub(super) fn of_methods(metadata: &Metadata<'_>) -> Vec<String> {
    let pair = |row| metadata.cell(NESTED_TYPES, row, 0).zip(metadata.cell(NESTED_TYPES, row, 1));
    let enclosing: HashMap<_, _> = metadata.rows(NESTED_TYPES).filter_map(pair).collect();
    let mut owner = 1;
    let name = |method| {
        while metadata
            .cell(TYPES, owner + 1, TYPE_FIRST_METHOD)
            .is_some_and(|first| first <= method)
        {
            owner += 1;
        }
        let types: Vec<_> = std::iter::successors(Some(owner), |it| enclosing.get(it).copied())
            .take(DEEPEST_NESTING)
            .collect();
        let namespace =
            types.last().and_then(|&outermost| metadata.text(TYPES, outermost, TYPE_NAMESPACE));
        let types = types.iter().rev().filter_map(|&row| metadata.text(TYPES, row, TYPE_NAME));
        qualified(
            namespace.into_iter().chain(types),
            metadata.text(METHODS, method, METHOD_NAME).unwrap_or("?"),
        )
    };
    metadata.rows(METHODS).map(name).collect()
}

fn qualified<'a>(scopes: impl Iterator<Item = &'a str>, method: &'a str) -> String {
    let mut parts = Vec::new();
    let mut is_state_machine = false;
    // A class of closures is `<>c`, and a generic one ends with the number of its parameters.
    for scope in scopes.filter(|it| !it.is_empty() && !it.starts_with("<>c")) {
        is_state_machine = add(&mut parts, scope.split('`').next().unwrap_or(scope));
    }
    if !(is_state_machine && method == "MoveNext") {
        add(&mut parts, method);
    }
    parts.join(".")
}

/// A generated name is `<Method>`, a letter for its kind, and a suffix. Says whether it is a state machine's.
fn add<'a>(parts: &mut Vec<&'a str>, name: &'a str) -> bool {
    let generated =
        name.strip_prefix('<').and_then(|it| it.rsplit_once('>')).filter(|it| !it.0.is_empty());
    match generated.and_then(|(method, rest)| Some((method, rest.split_at_checked(1)?))) {
        Some((method, (kind @ ("b" | "d" | "g" | "$"), suffix)))
            if parts.len() < 4 * DEEPEST_NESTING =>
        {
            add(parts, method);
            parts.extend(match kind {
                "b" => Some("(lambda)"),
                "g" => suffix.trim_start_matches('_').split('|').next(),
                _ => None,
            });
            kind == "d"
        }
        _ => {
            parts.push(name);
            false
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_names_read_as_in_the_source() {
        for (scopes, method, expected) in [
            ("Shop Cart`1", ".ctor", "Shop.Cart..ctor"),
            ("Shop Cart <Total>d__3", "MoveNext", "Shop.Cart.Total"),
            (" Cart <>c__DisplayClass2_0", "<Total>b__0", "Cart.Total.(lambda)"),
            (" Cart <>c <<Total>b__2_0>d", "MoveNext", "Cart.Total.(lambda)"),
            (" Program", "<<Main>$>g__Sum|0_1", "Program.Main.Sum"),
            (" List Enumerator", "MoveNext", "List.Enumerator.MoveNext"),
        ] {
            assert_eq!(qualified(scopes.split(' '), method), expected);
        }
    }
}
