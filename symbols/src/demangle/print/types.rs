//! Types in the syntax of declarators, where `void (*` and `)(int)` enclose whatever is derived further.

use super::Printer;
use super::scopes::ScopeId;
use crate::demangle::tree::{Id, Node, Qualifiers, Reference, Signature};

impl<'a> Printer<'a> {
    pub(super) fn compound_type(&mut self, id: Id, scope: ScopeId) -> Option<()> {
        if let Node::FunctionType(signature @ Signature { result: Some(result), .. }) =
            self.tree[id]
            && self.is_nested_name(result, scope)?
        {
            self.print(result, scope)?;
            return self.after_name(&signature, scope);
        }
        if self.left(id, scope)? { self.right(id, scope) } else { Some(()) }
    }

    /// Such a result has no space after it: `a::Error(int)`, but `void (int)`.
    fn is_nested_name(&mut self, id: Id, scope: ScopeId) -> Option<bool> {
        let (mut id, _) = self.resolve(id, scope)?;
        if let Node::Template(name, _) = self.tree[id] {
            id = name;
        }
        Some(matches!(self.tree[id], Node::Nested(..)))
    }

    /// Returns whether the type also has a right part.
    fn left(&mut self, id: Id, scope: ScopeId) -> Option<bool> {
        let (id, scope) = self.resolve(id, scope)?;
        self.descend(|printer| match printer.tree[id] {
            Node::Pointer(target) => {
                let has_right = printer.open(target, scope)?;
                printer.write("*").map(|()| has_right)
            }
            Node::Reference(target, kind) => {
                let (target, scope, kind) = printer.collapse(target, scope, kind)?;
                let has_right = printer.open(target, scope)?;
                printer.write(ampersands(kind)).map(|()| has_right)
            }
            Node::MemberPointer { class, member } => {
                let has_right = printer.open(member, scope)?;
                let format = if printer.text.ends_with('(') { "$::*" } else { " $::*" };
                printer.format(format, &[class], scope).map(|()| has_right)
            }
            Node::Qualified(inner, qualifiers) => {
                let has_right = printer.left(inner, scope)?;
                // The language ignores them on a function, which `T` may stand for.
                if !matches!(printer.unqualified(inner, scope)?, Node::FunctionType(_)) {
                    printer.qualifiers(qualifiers)?;
                }
                Some(has_right)
            }
            Node::Array { element, .. } => printer.left(element, scope).map(|_| true),
            Node::FunctionType(signature) => {
                if !printer.left(signature.result?, scope)? {
                    printer.write(" ")?;
                }
                Some(true)
            }
            _ => printer.node(id, scope).map(|()| false),
        })
    }

    fn right(&mut self, id: Id, scope: ScopeId) -> Option<()> {
        let (id, scope) = self.resolve(id, scope)?;
        self.descend(|printer| match printer.tree[id] {
            Node::Pointer(target) | Node::MemberPointer { member: target, .. } => {
                printer.close(target, scope)
            }
            Node::Reference(target, kind) => {
                let (target, scope, _) = printer.collapse(target, scope, kind)?;
                printer.close(target, scope)
            }
            Node::Qualified(inner, _) => printer.right(inner, scope),
            Node::Array { element, length } => {
                let format = if printer.text.ends_with(']') { "[$]" } else { " [$]" };
                printer.format(format, &[length], scope)?;
                printer.right(element, scope)
            }
            Node::FunctionType(signature) => {
                printer.after_name(&signature, scope)?;
                printer.right(signature.result?, scope)
            }
            _ => Some(()),
        })
    }

    /// The left part of what a pointer or reference refers to.
    fn open(&mut self, target: Id, scope: ScopeId) -> Option<bool> {
        let has_right = self.left(target, scope)?;
        match self.unqualified(target, scope)? {
            Node::FunctionType(_) => self.write("(")?,
            Node::Array { .. } => self.write(" (")?,
            _ => {}
        }
        Some(has_right)
    }

    fn close(&mut self, target: Id, scope: ScopeId) -> Option<()> {
        if let Node::FunctionType(_) | Node::Array { .. } = self.unqualified(target, scope)? {
            self.write(")")?;
        }
        self.right(target, scope)
    }

    fn unqualified(&mut self, mut id: Id, mut scope: ScopeId) -> Option<Node<'a>> {
        loop {
            (id, scope) = self.resolve(id, scope)?;
            match self.tree[id] {
                Node::Qualified(inner, _) => id = inner,
                node => return Some(node),
            }
        }
    }

    /// A reference to a reference is one reference, and `&&` only if both are.
    fn collapse(
        &mut self,
        mut target: Id,
        mut scope: ScopeId,
        mut kind: Reference,
    ) -> Option<(Id, ScopeId, Reference)> {
        loop {
            (target, scope) = self.resolve(target, scope)?;
            let Node::Reference(inner, inner_kind) = self.tree[target] else {
                return Some((target, scope, kind));
            };
            target = inner;
            if inner_kind == Reference::Lvalue {
                kind = inner_kind;
            }
        }
    }

    /// A function's parameters, and all that follows them.
    pub(super) fn after_name(&mut self, signature: &Signature, scope: ScopeId) -> Option<()> {
        self.write("(")?;
        self.commas(signature.parameters, scope)?;
        self.write(")")?;
        self.qualifiers(signature.qualifiers)?;
        if let Some(kind) = signature.reference {
            self.write(" ")?;
            self.write(ampersands(kind))?;
        }
        signature.suffix.map_or(Some(()), |suffix| self.print(suffix, scope))
    }

    fn qualifiers(&mut self, qualifiers: Qualifiers) -> Option<()> {
        let Qualifiers { is_restrict, is_volatile, is_const } = qualifiers;
        [(is_const, " const"), (is_volatile, " volatile"), (is_restrict, " restrict")]
            .into_iter()
            .filter(|&(is_set, _)| is_set)
            .try_for_each(|(_, word)| self.write(word))
    }
}

fn ampersands(kind: Reference) -> &'static str {
    match kind {
        Reference::Lvalue => "&",
        Reference::Rvalue => "&&",
    }
}
