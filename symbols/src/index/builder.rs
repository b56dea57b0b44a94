//! Collects what symbol tables and debug information say, in any order, and writes the index.
//!
//! There are three layers. *Symbols* name the outermost function at an address. *Scopes* are functions
//! and the calls inlined into them, and name what has no symbol. *Lines* give the innermost position.

use std::cmp::Reverse;
use std::hash::Hash;
use std::ops::Range;

use super::format::Binding;
use super::packed;
use super::spans::{Cursor, Spans};

type Set<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

macro_rules! id {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(u32);
    )*};
}

id! {
    /// A name or a path. The default is the empty string.
    StringId,
    /// A file and a line. The default is "unknown".
    LocationId,
    /// A function, together with the chain of calls through which it was inlined.
    ScopeId,
    FunctionId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub(crate) name: StringId,
    /// The line on which it is declared, or 0.
    pub(crate) start_line: u32,
    pub(crate) binding: Binding,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Symbol {
    function: Function,
    /// Its extent is a guess.
    is_label: bool,
}

#[derive(Clone, Copy, Default)]
struct Scope {
    function: Function,
    parent: ScopeId,
    call: LocationId,
    root: ScopeId,
    depth: u32,
}

pub(crate) struct IndexBuilder {
    strings: Set<Box<str>>,
    locations: Set<(StringId, u32)>,
    scopes: Vec<Scope>,
    symbol_spans: Spans<Symbol>,
    scope_spans: Spans<ScopeId>,
    line_spans: Spans<LocationId>,
}

impl IndexBuilder {
    pub(crate) fn new() -> Self {
        Self {
            strings: with_none(),
            locations: with_none(),
            scopes: vec![Scope::default()],
            symbol_spans: Spans::default(),
            scope_spans: Spans::default(),
            line_spans: Spans::default(),
        }
    }

    pub(crate) fn string(&mut self, text: &[u8]) -> StringId {
        let text = String::from_utf8_lossy(text);
        StringId(match self.strings.get_index_of(&*text) {
            Some(position) => narrow(position),
            None => intern(&mut self.strings, text.into()),
        })
    }

    pub(crate) fn location(&mut self, file: StringId, line: u32) -> LocationId {
        LocationId(intern(&mut self.locations, (file, line)))
    }

    /// A function that was compiled on its own.
    pub(crate) fn function_scope(&mut self, function: Function) -> ScopeId {
        let root = ScopeId(narrow(self.scopes.len()));
        self.scopes.push(Scope { function, root, ..Scope::default() });
        root
    }

    /// `function`, inlined into `parent` by the call at `call`.
    pub(crate) fn inlined_scope(
        &mut self,
        function: Function,
        parent: ScopeId,
        call: LocationId,
    ) -> ScopeId {
        let Scope { root, depth, .. } = self.scopes[parent.0 as usize];
        if depth + 1 >= super::DEEPEST_CHAIN {
            return parent;
        }
        self.scopes.push(Scope { function, parent, call, root, depth: depth + 1 });
        ScopeId(narrow(self.scopes.len() - 1))
    }

    /// Where scopes overlap, the function that was made first wins, and within it the deepest scope.
    pub(crate) fn add_scope(&mut self, range: Range<u64>, scope: ScopeId) {
        self.scope_spans.add(range, scope);
    }

    pub(crate) fn add_line(&mut self, range: Range<u64>, location: LocationId) {
        self.line_spans.add(range, location);
    }

    /// Where symbols overlap, the one that starts last wins.
    pub(crate) fn add_symbol(&mut self, range: Range<u64>, name: &[u8], binding: Binding) {
        let function = Function { name: self.string(name), start_line: 0, binding };
        self.symbol_spans.add(range, Symbol { function, is_label: false });
    }

    /// A symbol without a size. It may lie inside a function, so it yields to a scope's name.
    pub(crate) fn add_label(&mut self, range: Range<u64>, name: &[u8], binding: Binding) {
        let function = Function { name: self.string(name), start_line: 0, binding };
        self.symbol_spans.add(range, Symbol { function, is_label: true });
    }

    pub(crate) fn finish(self) -> Vec<u8> {
        let symbols = self.symbol_spans.flatten(|_| ());
        let lines = self.line_spans.flatten(|_| ());
        let scopes = self.scope_spans.flatten(|scope| {
            let scope = &self.scopes[scope.0 as usize];
            (Reverse(scope.root), scope.depth)
        });
        let mut chains = Chains::new(&self.scopes);
        let ranges = merge_layers(
            Cursor::new(&symbols),
            Cursor::new(&scopes),
            Cursor::new(&lines),
            &mut chains,
        );

        let mut out = Vec::new();
        packed::write(&mut out, ranges.iter().map(|&(start, ..)| [start]));
        packed::write(
            &mut out,
            ranges.iter().map(|(_, scope, location)| [scope.0, location.0].map(u64::from)),
        );
        packed::write(
            &mut out,
            chains
                .scopes
                .iter()
                .map(|(function, parent, call)| [function.0, parent.0, call.0].map(u64::from)),
        );
        packed::write(
            &mut out,
            chains
                .functions
                .iter()
                .map(|it| [it.name.0.into(), it.start_line.into(), it.binding as u64]),
        );
        packed::write(
            &mut out,
            self.locations.iter().map(|(file, line)| [file.0, *line].map(u64::from)),
        );
        let ends = self.strings.iter().scan(0, |end, text| {
            *end += text.len() as u64;
            Some([*end])
        });
        packed::write(&mut out, ends);
        for text in &self.strings {
            out.extend_from_slice(text.as_bytes());
        }
        out
    }
}

fn merge_layers(
    mut symbols: Cursor<'_, Symbol>,
    mut scopes: Cursor<'_, ScopeId>,
    mut lines: Cursor<'_, LocationId>,
    chains: &mut Chains<'_>,
) -> Vec<(u64, ScopeId, LocationId)> {
    let mut ranges = Vec::new();
    let mut previous = Default::default();
    while let Some(address) = [symbols.next_change(), scopes.next_change(), lines.next_change()]
        .into_iter()
        .flatten()
        .min()
    {
        let (scope, line) = chains
            .under_symbol(scopes.advance(address), symbols.advance(address))
            .at(lines.advance(address));
        // Line tables also cover the padding between functions.
        let current = if scope == ScopeId::default() { Default::default() } else { (scope, line) };
        if current != previous {
            ranges.push((address, current.0, current.1));
            previous = current;
        }
    }
    ranges
}

#[derive(Clone, Copy)]
struct Written {
    scope: ScopeId,
    /// A function without a name is left out. Its caller then stands at the call, not at its lines.
    hidden_call: Option<LocationId>,
}

impl Written {
    fn at(self, location: LocationId) -> (ScopeId, LocationId) {
        (self.scope, self.hidden_call.unwrap_or(location))
    }
}

/// The scopes that are written: those in use, each once, with a symbol's name at the root.
struct Chains<'a> {
    collected: &'a [Scope],
    /// For each collected scope, the symbol that it was last seen under and what that gave.
    last_seen: Vec<Option<(Symbol, Written)>>,
    functions: Set<Function>,
    scopes: Set<(FunctionId, ScopeId, LocationId)>,
}

