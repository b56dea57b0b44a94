//! What a template parameter stands for at the place where it is printed.

use super::Printer;
use crate::demangle::tree::{Id, Kind, List, Node};

/// An index into the printer's scopes, or none outside all templates.
pub(super) type ScopeId = Option<usize>;

#[derive(Clone, Copy)]
pub(super) enum Scope {
    /// A function template's signature. The arguments themselves belong to the scope around it.
    Function { arguments: List, outer: ScopeId },
    /// A lambda's signature, in which its own parameters have no arguments.
    Lambda { declarations: List },
}

/// The pack expansion that is being printed.
#[derive(Clone, Copy)]
pub(super) struct Expansion {
    scope: ScopeId,
    element: usize,
    /// Known once the pattern has come to a pack.
    length: Option<usize>,
}

impl Printer<'_> {
    pub(super) fn enter(&mut self, scope: Scope) -> usize {
        self.scopes.push(scope);
        self.scopes.len() - 1
    }

    /// Follows a template parameter to its argument. Any other node, and a lambda's parameter, is
    /// returned as it is.
    pub(super) fn resolve(&mut self, mut id: Id, mut scope: ScopeId) -> Option<(Id, ScopeId)> {
        loop {
            self.spend(1)?;
            let Node::TemplateParameter { level, index } = self.tree[id] else { break };
            let Scope::Function { arguments, outer } = self.scopes[scope?] else { break };
            id = *self.tree[arguments].get(index as usize).filter(|_| level == 0)?;
            if let Node::Pack(elements) = self.tree[id]
                && let Some(expansion) = self.expansion.as_mut().filter(|it| it.scope == scope)
            {
                let elements = &self.tree[elements];
                if *expansion.length.get_or_insert(elements.len()) != elements.len() {
                    return None;
                }
                id = elements.get(expansion.element).copied().unwrap_or(id);
            }
            scope = outer;
        }
        Some((id, scope))
    }

    pub(super) fn parameter(&mut self, id: Id, index: u32, scope: ScopeId) -> Option<()> {
        if let Scope::Lambda { declarations } = self.scopes[scope?] {
            return self.lambda_parameter(declarations, index);
        }
        let (argument, scope) = self.resolve(id, scope)?;
        self.print(argument, scope)
    }

    pub(super) fn lambda_parameter(&mut self, declarations: List, index: u32) -> Option<()> {
        let (prefix, number) =
            match self.tree[declarations].get(index as usize).map(|&it| self.tree[it]) {
                Some(Node::Declaration { kind: Kind::Type, .. }) => ("$T", index),
                Some(Node::Declaration { kind: Kind::Value, .. }) => ("$N", index),
                Some(Node::Declaration { kind: Kind::Template, .. }) => ("$TT", index),
                _ => ("auto:", index.checked_add(1)?),
            };
        self.write(prefix)?;
        self.write_number(number)
    }

    /// Prints the pattern once for each element of its packs.
    pub(super) fn expand(&mut self, pattern: Id, scope: ScopeId) -> Option<()> {
        let start = self.text.len();
        let outer = self.expansion.replace(Expansion { scope, element: 0, length: None });
        self.print(pattern, scope)?;
        match self.expansion?.length {
            None => self.write("...")?,
            Some(0) => self.text.truncate(start),
            length @ Some(count) => {
                for element in 1..count {
                    self.expansion = Some(Expansion { scope, element, length });
                    self.format(", $", &[pattern], scope)?;
                }
            }
        }
        self.expansion = outer;
        Some(())
    }
}
