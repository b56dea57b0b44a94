//! A recursive descent over the grammar in section 5.1 of the Itanium C++ ABI, whose terms the methods
//! have. The work is linear in the name's length.

mod encodings;
mod expressions;
mod names;
mod operators;
mod templates;
mod types;
mod unresolved;

use super::tree::{DEEPEST, Id, LONGEST_NAME, List, Node, Tree};

/// Constraints are not printed, so a name may be longer than its text.
const LONGEST_SYMBOL: usize = 4 * LONGEST_NAME;

/// Compilers differ in two places: the `A::B::` of a dependent `A::B::x`, and the base class of an
/// inherited constructor. A symbol does not say whose it is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    /// Both are names.
    Clang,
    /// Both are types, so later substitutions count them.
    Gcc,
}

/// Where a node that can be substituted first appeared.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Type,
    /// At the start of a longer name, so it may be a namespace, a template or a module.
    Prefix,
}

/// The trees that a symbol can stand for: at most one for each compiler.
pub(super) fn readings(symbol: &str) -> impl Iterator<Item = (Tree<'_>, Id)> {
    let is_cpp = ["_Z", "__Z", "___Z"].iter().any(|prefix| symbol.starts_with(prefix));
    let mut has_more = is_cpp && symbol.len() <= LONGEST_SYMBOL;
    [Dialect::Clang, Dialect::Gcc].into_iter().filter_map(move |dialect| {
        let mut parser = has_more.then(|| Parser::new(symbol, dialect))?;
        let root = parser.mangled_name();
        has_more = parser.has_used_dialect;
        Some((parser.tree, root?))
    })
}

struct Parser<'a> {
    rest: &'a str,
    tree: Tree<'a>,
    substitutions: Vec<(Id, Role)>,
    /// The items so far of the lists that are being read.
    pending: Vec<Id>,
    depth: u32,
    dialect: Dialect,
    has_used_dialect: bool,
    /// In `operator T<int>`, the arguments are the operator's and not those of `T`.
    is_in_conversion: bool,
}

impl<'a> Parser<'a> {
    fn new(symbol: &'a str, dialect: Dialect) -> Self {
        Self {
            rest: symbol,
            tree: Tree::with_capacity(symbol.len() / 3),
            substitutions: Vec::with_capacity(32),
            pending: Vec::with_capacity(16),
            depth: 0,
            dialect,
            has_used_dialect: false,
            is_in_conversion: false,
        }
    }

    fn dialect(&mut self) -> Dialect {
        self.has_used_dialect = true;
        self.dialect
    }

    /// The next two bytes, with 0 for those past the end.
    fn peek(&self) -> [u8; 2] {
        [0, 1].map(|at| self.rest.as_bytes().get(at).copied().unwrap_or(0))
    }

    fn take(&mut self, length: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length)?;
        Some(taken)
    }

    fn take_while(&mut self, is_wanted: impl Fn(&u8) -> bool) -> Option<&'a str> {
        self.take(self.rest.bytes().take_while(is_wanted).count())
    }

    #[inline]
    fn eat(&mut self, prefix: &str) -> bool {
        self.expect(prefix).is_some()
    }

    #[inline]
    fn expect(&mut self, prefix: &str) -> Option<()> {
        self.rest = self.rest.strip_prefix(prefix)?;
        Some(())
    }

    fn number(&mut self) -> Option<u32> {
        self.take_while(u8::is_ascii_digit)?.parse().ok()
    }

    /// Skips a number that may be negative or absent.
    fn offset(&mut self) -> Option<()> {
        self.eat("n");
        self.take_while(u8::is_ascii_digit).map(drop)
    }

    /// `_` is 0, `0_` is 1, and so on.
    fn index(&mut self, radix: u32) -> Option<u32> {
        let digits = self.take_while(|it| it.is_ascii_digit() || it.is_ascii_uppercase())?;
        self.expect("_")?;
        match digits {
            "" => Some(0),
            _ => u32::from_str_radix(digits, radix).ok()?.checked_add(1),
        }
    }

    /// As [`Self::index`], but from 1.
    fn ordinal(&mut self) -> Option<u32> {
        self.index(10)?.checked_add(1)
    }

    fn identifier(&mut self) -> Option<&'a str> {
        let length = self.number().filter(|&length| length > 0)?;
        self.take(length as usize)
    }

    /// Every cycle in the grammar passes through this.
    fn descend<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if self.depth == DEEPEST {
            return None;
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn list_while(
        &mut self,
        has_more: impl Fn(&mut Self) -> bool,
        mut item: impl FnMut(&mut Self) -> Option<Id>,
    ) -> Option<List> {
        let start = self.pending.len();
        while has_more(self) {
            let item = item(self)?;
            self.pending.push(item);
        }
        let list = self.tree.add_list(&self.pending[start..]);
        self.pending.truncate(start);
        list
    }

    /// Items up to and including `end`, to be printed with commas.
    fn commas(&mut self, end: &str, item: fn(&mut Self) -> Option<Id>) -> Option<Id> {
        let items = self.list_while(|parser| !parser.eat(end), item)?;
        self.add(Node::Commas(items))
    }

    fn add(&mut self, node: Node<'a>) -> Option<Id> {
        self.tree.add(node)
    }

    fn text(&mut self, text: &'a str) -> Option<Id> {
        self.add(Node::Text(text))
    }

    fn format(&mut self, format: &'static str, parts: &[Id]) -> Option<Id> {
        let parts = self.tree.add_list(parts)?;
        self.add(Node::Format(format, parts))
    }

    /// Parses one part, and puts it into `format`.
    fn wrap(&mut self, format: &'static str, part: fn(&mut Self) -> Option<Id>) -> Option<Id> {
        let part = part(self)?;
        self.format(format, &[part])
    }

    /// Lets later substitutions refer to a node.
    fn substitutable(&mut self, id: Id, role: Role) -> Id {
        self.substitutions.push((id, role));
        id
    }
}
