//! Writes a tree out as text, mostly as GNU's tools spell it.

mod scopes;
mod types;

use scopes::{Expansion, Scope, ScopeId};

use super::tree::{DEEPEST, Id, LONGEST_NAME, List, Node, Signature, Tree};

/// Nodes visited plus bytes written. An empty pack costs work and leaves no text.
const MOST_WORK: usize = 16 * LONGEST_NAME;

pub(super) fn text(tree: &Tree<'_>, root: Id) -> Option<String> {
    let mut printer = Printer {
        tree,
        text: String::with_capacity(256),
        work_left: MOST_WORK,
        depth: 0,
        scopes: Vec::new(),
        conversion_scope: None,
        expansion: None,
        empty_pack_at: 0,
    };
    printer.print(root, None)?;
    Some(printer.text)
}

struct Printer<'a> {
    tree: &'a Tree<'a>,
    text: String,
    work_left: usize,
    depth: u32,
    scopes: Vec<Scope>,
    /// That of the function whose name is being printed: `operator T` has a parameter in its name.
    conversion_scope: ScopeId,
    expansion: Option<Expansion>,
    /// Where in the text the latest was. After one, `> >` is spelled `>>`.
    empty_pack_at: usize,
}

impl Printer<'_> {
    fn spend(&mut self, work: usize) -> Option<()> {
        self.work_left = self.work_left.checked_sub(work)?;
        Some(())
    }

    fn write(&mut self, text: &str) -> Option<()> {
        self.spend(text.len())?;
        (self.text.len() + text.len() <= LONGEST_NAME).then(|| self.text.push_str(text))
    }

    fn write_number(&mut self, number: u32) -> Option<()> {
        self.write(&number.to_string())
    }

    /// Every recursion passes through this.
    fn descend<T>(&mut self, print: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.spend(1).filter(|()| self.depth < DEEPEST)?;
        self.depth += 1;
        let printed = print(self);
        self.depth -= 1;
        printed
    }

    fn print(&mut self, id: Id, scope: ScopeId) -> Option<()> {
        self.descend(|printer| printer.node(id, scope))
    }

    fn node(&mut self, id: Id, scope: ScopeId) -> Option<()> {
        let tree = self.tree;
        match tree[id] {
            Node::Text(text) | Node::Abbreviation(text, _) => self.write(text),
            Node::Number(number) => self.write_number(number),
            Node::Format(format, parts) => self.format(format, &tree[parts], scope),
            Node::Commas(items) | Node::Pack(items) => self.commas(items, scope),
            Node::Sequence(items) => tree[items].iter().try_for_each(|&it| self.print(it, scope)),
            Node::Nested(outer, name) | Node::Local(outer, name) => {
                self.print(outer, scope)?;
                self.write("::")?;
                self.print(name, scope)
            }
            Node::Std(name) => {
                self.write("std::")?;
                self.print(name, scope)
            }
            Node::Template(name, arguments) => self.template(name, arguments, scope),
            Node::Suffixed(name, suffix) => self.format("$$", &[name, suffix], scope),
            Node::Module(inner) | Node::Primary(inner) | Node::Declaration { text: inner, .. } => {
                self.print(inner, scope)
            }
            Node::Constructor(class) => self.constructor(class, scope),
            Node::Conversion(target) => {
                self.format("operator $", &[target], self.conversion_scope.or(scope))
            }
            Node::Unnamed(number) => self.write(&format!("{{unnamed type#{number}}}")),
            Node::Closure { declarations, parameters, number } => {
                self.closure(declarations, parameters, number)
            }
            Node::Function { name, arguments, signature } => {
                self.function(name, arguments, &signature, scope)
            }
            Node::Decltype(expression) => self.format("decltype ($)", &[expression], scope),
            Node::TemplateParameter { index, .. } => self.parameter(id, index, scope),
            Node::Expansion(pattern) => self.expand(pattern, scope),
            Node::Folded(operand) => {
                let outer = self.expansion.take();
                self.print(operand, scope)?;
                self.expansion = outer;
                Some(())
            }
            Node::Pointer(_)
            | Node::Reference(..)
            | Node::MemberPointer { .. }
            | Node::Qualified(..)
            | Node::Array { .. }
            | Node::FunctionType(_) => self.compound_type(id, scope),
        }
    }

    fn format(&mut self, mut format: &str, parts: &[Id], scope: ScopeId) -> Option<()> {
        for &part in parts {
            let (text, rest) =
                format.split_at(format.bytes().position(|it| matches!(it, b'$' | b'%'))?);
            self.write(text)?;
            if rest.starts_with('%') && !matches!(self.tree[part], Node::Primary(_)) {
                self.write("(")?;
                self.print(part, scope)?;
                self.write(")")?;
            } else {
                self.print(part, scope)?;
            }
            format = &rest[1..];
        }
        self.write(format)
    }

    fn commas(&mut self, items: List, scope: ScopeId) -> Option<()> {
        let (tree, start) = (self.tree, self.text.len());
        for &item in &tree[items] {
            let before_comma = self.text.len();
            if before_comma > start {
                self.write(", ")?;
            }
            let before_item = self.text.len();
            self.print(item, scope)?;
            if self.text.len() == before_item {
                self.text.truncate(before_comma);
                self.empty_pack_at = before_comma;
            }
        }
        Some(())
    }

    fn template(&mut self, name: Id, arguments: List, scope: ScopeId) -> Option<()> {
        self.print(name, scope)?;
        self.write(if self.text.ends_with('<') { " <" } else { "<" })?;
        self.commas(arguments, scope)?;
        let is_spaced = self.text.ends_with('>') && self.empty_pack_at != self.text.len();
        self.write(if is_spaced { " >" } else { ">" })
    }

    fn constructor(&mut self, mut class: Id, mut scope: ScopeId) -> Option<()> {
        loop {
            (class, scope) = self.resolve(class, scope)?;
            class = match self.tree[class] {
                Node::Nested(outer, name) if matches!(self.tree[name], Node::Unnamed(_)) => outer,
                Node::Nested(_, name)
                | Node::Local(_, name)
                | Node::Std(name)
                | Node::Template(name, _)
                | Node::Suffixed(name, _) => name,
                Node::Abbreviation(_, name) => return self.write(name),
                _ => return self.print(class, scope),
            };
        }
    }

    fn function(
        &mut self,
        name: Id,
        arguments: Option<List>,
        signature: &Signature,
        outer: ScopeId,
    ) -> Option<()> {
        let scope = arguments
            .map_or(outer, |arguments| Some(self.enter(Scope::Function { arguments, outer })));
        if let Some(result) = signature.result {
            self.print(result, scope)?;
            self.write(" ")?;
        }
        let conversion_scope = std::mem::replace(&mut self.conversion_scope, scope);
        self.print(name, outer)?;
        self.conversion_scope = conversion_scope;
        self.after_name(signature, scope)
    }

    fn closure(&mut self, declarations: List, parameters: List, number: u32) -> Option<()> {
        let (tree, scope) = (self.tree, Some(self.enter(Scope::Lambda { declarations })));
        self.write("{lambda")?;
        for (index, &declaration) in (0..).zip(&tree[declarations]) {
            self.format(if index == 0 { "<$ " } else { ", $ " }, &[declaration], scope)?;
            self.lambda_parameter(declarations, index)?;
        }
        self.write(if tree[declarations].is_empty() { "(" } else { ">(" })?;
        self.commas(parameters, scope)?;
        self.write(")#")?;
        self.write_number(number)?;
        self.write("}")
    }
}
