//! Whole symbols: functions, data, and what the compiler makes for them.

use super::Parser;
use crate::demangle::tree::{Id, List, Node, Signature};

impl Parser<'_> {
    pub(super) fn mangled_name(&mut self) -> Option<Id> {
        self.rest = self.rest.trim_start_matches('_');
        self.expect("Z")?;
        let mut symbol = self.encoding()?;
        if self.eat("_block_invoke") {
            self.take_while(|&it| it == b'_' || it.is_ascii_digit())?;
            symbol = self.format("invocation function for block in $", &[symbol])?;
        }
        if self.rest.is_empty() {
            return Some(symbol);
        }
        let clones = self.list_while(|parser| !parser.rest.is_empty(), Self::clone_suffix)?;
        let clones = self.add(Node::Sequence(clones))?;
        self.format("$$", &[symbol, clones])
    }

    /// A word and its numbers, such as `.isra.0`.
    fn clone_suffix(&mut self) -> Option<Id> {
        let start = self.rest;
        self.expect(".")?;
        self.take_while(|&it| it != b'.').filter(|word| !word.is_empty())?;
        while let [b'.', b'0'..=b'9'] = self.peek() {
            self.expect(".")?;
            self.take_while(|&it| it != b'.')?;
        }
        let suffix = self.text(start.strip_suffix(self.rest)?)?;
        self.format(" [clone $]", &[suffix])
    }

    pub(super) fn encoding(&mut self) -> Option<Id> {
        self.descend(|parser| match parser.peek() {
            [b'T' | b'G', _] => parser.special_name(),
            _ => parser.function_or_data(),
        })
    }

    fn function_or_data(&mut self) -> Option<Id> {
        let name = self.name()?;
        if self.is_past_parameters() {
            return Some(name.id);
        }
        let suffix = if self.eat("Ua9enable_ifI") {
            let conditions = self.commas("E", Self::template_argument)?;
            Some(self.format(" [enable_if:$]", &[conditions])?)
        } else {
            None
        };
        let result = if name.has_result { Some(self.type_()?) } else { None };
        let parameters = self.parameters(name.has_explicit_object)?;
        self.skip_constraint()?;
        let (qualifiers, reference) = (name.qualifiers, name.reference);
        let signature = Signature { result, parameters, qualifiers, reference, suffix };
        self.add(Node::Function { name: name.id, arguments: name.arguments, signature })
    }

    fn is_past_parameters(&self) -> bool {
        matches!(self.peek(), [0 | b'E' | b'Q' | b'.' | b'_', _] | [b'R' | b'O', b'E'])
    }

    pub(super) fn parameters(&mut self, mut is_explicit_object: bool) -> Option<List> {
        if self.eat("v") {
            return Some(List::default());
        }
        let parameter = |parser: &mut Self| {
            if std::mem::take(&mut is_explicit_object) {
                parser.wrap("this $", Self::type_)
            } else {
                parser.type_()
            }
        };
        let parameters = self.list_while(|parser| !parser.is_past_parameters(), parameter)?;
        (!self.tree[parameters].is_empty()).then_some(parameters)
    }

    fn special_name(&mut self) -> Option<Id> {
        match self.take(2)? {
            "TV" => self.wrap("vtable for $", Self::type_),
            "TT" => self.wrap("VTT for $", Self::type_),
            "TI" => self.wrap("typeinfo for $", Self::type_),
            "TS" => self.wrap("typeinfo name for $", Self::type_),
            "TF" => self.wrap("typeinfo fn for $", Self::type_),
            "TH" => self.wrap("TLS init function for $", Self::plain_name),
            "TW" => self.wrap("TLS wrapper function for $", Self::plain_name),
            "TA" => self.wrap("template parameter object for $", Self::template_argument),
            "TC" => {
                let whole = self.type_()?;
                self.call_offset("h")?;
                let base = self.type_()?;
                self.format("construction vtable for $-in-$", &[base, whole])
            }
            "Th" => {
                self.call_offset("h")?;
                self.wrap("non-virtual thunk to $", Self::encoding)
            }
            "Tv" => {
                self.call_offset("v")?;
                self.wrap("virtual thunk to $", Self::encoding)
            }
            "Tc" => {
                for _ in 0..2 {
                    let kind = self.take(1)?;
                    self.call_offset(kind)?;
                }
                self.wrap("covariant return thunk to $", Self::encoding)
            }
            "GV" => self.wrap("guard variable for $", Self::plain_name),
            "GR" => {
                let name = self.plain_name()?;
                // Older compilers do not number them.
                let number = if self.rest.is_empty() { 0 } else { self.index(36)? };
                let number = self.add(Node::Number(number))?;
                self.format("reference temporary #$ for $", &[number, name])
            }
            "GT" if self.eat("t") => self.wrap("transaction clone for $", Self::encoding),
            "GT" if self.eat("n") => self.wrap("non-transaction clone for $", Self::encoding),
            "GI" => self.wrap("initializer for module $", |parser| parser.module_name(None)),
            _ => None,
        }
    }

    fn call_offset(&mut self, kind: &str) -> Option<()> {
        let count = match kind {
            "h" => 1,
            "v" => 2,
            _ => return None,
        };
        (0..count).try_for_each(|_| self.offset().and_then(|()| self.expect("_")))
    }
}
