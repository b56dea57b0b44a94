//! Tells functions that were folded into one from the aliases of a single function.
//!
//! Identical code folding leaves several symbols at one address, and a sample there may belong to
//! any of them. So that code is named after all of them. Aliases also share an address, but have
//! one definition, and keep one name.

use std::borrow::Cow;

use foldhash::HashSet;

use crate::demangle;
use crate::dwarf::Definitions;

const MOST_NAMES: usize = 3;
/// Names are compared pair by pair only if there are no more than this.
const MOST_ALIASES: usize = 16;

/// What a symbol table says about where a symbol comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// It is private to one source file.
    Static,
    External,
    Weak,
    /// It is another name by its nature: a version of a function, or an ifunc.
    Alias,
}

/// Whether the program that linked a binary can fold functions. Compilers fold some in any case.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Linker {
    MayFold,
    NeverFolds,
}

/// One of the symbols at an address.
#[derive(Clone, Copy)]
pub(crate) struct Sharer<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) origin: Origin,
    /// Tells apart the symbol tables, which repeat each other.
    pub(crate) table: u8,
}

/// The name for the code at `address`, if it is that of several functions. `thunks` are further
/// functions that are known to have been replaced by a jump to it.
pub(crate) fn folded_name(
    address: u64,
    sharers: &[Sharer<'_>],
    thunks: &[&[u8]],
    definitions: &Definitions,
    linker: Linker,
) -> Option<String> {
    let has_namesakes = has_namesakes(sharers);
    if !has_namesakes && thunks.is_empty() && sharers.iter().all(|it| it.name == sharers[0].name) {
        return None;
    }
    let mut names: Vec<_> = sharers.iter().map(|it| Name::new(it.name, it.origin)).collect();
    names.sort_by(|a, b| a.order().cmp(&b.order()));
    let (mangled, plain): (Vec<_>, Vec<_>) = names.iter().partition(|it| it.is_mangled());
    let mut functions = if definitions.describes(address) {
        // clang makes a destructor that only calls its base's an alias of that one.
        let needs_definition = |it: &Name<'_>| !it.is_mangled() || it.text.contains("::~");
        let is_function =
            |it: &&Name<'_>| !needs_definition(it) || definitions.may_lie_at(it.stem, address);
        names.iter().filter(is_function).collect()
    } else {
        [mangled, plain_functions(&plain, linker)].concat()
    };
    functions.retain(|it| it.origin != Origin::Alias);
    let thunks: Vec<_> = thunks.iter().map(|name| Name::new(name, Origin::External)).collect();
    if functions.is_empty() {
        functions.extend(names.first());
    }
    functions.extend(&thunks);
    functions.sort_by(|a, b| a.order().cmp(&b.order()));
    let is_folded = functions.iter().any(|it| !it.is_same_function(functions[0]));
    (is_folded || has_namesakes).then(|| join(&functions))
}

/// The name without what compilers append to that of a clone or a part: `.isra.0`, `.cold`.
pub(crate) fn stem(name: &[u8]) -> &[u8] {
    // Rust's legacy names have dots of their own.
    if name.contains(&b'$') || name.windows(2).any(|pair| pair == b"..") {
        return name;
    }
    name.split(|&byte| byte == b'.').next().filter(|stem| !stem.is_empty()).unwrap_or(name)
}

/// Whether static functions of one name, from different source files, are among them.
fn has_namesakes(sharers: &[Sharer<'_>]) -> bool {
    let mut seen = HashSet::default();
    let mut statics = sharers.iter().filter(|it| it.origin == Origin::Static);
    sharers.len() > 1 && statics.any(|it| !seen.insert((it.table, it.name)))
}

/// Those of the C names that may be functions of their own, going by the symbol table alone.
fn plain_functions<'n, 'a>(names: &[&'n Name<'a>], linker: Linker) -> Vec<&'n Name<'a>> {
    let is_reserved = |name: &Name<'_>| name.stem.starts_with(b"_");
    let is_strong = |name: &Name<'_>| matches!(name.origin, Origin::Static | Origin::External);
    let extends_another = |it: &Name<'_>| is_reserved(it) && names.iter().any(|to| it.extends(to));
    let has_aliases = names.iter().any(|it| !is_strong(it))
        || (names.len() <= MOST_ALIASES && names.iter().any(|it| extends_another(it)));
    let strong = names.iter().copied().filter(|it| is_strong(it));
    let functions: Vec<_> = match linker {
        Linker::MayFold => strong.clone().filter(|it| !(has_aliases && is_reserved(it))).collect(),
        Linker::NeverFolds if has_aliases => Vec::new(),
        // gcc gives two functions one address only if at least one is static.
        Linker::NeverFolds => {
            let is_static = |it: &&Name<'_>| it.origin == Origin::Static;
            let external = strong.clone().find(|it| !is_static(it));
            strong.clone().filter(is_static).chain(external).collect()
        }
    };
    if functions.is_empty() { strong.take(1).collect() } else { functions }
}

/// A count would change the name with each build that adds one more.
fn join(functions: &[&Name<'_>]) -> String {
    let mut texts: Vec<&str> = functions.iter().map(|it| &*it.text).collect();
    texts.dedup();
    if texts.len() > MOST_NAMES { format!("{} or others", texts[0]) } else { texts.join(" or ") }
}

struct Name<'a> {
    stem: &'a [u8],
    /// The stem, demangled.
    text: Cow<'a, str>,
    origin: Origin,
}

impl<'a> Name<'a> {
    fn new(name: &'a [u8], origin: Origin) -> Self {
        let stem = stem(name);
        let text = str::from_utf8(stem).map_or_else(|_| String::from_utf8_lossy(stem), demangle);
        Self { stem, text, origin }
    }

    fn order(&self) -> (usize, &str) {
        (self.text.len(), &self.text)
    }

    /// Source code hardly makes aliases of such names, except for `operator new` and `delete`.
    fn is_mangled(&self) -> bool {
        let allocates = matches!(self.stem.get(..4), Some(b"_Znw" | b"_Zna" | b"_Zdl" | b"_Zda"));
        self.text.as_bytes() != self.stem && !allocates
    }

    /// As `__libc_malloc` does `malloc`, and `_IO_new_do_write` does `_IO_do_write`.
    fn extends(&self, other: &Self) -> bool {
        let mut own = self.stem.split(|&byte| byte == b'_');
        let mut words = other.stem.split(|&byte| byte == b'_').filter(|word| !word.is_empty());
        self.stem != other.stem && words.all(|word| own.any(|it| it == word))
    }

    /// The variants of a constructor read the same and are one function. The instances of a generic
    /// function in Rust read the same and are not.
    fn is_same_function(&self, other: &Self) -> bool {
        let has_hash = matches!(self.stem.last_chunk::<20>(), Some([b'1', b'7', b'h', .., b'E']));
        let is_rust = has_hash || self.stem.starts_with(b"_R");
        self.text == other.text && (!is_rust || self.stem == other.stem)
    }
}

#[cfg(test)]
mod tests {
    use super::{Linker::*, Origin::*, *};

    fn name(linker: Linker, symbols: &[(&str, Origin)]) -> Option<String> {
        let sharers: Vec<_> = (symbols.iter())
            .map(|&(name, origin)| Sharer { name: name.as_bytes(), origin, table: 0 })
            .collect();
        folded_name(1, &sharers, &[], &Definitions::default(), linker)
    }

    #[test]
    fn aliases_are_one_function() {
        for linker in [MayFold, NeverFolds] {
            for symbols in [
                &[
                    ("malloc", External),
                    ("__libc_malloc", External),
                    ("__GI___libc_malloc", Static),
                ][..],
                &[("__open", External), ("__libc_open64", Static), ("open", Weak)],
                &[("_IO_do_write", External), ("_IO_new_do_write", External)],
                &[("_ZN1AC1Ev", External), ("_ZN1AC2Ev", External)],
                &[("parse", External), ("parse.localalias", Static)],
                &[("old_glob", Static), ("glob", Alias)],
                &[("tc_new", External), ("_Znwm", Weak), ("_Znam", Weak)],
            ] {
                assert_eq!(name(linker, symbols), None, "{}", symbols[0].0);
            }
        }
    }

    #[test]
    fn namesakes_are_folded_and_have_one_name() {
        let instances = ["_ZN1a1b17h0000000000000000E", "_ZN1a1b17h1111111111111111E"];
        assert_eq!(name(NeverFolds, &instances.map(|it| (it, External))).unwrap(), "a::b");
        assert_eq!(name(MayFold, &[("helper", Static); 2]).unwrap(), "helper");
    }
}
