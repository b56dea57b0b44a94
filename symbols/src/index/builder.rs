//! Collects what symbol tables and debug information say, in any order, and writes the index.
//!
//! There are three layers. *Symbols* name the outermost function at an address. *Scopes* are functions
//! and the calls inlined into them, and name what has no symbol. *Lines* give the innermost position.

use std::cmp::Reverse;
use std::mem::take;
use std::ops::Range;

use foldhash::HashSet;

use super::chains::{Chains, merge_layers};
use super::format::Binding;
use super::items::{
    Function, LocationId, Scope, ScopeId, Set, StringId, Symbol, SymbolKind, UnscopedId, intern,
    narrow, with_none,
};
use super::spans::{Cursor, Spans};
use super::{packed, unscoped};

pub(crate) struct IndexBuilder {
    strings: Set<Box<str>>,
    locations: Set<(StringId, u32)>,
    scopes: Vec<Scope>,
    /// For each unscoped function, its place in `unscoped_names`.
    unscoped: Vec<u32>,
    unscoped_names: Set<Box<str>>,
    symbol_spans: Spans<Symbol>,
    scope_spans: Spans<ScopeId>,
    line_spans: Spans<LocationId>,
    unwound: Vec<Range<u64>>,
}

impl IndexBuilder {
    pub(crate) fn new() -> Self {
        Self {
            strings: with_none(),
            locations: with_none(),
            scopes: vec![Scope::default()],
            unscoped: vec![0],
            unscoped_names: with_none(),
            symbol_spans: Spans::default(),
            scope_spans: Spans::default(),
            line_spans: Spans::default(),
            unwound: Vec::new(),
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
        self.scopes.push(Scope {
            function,
            parent,
            call,
            root,
            depth: depth + 1,
            ..Scope::default()
        });
        ScopeId(narrow(self.scopes.len() - 1))
    }

    /// A function of which only the last part of its name is known, such as `{closure#0}`.
    pub(crate) fn unscoped_function(&mut self, name: &[u8]) -> UnscopedId {
        self.unscoped.push(intern(&mut self.unscoped_names, String::from_utf8_lossy(name).into()));
        UnscopedId(narrow(self.unscoped.len() - 1))
    }

    /// Has `scope` named after `function` and the place of its code, once all lines are known.
    pub(crate) fn name_by_place(&mut self, scope: ScopeId, function: UnscopedId) {
        self.scopes[scope.0 as usize].unscoped = function;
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
        self.add_symbol_of_kind(range, name, binding, SymbolKind::Function);
    }

    /// A symbol without a size. It may lie inside a function, so it yields to a scope's name.
    pub(crate) fn add_label(&mut self, range: Range<u64>, name: &[u8], binding: Binding) {
        self.add_symbol_of_kind(range, name, binding, SymbolKind::Label);
    }

    /// Code that several functions share. It has this name, and neither lines nor inlined calls.
    pub(crate) fn add_folded(&mut self, range: Range<u64>, name: &str, binding: Binding) {
        self.add_symbol_of_kind(range, name.as_bytes(), binding, SymbolKind::Folded);
    }

    /// The functions that unwind tables describe, sorted. Those that get no name are listed.
    pub(crate) fn set_unwound(&mut self, functions: &[Range<u64>]) {
        self.unwound = functions.to_vec();
    }

    fn add_symbol_of_kind(
        &mut self,
        range: Range<u64>,
        name: &[u8],
        binding: Binding,
        kind: SymbolKind,
    ) {
        let function = Function { name: self.string(name), start_line: 0, binding };
        self.symbol_spans.add(range, Symbol { function, kind });
    }

    fn name_unscoped(&mut self, scopes: &[(u64, ScopeId)], lines: &[(u64, LocationId)]) {
        let function_of = |scope: ScopeId| self.scopes[scope.0 as usize].unscoped;
        let (mut scopes, mut lines) = (Cursor::new(scopes), Cursor::new(lines));
        let own_lines = std::iter::from_fn(|| {
            let address =
                [scopes.next_change(), lines.next_change()].into_iter().flatten().min()?;
            Some((function_of(scopes.advance(address)), lines.advance(address)))
        });
        let calls = self.scopes.iter().map(|scope| (function_of(scope.parent), scope.call));
        let seen: HashSet<_> =
            own_lines.chain(calls).filter(|(function, _)| function.0 != 0).collect();
        let lines = seen.into_iter().map(|(function, location)| {
            let (file, line) = self.locations[location.0 as usize];
            (function.0 as usize, &*self.strings[file.0 as usize], line)
        });
        let all_names = take(&mut self.unscoped_names);
        let names: Vec<_> = self.unscoped.iter().map(|&it| &*all_names[it as usize]).collect();
        let prefixes = unscoped::prefixes(&names, lines);
        let names: Vec<_> = (prefixes.into_iter().zip(names))
            .map(|(prefix, name)| self.string((prefix + name).as_bytes()))
            .collect();
        for scope in self.scopes.iter_mut().filter(|scope| scope.unscoped.0 != 0) {
            scope.function.name = names[scope.unscoped.0 as usize];
        }
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        let symbols = take(&mut self.symbol_spans).flatten(|it| it.kind == SymbolKind::Folded);
        let lines = take(&mut self.line_spans).flatten(|_| ());
        let scopes = take(&mut self.scope_spans).flatten(|scope| {
            let scope = &self.scopes[scope.0 as usize];
            (Reverse(scope.root), scope.depth)
        });
        if self.unscoped.len() > 1 {
            self.name_unscoped(&scopes, &lines);
        }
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
        let has_name = |address| {
            let before = &ranges[..ranges.partition_point(|&(start, ..)| start <= address)];
            before.last().is_some_and(|(_, scope, _)| scope.0 != 0)
        };
        self.unwound.retain(|function| !has_name(function.start));
        packed::write(&mut out, self.unwound.iter().map(|it| [it.start, it.end - it.start]));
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
