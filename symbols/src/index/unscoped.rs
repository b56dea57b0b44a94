//! Tells apart functions of which only the last part of the name is known, by where their code is.
//!
//! A build with line tables only calls an inlined function `{closure#0}`, `operator()` or `new`, and
//! says neither what it is defined in nor on which line. So its file goes before its name, as in
//! `vec/mod.rs::len`. A line is added if the name is not enough there: `main.rs:12::{closure#0}`.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::items::Set;

/// Any number of directories have a file of these names.
const COMMON_FILES: [&str; 2] = ["mod.rs", "lib.rs"];

/// A function as one unit has it. Other units have it again, often with other lines optimized away.
struct Instance<'a> {
    function: usize,
    /// Without generic arguments.
    name: &'a str,
    path: &'a [&'a str],
    /// Ascending, and not empty.
    lines: Vec<u32>,
}

/// What goes before each of `names`. `lines` has a position in `names`, and a file and a line of that
/// function's own code.
pub(super) fn prefixes<'a>(
    names: &[&str],
    lines: impl Iterator<Item = (usize, &'a str, u32)>,
) -> Vec<String> {
    let (mut paths, mut numbers) = (Set::default(), HashMap::default());
    let mut lines: Vec<_> = lines
        .filter(|&(_, file, line)| !file.is_empty() && line != 0)
        .map(|(function, file, line)| {
            let path =
                *numbers.entry(file).or_insert_with(|| paths.insert_full(components(file)).0);
            (function, path, line)
        })
        .collect();
    lines.sort_unstable();
    let instance = |lines: &[(usize, usize, u32)]| {
        // Macros bring in lines from other files.
        let files = lines.chunk_by(|a, b| a.1 == b.1);
        let own = files.max_by_key(|file| (file.len(), &paths[file[0].1]))?;
        let (function, path, _) = own[0];
        let (name, lines) = (names[function].split('<').next()?, own.iter().map(|it| it.2));
        Some(Instance { function, name, path: &paths[path], lines: lines.collect() })
    };
    let mut instances: Vec<_> = lines.chunk_by(|a, b| a.0 == b.0).filter_map(instance).collect();
    instances.sort_by_key(|it| (it.name, it.path, Reverse(it.lines.last().copied())));

    let mut prefixes = vec![String::new(); names.len()];
    for namesakes in instances.chunk_by(|a, b| a.name == b.name) {
        let files: Vec<_> = namesakes.chunk_by(|a, b| a.path == b.path).collect();
        let mut uses = HashMap::<_, usize>::default();
        for ending in files.iter().flat_map(|file| endings(file[0].path)) {
            *uses.entry(ending).or_default() += 1;
        }
        for file in files {
            let Instance { name, path, .. } = file[0];
            let label = endings(path).find(|it| uses[it] == 1).unwrap_or(path).join("/");
            let lines = telling_lines(file);
            let is_anonymous = name.starts_with('{') || name == "operator()";
            let needs_line = is_anonymous || lines.iter().any(|&line| line != lines[0]);
            for (instance, line) in file.iter().zip(lines) {
                prefixes[instance.function] =
                    if needs_line { format!("{label}:{line}::") } else { format!("{label}::") };
            }
        }
    }
    prefixes
}

/// For namesakes in one file, by descending last line: one line for all instances of each function.
///
/// Two are the same function if the last line of one is a line of the other. Their first lines say
/// less, since a macro that both use is defined above them.
fn telling_lines(instances: &[Instance<'_>]) -> Vec<u32> {
    let (mut owners, mut last_lines) = (HashMap::default(), Vec::new());
    let mut functions = Vec::new();
    for instance in instances {
        let last = instance.lines.last().copied().unwrap_or_default();
        let function = owners.get(&last).copied().unwrap_or_else(|| {
            last_lines.push(last);
            last_lines.len() - 1
        });
        for &line in &instance.lines {
            owners.entry(line).or_insert(function);
        }
        functions.push(function);
    }
    let mut first_lines = last_lines.clone();
    for (line, function) in owners {
        if last_lines.get(function + 1).is_none_or(|&above| above < line) {
            first_lines[function] = first_lines[function].min(line);
        }
    }
    functions.into_iter().map(|function| first_lines[function]).collect()
}

/// The ends of a path that can stand for it, from the shortest on.
fn endings<'p, 'a>(path: &'p [&'a str]) -> impl Iterator<Item = &'p [&'a str]> {
    let is_telling = |first: &str| !COMMON_FILES.contains(&first) && first != "src";
    (0..path.len()).rev().filter(move |&start| is_telling(path[start])).map(|start| &path[start..])
}

/// The part of a path that stands for a file. Units spell one path in different ways, and have Rust's
/// library under different roots.
fn components(path: &str) -> Vec<&str> {
    let mut components = Vec::new();
    for component in path.split('/') {
        match component {
            "" | "." => {}
            ".." => drop(components.pop()),
            name => components.push(name),
        }
    }
    endings(&components).nth(1).unwrap_or(&components).to_vec()
}

#[cfg(test)]
mod tests {
    use super::prefixes;

    #[test]
    fn a_prefix_says_as_much_as_it_takes_to_tell_functions_apart() {
        let functions: [(&str, &str, &[u32], &str); 10] = [
            ("len<u8>", "/std/vec/mod.rs", &[7, 8], "vec/mod.rs::"),
            ("len<u16>", "/other/std/slice/../vec/mod.rs", &[7], "vec/mod.rs::"),
            ("new", "/a/map.rs", &[3], "a/map.rs::"),
            ("new", "/b/map.rs", &[3], "b/map.rs::"),
            ("next", "/a/map.rs", &[10, 11], "map.rs:10::"),
            ("next", "/a/map.rs", &[20], "map.rs:20::"),
            // Line 2 is that of a macro.
            ("{closure#0}", "/app/src/lib.rs", &[2, 30, 31], "app/src/lib.rs:30::"),
            ("{closure#0}", "/app/src/lib.rs", &[2, 15], "app/src/lib.rs:15::"),
            ("operator()", "/main.cc", &[5], "main.cc:5::"),
            ("lost", "/main.cc", &[0], ""),
        ];
        let lines = functions.iter().enumerate().flat_map(|(function, &(_, file, lines, _))| {
            lines.iter().map(move |&line| (function, file, line))
        });
        assert_eq!(prefixes(&functions.map(|it| it.0), lines), functions.map(|it| it.3));
    }
}
