//! A parsed C++ name. A substitution refers to an earlier node, so nodes are shared.

use std::ops::Index;

/// The most bytes in a demangled name. Substitutions let a short name expand exponentially.
pub(crate) const LONGEST_NAME: usize = 64 << 10;

/// How far parsing and printing may recurse.
pub(super) const DEEPEST: u32 = 512;

#[derive(Clone, Copy)]
pub(super) struct Id(u32);

#[derive(Clone, Copy, Default)]
pub(super) struct List {
    start: u32,
    end: u32,
}

#[derive(Clone, Copy)]
pub(super) enum Node<'a> {
    Text(&'a str),
    Number(u32),
    /// Fixed text in which each `$` stands for the next node, and each `%` for the next node as an
    /// operand, which mostly gets parentheses.
    Format(&'static str, List),
    /// Nodes with commas between them.
    Commas(List),
    /// Nodes with nothing between them.
    Sequence(List),

    /// `scope::name`
    Nested(Id, Id),
    /// `std::name`
    Std(Id),
    /// `function()::name`
    Local(Id, Id),
    /// `name<arguments>`
    Template(Id, List),
    /// A name and its ABI tag or module.
    Suffixed(Id, Id),
    /// A class such as `std::string`, and the name of its constructors.
    Abbreviation(&'static str, &'static str),
    Module(Id),
    /// The name that a class gives to its constructors.
    Constructor(Id),
    /// `operator type`
    Conversion(Id),
    Unnamed(u32),
    Closure {
        declarations: List,
        parameters: List,
        number: u32,
    },
    /// A parameter in a lambda's template head.
    Declaration {
        kind: Kind,
        text: Id,
    },
    Function {
        name: Id,
        /// What the template parameters in the signature stand for.
        arguments: Option<List>,
        signature: Signature,
    },

    Pointer(Id),
    Reference(Id, Reference),
    MemberPointer {
        class: Id,
        member: Id,
    },
    Qualified(Id, Qualifiers),
    Array {
        element: Id,
        length: Id,
    },
    FunctionType(Signature),
    Decltype(Id),

    /// It is looked up only when printed: a substitution may repeat it in another template.
    TemplateParameter {
        level: u32,
        index: u32,
    },
    Pack(List),
    Expansion(Id),
    /// The operand of a fold or of `sizeof...`, whose packs no expansion around it takes apart.
    Folded(Id),
    /// An expression that needs no parentheses as an operand.
    Primary(Id),
}

#[derive(Clone, Copy)]
pub(super) struct Signature {
    pub(super) result: Option<Id>,
    pub(super) parameters: List,
    pub(super) qualifiers: Qualifiers,
    pub(super) reference: Option<Reference>,
    /// An exception specification or an attribute.
    pub(super) suffix: Option<Id>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Type,
    Value,
    Template,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reference {
    Lvalue,
    Rvalue,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Qualifiers {
    pub(super) is_restrict: bool,
    pub(super) is_volatile: bool,
    pub(super) is_const: bool,
}

pub(super) struct Tree<'a> {
    nodes: Vec<Node<'a>>,
    lists: Vec<Id>,
}

impl<'a> Tree<'a> {
    pub(super) fn with_capacity(nodes: usize) -> Self {
        Self { nodes: Vec::with_capacity(nodes), lists: Vec::with_capacity(nodes) }
    }

    pub(super) fn add(&mut self, node: Node<'a>) -> Option<Id> {
        let id = Id(self.nodes.len().try_into().ok()?);
        self.nodes.push(node);
        Some(id)
    }

    pub(super) fn add_list(&mut self, items: &[Id]) -> Option<List> {
        let start = self.lists.len().try_into().ok()?;
        self.lists.extend_from_slice(items);
        Some(List { start, end: self.lists.len().try_into().ok()? })
    }
}

impl<'a> Index<Id> for Tree<'a> {
    type Output = Node<'a>;

    fn index(&self, id: Id) -> &Node<'a> {
        &self.nodes[id.0 as usize]
    }
}

impl Index<List> for Tree<'_> {
    type Output = [Id];

    fn index(&self, list: List) -> &[Id] {
        &self.lists[list.start as usize..list.end as usize]
    }
}
