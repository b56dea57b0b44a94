//! Merges symbols, scopes and lines into one chain of frames for each address.

use super::items::{
    Function, FunctionId, LocationId, Scope, ScopeId, Set, StringId, Symbol, SymbolKind, intern,
    with_none,
};
use super::spans::Cursor;

pub(super) fn merge_layers(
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
        let symbol = symbols.advance(address);
        let described = (scopes.advance(address), lines.advance(address));
        let (scope, line) =
            if symbol.kind == SymbolKind::Folded { Default::default() } else { described };
        let (scope, line) = chains.under_symbol(scope, symbol).at(line);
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
pub(super) struct Chains<'a> {
    collected: &'a [Scope],
    /// For each collected scope, the symbol that it was last seen under and what that gave.
    last_seen: Vec<Option<(Symbol, Written)>>,
    pub(super) functions: Set<Function>,
    pub(super) scopes: Set<(FunctionId, ScopeId, LocationId)>,
}

impl<'a> Chains<'a> {
    pub(super) fn new(collected: &'a [Scope]) -> Self {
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
        let yields = symbol.kind == SymbolKind::Label && function.name != StringId::default();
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
