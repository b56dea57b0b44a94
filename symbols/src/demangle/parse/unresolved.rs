//! Names in expressions that depend on a template parameter, such as `T::value`.

use super::{Dialect, Parser, Role};
use crate::demangle::tree::{Id, Node};

impl Parser<'_> {
    pub(super) fn unresolved_name(&mut self) -> Option<Id> {
        if self.eat("gs") {
            return self.wrap("::$", |parser| parser.descend(Self::unresolved_name));
        }
        if !self.eat("sr") {
            return self.base_unresolved_name();
        }
        let (scope, name) = (self.unresolved_scope()?, self.base_unresolved_name()?);
        self.format("$::$", &[scope, name])
    }

    fn unresolved_scope(&mut self) -> Option<Id> {
        if !matches!(self.peek()[0], b'N' | b'0'..=b'9') || self.dialect() == Dialect::Gcc {
            return self.type_();
        }
        let mut scope = if self.eat("N") { self.unresolved_type()? } else { self.simple_id()? };
        while !self.eat("E") {
            let level = self.simple_id()?;
            scope = self.format("$::$", &[scope, level])?;
        }
        Some(scope)
    }

    /// A template parameter, a `decltype`, or the argument that clang has put in for a parameter.
    /// GCC mostly has a namespace here, and this is what tells the two apart.
    fn unresolved_type(&mut self) -> Option<Id> {
        if matches!(self.peek()[0], b'T' | b'D') {
            return self.type_();
        }
        self.expect("S")?;
        let index = self.index(36)?;
        let (id, role) = *self.substitutions.get(index as usize)?;
        match self.tree[id] {
            Node::TemplateParameter { .. } if self.has_template_arguments(id) => {
                let specialized = self.specialized(id)?;
                Some(self.substitutable(specialized, Role::Type))
            }
            Node::TemplateParameter { .. } | Node::Decltype(_) => Some(id),
            _ => (role == Role::Type).then_some(id),
        }
    }

    pub(super) fn base_unresolved_name(&mut self) -> Option<Id> {
        if self.eat("dn") {
            let is_named = self.peek()[0].is_ascii_digit();
            return self.wrap("~$", if is_named { Self::simple_id } else { Self::type_ });
        }
        if self.peek()[0].is_ascii_digit() {
            return self.simple_id();
        }
        // Older versions of GCC leave it out.
        self.eat("on");
        let operator = self.operator_name()?;
        self.specialized(operator)
    }

    pub(super) fn simple_id(&mut self) -> Option<Id> {
        let name = self.source_name()?;
        let name = self.abi_tags(name)?;
        self.specialized(name)
    }
}
