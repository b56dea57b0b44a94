//! Names a function by its definition. Lua's own tracebacks take the name from the call, which is
//! another function's after a tail call.

use std::sync::LazyLock;

use regex::Regex;

use crate::interpreter::Definition;

/// `function a.b:c(x)`, or `a.b = function(x)`, up to the end of the parameters or of the line.
static HEAD: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?-u)(?:(?:([\w.]+)|\[["'](\w+)["']\])\s*=\s*)?\bfunction\b\s*([\w.:]*)\s*\(([\w\s,.]*)(\))?"#;
    Regex::new(pattern).expect("it is a constant")
});

/// `None` also if the file has changed, as far as that shows in the definition's shape.
pub(super) fn name(definition: &Definition, source: &str) -> Option<String> {
    let &Definition { first_line, last_line, parameters } = definition;
    let mut lines = source.lines().skip(first_line.checked_sub(1)? as usize).peekable();
    let mut heads = HEAD.captures_iter(lines.peek().copied()?);
    let head = heads.next().filter(|_| heads.next().is_none())?;
    let name = [3, 1, 2]
        .into_iter()
        .filter_map(|group| head.get(group))
        .find(|it| !it.is_empty())?
        .as_str();
    let listed = head[4].split(',').filter(|it| !matches!(it.trim(), "" | "...")).count();
    let has_parameters =
        head.get(5).is_none() || listed + usize::from(name.contains(':')) == parameters as usize;
    let last = lines.nth(last_line.checked_sub(first_line)? as usize)?;
    let has_end = last.split(|it: char| !it.is_alphanumeric()).any(|word| word == "end");
    (has_parameters && has_end).then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_gives_its_name_only_if_it_has_the_functions_shape() {
        for (source, parameters, expected) in [
            ("function Cart:total(rate)\r\nend\r\n", 2, Some("Cart:total")),
            ("local function sum(a, b, ...)\nend", 2, Some("sum")),
            ("  M.run = function ()\nend,", 0, Some("M.run")),
            ("t['go'] = function(a,\nb) end", 2, Some("go")),
            ("table.sort(t, function(a, b)\nend)", 2, None),
            ("function a() end function b()\nend", 0, None),
            ("function sum(a)\nend", 2, None),
            ("function sum(a)\nsend(a)\nend", 1, None),
        ] {
            let definition = Definition { first_line: 1, last_line: 2, parameters };
            assert_eq!(name(&definition, source).as_deref(), expected, "{source}");
        }
    }
}
