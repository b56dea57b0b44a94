//! Expressions, as in `decltype`, template arguments and constraints.

use super::{Parser, operators};
use crate::demangle::tree::{Id, Node};

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Option<Id> {
        self.descend(|parser| match parser.rest.as_bytes() {
            [b'L', ..] => parser.primary(),
            [b'T', ..] => {
                let parameter = parser.template_parameter()?;
                parser.specialized(parameter)
            }
            [b'f', b'p', ..] | [b'f', b'L', b'0'..=b'9', ..] => parser.function_parameter(),
            [b'0'..=b'9', ..] | [b's', b'r', ..] | [b'o' | b'd', b'n', ..] => {
                parser.unresolved_name()
            }
            [b'u', ..] => {
                parser.take(1)?;
                let name = parser.source_name()?;
                let arguments = parser.commas("E", Self::template_argument)?;
                parser.format("$($)", &[name, arguments])
            }
            _ => parser.operation(),
        })
    }

    fn operation(&mut self) -> Option<Id> {
        let (type_, expression) = (Self::type_, Self::expression);
        let arguments = |parser: &mut Self| parser.commas("E", Self::expression);
        match self.take(2)? {
            "gs" => self.wrap("::$", expression),
            "cl" => self.pair("%($)", expression, arguments),
            "cp" => self.pair("($)($)", Self::base_unresolved_name, arguments),
            "ix" => self.pair("%[$]", expression, expression),
            "dt" => self.pair("%.$", expression, Self::member),
            "pt" => self.pair("%->$", expression, Self::member),
            "gt" => self.pair("(($)>($))", expression, expression),
            "qu" => {
                let parts = [self.expression()?, self.expression()?, self.expression()?];
                self.format("%?% : %", &parts)
            }
            "pp" if !self.eat("_") => self.wrap("%++", expression),
            "mm" if !self.eat("_") => self.wrap("%--", expression),
            "cv" => {
                let target = self.type_()?;
                let (format, operand) = if self.eat("_") {
                    ("$($)", arguments(self)?)
                } else {
                    ("($)($)", self.expression()?)
                };
                self.format(format, &[target, operand])
            }
            "dc" => self.pair("dynamic_cast<$>($)", type_, expression),
            "sc" => self.pair("static_cast<$>($)", type_, expression),
            "cc" => self.pair("const_cast<$>($)", type_, expression),
            "rc" => self.pair("reinterpret_cast<$>($)", type_, expression),
            "tl" => self.pair("${$}", type_, arguments),
            "il" => self.wrap("{$}", arguments),
            "di" => self.pair(".$$", Self::source_name, Self::designated),
            "dx" => self.pair("[$]$", expression, Self::designated),
            "dX" => {
                let parts = [self.expression()?, self.expression()?, self.designated()?];
                self.format("[$ ... $]$", &parts)
            }
            "nw" => self.new_expression("new ($) $$"),
            "na" => self.new_expression("new[] ($) $$"),
            "dl" => self.wrap("delete $", expression),
            "da" => self.wrap("delete[] $", expression),
            "ti" => self.wrap("typeid ($)", type_),
            "te" => self.wrap("typeid ($)", expression),
            "st" => self.wrap("sizeof ($)", type_),
            "sz" => self.wrap("sizeof ($)", expression),
            "at" => self.wrap("alignof ($)", type_),
            "az" => self.wrap("alignof ($)", expression),
            "nx" => self.wrap("noexcept ($)", expression),
            "aw" => self.wrap("co_await %", expression),
            "tw" => self.wrap("throw $", expression),
            "tr" => self.text("throw"),
            "sZ" => self.wrap("sizeof...($)", Self::whole_pack),
            "sP" => self.wrap("sizeof...($)", |parser| parser.commas("E", Self::template_argument)),
            "sp" => {
                let pattern = self.expression()?;
                self.add(Node::Expansion(pattern))
            }
            code @ ("fl" | "fr" | "fL" | "fR") => self.fold(code),
            "so" => self.subobject(),
            "mc" => {
                let cast = self.pair("($)($)", type_, expression)?;
                self.offset()?;
                self.expect("E").map(|()| cast)
            }
            "rq" => self.wrap("requires {$ }", Self::requirements),
            "rQ" => {
                let parameters = |parser: &mut Self| parser.commas("_", Self::type_);
                self.pair("requires ($) {$ }", parameters, Self::requirements)
            }
            code => self.plain_operation(code),
        }
    }

    fn plain_operation(&mut self, code: &str) -> Option<Id> {
        if let Some(symbol) = operators::unary(code) {
            let parts = [self.text(symbol)?, self.expression()?];
            return self.format("$%", &parts);
        }
        let symbol = operators::binary(code)?;
        let parts = [self.expression()?, self.text(symbol)?, self.expression()?];
        self.format("%$%", &parts)
    }

    fn pair(
        &mut self,
        format: &'static str,
        first: fn(&mut Self) -> Option<Id>,
        second: fn(&mut Self) -> Option<Id>,
    ) -> Option<Id> {
        let parts = [first(self)?, second(self)?];
        self.format(format, &parts)
    }

    fn member(&mut self) -> Option<Id> {
        // GCC gives the whole name of a member that it has resolved.
        let name = if self.peek()[0] == b'L' { self.primary()? } else { self.unresolved_name()? };
        match self.tree[name] {
            Node::Template(..) => self.format("($)", &[name]),
            _ => Some(name),
        }
    }

    /// What follows a designator: a further one, or the value.
    fn designated(&mut self) -> Option<Id> {
        match self.peek() {
            [b'd', b'i' | b'x' | b'X'] => self.expression(),
            _ => self.wrap(" = $", Self::expression),
        }
    }

    fn new_expression(&mut self, format: &'static str) -> Option<Id> {
        let (placement, type_) = (self.commas("_", Self::expression)?, self.type_()?);
        let initializer = if self.eat("E") {
            self.text("")?
        } else if self.eat("pi") {
            self.wrap("($)", |parser| parser.commas("E", Self::expression))?
        } else {
            self.expression()?
        };
        self.format(format, &[placement, type_, initializer])
    }

    /// An operand whose packs are not those of an expansion around it.
    fn whole_pack(&mut self) -> Option<Id> {
        let is_primary = matches!(self.peek(), [b'f', b'p']);
        let operand = self.expression()?;
        if is_primary { Some(operand) } else { self.add(Node::Folded(operand)) }
    }

    fn fold(&mut self, code: &str) -> Option<Id> {
        let symbol = operators::binary(self.take(2)?)?;
        let (symbol, first) = (self.text(symbol)?, self.whole_pack()?);
        match code {
            "fl" => self.format("(...$%)", &[symbol, first]),
            "fr" => self.format("(%$...)", &[first, symbol]),
            _ => {
                let second = self.whole_pack()?;
                self.format("(%$...$%)", &[first, symbol, symbol, second])
            }
        }
    }

    fn subobject(&mut self) -> Option<Id> {
        let (type_, object) = (self.type_()?, self.expression()?);
        let offset = self.signed(u8::is_ascii_digit, "0")?;
        // Which member of each union on the way, and whether it is one past the end.
        while self.eat("_") {
            self.offset()?;
        }
        self.eat("p");
        self.expect("E")?;
        self.format("$.<$ at offset $>", &[object, type_, offset])
    }

    fn requirements(&mut self) -> Option<Id> {
        let requirements = self.list_while(|parser| !parser.eat("E"), Self::requirement)?;
        self.add(Node::Sequence(requirements))
    }

    fn requirement(&mut self) -> Option<Id> {
        match self.take(1)? {
            "T" => self.wrap(" typename $;", Self::type_),
            "Q" => self.wrap(" requires $;", Self::expression),
            "X" => {
                let expression = self.expression()?;
                match (self.eat("N"), self.eat("R")) {
                    (false, false) => self.format(" $;", &[expression]),
                    (true, false) => self.format(" {$} noexcept;", &[expression]),
                    (is_noexcept, true) => {
                        let format = if is_noexcept { " {$} noexcept -> $;" } else { " {$} -> $;" };
                        let concept = self.plain_name()?;
                        self.format(format, &[expression, concept])
                    }
                }
            }
            _ => None,
        }
    }

    fn function_parameter(&mut self) -> Option<Id> {
        let parameter = if self.eat("fpT") {
            self.text("this")?
        } else {
            if self.eat("fL") {
                self.number()?;
                self.expect("p")?;
            } else {
                self.expect("fp")?;
            }
            self.qualifiers();
            let number = self.ordinal()?;
            let number = self.add(Node::Number(number))?;
            self.format("{parm#$}", &[number])?
        };
        self.add(Node::Primary(parameter))
    }

    fn primary(&mut self) -> Option<Id> {
        self.expect("L")?;
        let primary = if self.eat("_Z") {
            let entity = self.encoding()?;
            self.add(Node::Primary(entity))?
        } else {
            self.literal()?
        };
        self.expect("E").map(|()| primary)
    }

    fn literal(&mut self) -> Option<Id> {
        for (code, text) in [("b0", "false"), ("b1", "true"), ("Dn0", "nullptr"), ("Dn", "nullptr")]
        {
            if self.eat(code) {
                return self.text(text);
            }
        }
        let code = self.peek();
        let type_ = self.type_()?;
        let value = self.signed(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f' | b'_'), "")?;
        match code {
            [b'i', _] => Some(value),
            [b'f' | b'd' | b'e' | b'g', _] | [b'D', b'F'] => self.format("($)[$]", &[type_, value]),
            _ => self.format("($)$", &[type_, value]),
        }
    }

    fn signed(&mut self, is_digit: fn(&u8) -> bool, default: &'static str) -> Option<Id> {
        let is_negative = self.eat("n");
        let digits = self.take_while(is_digit)?;
        let value = self.text(if digits.is_empty() { default } else { digits })?;
        if is_negative { self.format("-$", &[value]) } else { Some(value) }
    }
}
