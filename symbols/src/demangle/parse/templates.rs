//! Template arguments, parameters and constraints.

use super::Parser;
use crate::demangle::tree::{Id, Kind, List, Node};

impl Parser<'_> {
    /// Whether arguments follow that belong to `name`.
    pub(super) fn has_template_arguments(&self, name: Id) -> bool {
        let is_parameter = || matches!(self.tree[name], Node::TemplateParameter { .. });
        self.peek()[0] == b'I' && !(self.is_in_conversion && is_parameter())
    }

    /// `name` with the arguments that follow, if any do.
    pub(super) fn specialized(&mut self, name: Id) -> Option<Id> {
        if !self.has_template_arguments(name) {
            return Some(name);
        }
        let arguments = self.template_arguments()?;
        self.add(Node::Template(name, arguments))
    }

    pub(super) fn template_arguments(&mut self) -> Option<List> {
        self.expect("I")?;
        let outer = std::mem::take(&mut self.is_in_conversion);
        let has_more = |parser: &mut Self| !matches!(parser.peek()[0], b'E' | b'Q');
        let arguments = self.list_while(has_more, Self::template_argument)?;
        self.skip_constraint()?;
        self.is_in_conversion = outer;
        self.expect("E").map(|()| arguments)
    }

    pub(super) fn template_argument(&mut self) -> Option<Id> {
        // The parameter's declaration only tells overloads apart.
        if self.is_at_declaration() {
            self.declaration()?;
        }
        match self.peek()[0] {
            b'X' => {
                self.take(1)?;
                let expression = self.expression()?;
                self.expect("E").map(|()| expression)
            }
            b'L' => self.expression(),
            // Older versions of GCC start a pack with `I`.
            b'J' | b'I' => self.descend(|parser| {
                parser.take(1)?;
                let items =
                    parser.list_while(|parser| !parser.eat("E"), Self::template_argument)?;
                parser.add(Node::Pack(items))
            }),
            _ => self.type_(),
        }
    }

    pub(super) fn template_parameter(&mut self) -> Option<Id> {
        self.expect("T")?;
        let level = if self.eat("L") { self.index(10)? } else { 0 };
        let index = self.index(10)?;
        self.add(Node::TemplateParameter { level, index })
    }

    /// A requires-clause is not printed, but later substitutions refer to its parts.
    pub(super) fn skip_constraint(&mut self) -> Option<()> {
        if self.eat("Q") {
            self.expression()?;
        }
        Some(())
    }

    pub(super) fn template_head(&mut self) -> Option<List> {
        let head = self.list_while(|parser| parser.is_at_declaration(), Self::declaration)?;
        self.skip_constraint().map(|()| head)
    }

    fn is_at_declaration(&self) -> bool {
        matches!(self.peek(), [b'T', b'y' | b'k' | b'n' | b't' | b'p'])
    }

    fn declaration(&mut self) -> Option<Id> {
        self.descend(|parser| {
            let is_pack = parser.eat("Tp");
            let (kind, mut text) = match parser.take(2)? {
                "Ty" => (Kind::Type, parser.text("typename")?),
                "Tk" => (Kind::Type, parser.plain_name()?),
                "Tn" => (Kind::Value, parser.type_()?),
                "Tt" => {
                    let head = parser.template_head()?;
                    parser.expect("E")?;
                    let head = parser.add(Node::Commas(head))?;
                    (Kind::Template, parser.format("template<$> class", &[head])?)
                }
                _ => return None,
            };
            if is_pack {
                text = parser.format("$...", &[text])?;
            }
            parser.add(Node::Declaration { kind, text })
        })
    }
}