impl<'a> Chains<'a> {
    fn new(collected: &'a [Scope]) -> Self {
        Self {
            collected,
            last_seen: vec![None; collected.len()],
            functions: with_none(),
            scopes: with_none(),
        }
    }

    fn under_symbol(&mut self, id: ScopeId, symbol: Symbol) -> Written {
        if let Some((seen, written)) = self.last_seen[id.0 as usize]
            && seen == symbol
        {
            return written;
        }
        let Scope { mut function, parent, call, depth, .. } = self.collected[id.0 as usize];
        let (parent, call) =
            if depth > 0 { self.under_symbol(parent, symbol).at(call) } else { (parent, call) };
        let yields = symbol.is_label && function.name != StringId::default();
        if depth == 0 && symbol.function.name != StringId::default() && !yields {
            function = Function { start_line: function.start_line, ..symbol.function };
        }
        let written = if function.name == StringId::default() {
            Written { scope: parent, hidden_call: Some(call) }
        } else {
            let function = FunctionId(intern(&mut self.functions, function));
            Written {
                scope: ScopeId(intern(&mut self.scopes, (function, parent, call))),
                hidden_call: None,
            }
        };
        self.last_seen[id.0 as usize] = Some((symbol, written));
        written
    }
}

fn with_none<T: Default + Hash + Eq>() -> Set<T> {
    std::iter::once(T::default()).collect()
}

fn intern<T: Hash + Eq>(set: &mut Set<T>, value: T) -> u32 {
    narrow(set.insert_full(value).0)
}

fn narrow(position: usize) -> u32 {
    position.try_into().expect("the cap on memory comes long before 2^32 items")
}
