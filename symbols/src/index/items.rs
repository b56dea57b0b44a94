//! What an index is built from.

use std::hash::Hash;

use super::format::Binding;

pub(super) type Set<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

macro_rules! id {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(pub(super) u32);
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
    /// A function whose name says nothing of where it is defined. The default is none.
    UnscopedId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub(crate) name: StringId,
    /// The line on which it is declared, or 0.
    pub(crate) start_line: u32,
    pub(crate) binding: Binding,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Symbol {
    pub(super) function: Function,
    pub(super) kind: SymbolKind,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum SymbolKind {
    #[default]
    Function,
    /// Its extent is a guess.
    Label,
    /// It stands for several functions, and scopes and lines describe at most one of them.
    Folded,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Scope {
    pub(super) function: Function,
    pub(super) unscoped: UnscopedId,
    pub(super) parent: ScopeId,
    pub(super) call: LocationId,
    pub(super) root: ScopeId,
    pub(super) depth: u32,
}

pub(super) fn with_none<T: Default + Hash + Eq>() -> Set<T> {
    std::iter::once(T::default()).collect()
}

pub(super) fn intern<T: Hash + Eq>(set: &mut Set<T>, value: T) -> u32 {
    narrow(set.insert_full(value).0)
}

pub(super) fn narrow(position: usize) -> u32 {
    position.try_into().expect("the cap on memory comes long before 2^32 items")
}
