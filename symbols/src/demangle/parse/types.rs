//! Types. Nearly all but the built-in ones can be substituted.

use super::{Parser, Role};
use crate::demangle::tree::{Id, Node, Qualifiers, Reference, Signature};

/// The name of a built-in type, and the length of its code.
fn builtin(code: [u8; 2]) -> Option<(&'static str, usize)> {
    let name = match code {
        [b'v', _] => "void",
        [b'w', _] => "wchar_t",
        [b'b', _] => "bool",
        [b'c', _] => "char",
        [b'a', _] => "signed char",
        [b'h', _] => "unsigned char",
        [b's', _] => "short",
        [b't', _] => "unsigned short",
        [b'i', _] => "int",
        [b'j', _] => "unsigned int",
        [b'l', _] => "long",
        [b'm', _] => "unsigned long",
        [b'x', _] => "long long",
        [b'y', _] => "unsigned long long",
        [b'n', _] => "__int128",
        [b'o', _] => "unsigned __int128",
        [b'f', _] => "float",
        [b'd', _] => "double",
        [b'e', _] => "long double",
        [b'g', _] => "__float128",
        [b'z', _] => "...",
        [b'D', b'f'] => "decimal32",
        [b'D', b'd'] => "decimal64",
        [b'D', b'e'] => "decimal128",
        [b'D', b'h'] => "half",
        [b'D', b'u'] => "char8_t",
        [b'D', b's'] => "char16_t",
        [b'D', b'i'] => "char32_t",
        [b'D', b'a'] => "auto",
        [b'D', b'c'] => "decltype(auto)",
        [b'D', b'n'] => "std::nullptr_t",
        _ => return None,
    };
    Some((name, if code[0] == b'D' { 2 } else { 1 }))
}

impl Parser<'_> {
    pub(super) fn type_(&mut self) -> Option<Id> {
        if let Some((name, length)) = builtin(self.peek()) {
            self.take(length)?;
            return self.text(name);
        }
        self.descend(|parser| {
            let id = match parser.peek() {
                [b'D', b'F'] => return parser.sized_float(),
                [b'S', _] => match parser.unscoped_name()? {
                    (name, true) => return Some(name.id),
                    (name, false) => name.id,
                },
                [b'N' | b'Z' | b'W' | b'L' | b'0'..=b'9', _] | [b'U', b'l' | b't'] => {
                    parser.plain_name()?
                }
                [b'r' | b'V' | b'K', _] => parser.qualified_type()?,
                _ if parser.is_at_function_type() => parser.function_type(Qualifiers::default())?,
                [b'T', b'_' | b'L' | b'0'..=b'9'] => {
                    let parameter = parser.template_parameter()?;
                    if parser.has_template_arguments(parameter) {
                        parser.substitutable(parameter, Role::Prefix);
                    }
                    parser.specialized(parameter)?
                }
                [b'D', b't' | b'T'] => parser.decltype()?,
                [b'D' | b'T', _] => parser.two_letter_type()?,
                _ => parser.one_letter_type()?,
            };
            Some(parser.substitutable(id, Role::Type))
        })
    }

    fn one_letter_type(&mut self) -> Option<Id> {
        let node = match self.take(1)? {
            "P" => Node::Pointer(self.type_()?),
            "R" => Node::Reference(self.type_()?, Reference::Lvalue),
            "O" => Node::Reference(self.type_()?, Reference::Rvalue),
            "M" => Node::MemberPointer { class: self.type_()?, member: self.type_()? },
            "A" => Node::Array { length: self.dimension()?, element: self.type_()? },
            "C" => return self.wrap("$ complex", Self::type_),
            "G" => return self.wrap("$ imaginary", Self::type_),
            "u" => {
                let name = self.source_name()?;
                if !self.eat("I") {
                    return Some(name);
                }
                let arguments = self.commas("E", Self::template_argument)?;
                return self.format("$($)", &[name, arguments]);
            }
            "U" => {
                let qualifier = self.simple_id()?;
                let inner = self.type_()?;
                return self.format("$ $", &[inner, qualifier]);
            }
            _ => return None,
        };
        self.add(node)
    }

    fn two_letter_type(&mut self) -> Option<Id> {
        match self.take(2)? {
            "Dp" => {
                let pattern = self.type_()?;
                self.add(Node::Expansion(pattern))
            }
            "Dv" => {
                self.eat("_");
                let (length, element) = (self.dimension()?, self.type_()?);
                self.format("$ __vector($)", &[element, length])
            }
            "DB" => self.wrap("_BitInt($)", Self::dimension),
            "DU" => self.wrap("unsigned _BitInt($)", Self::dimension),
            "Dk" => self.wrap("$ auto", Self::plain_name),
            "DK" => self.wrap("$ decltype(auto)", Self::plain_name),
            "Ts" => self.wrap("class $", Self::plain_name),
            "Tu" => self.wrap("union $", Self::plain_name),
            "Te" => self.wrap("enum $", Self::plain_name),
            _ => None,
        }
    }

    fn sized_float(&mut self) -> Option<Id> {
        if self.eat("DF16b") {
            return self.text("std::bfloat16_t");
        }
        self.expect("DF")?;
        let bits = self.number()?;
        let bits = self.add(Node::Number(bits))?;
        match self.take(1)? {
            "_" => self.format("_Float$", &[bits]),
            "x" => self.format("_Float$x", &[bits]),
            _ => None,
        }
    }

    /// A number, an expression or nothing, and then `_`.
    fn dimension(&mut self) -> Option<Id> {
        let length = if matches!(self.peek()[0], b'0'..=b'9' | b'_') {
            let start = self.rest;
            let digits = self.take_while(u8::is_ascii_digit)?;
            if self.peek()[0] == b'_' {
                self.text(digits)?
            } else {
                // The digits were the length of a name.
                self.rest = start;
                self.expression()?
            }
        } else {
            self.expression()?
        };
        self.expect("_").map(|()| length)
    }

    pub(super) fn decltype(&mut self) -> Option<Id> {
        self.take(2)?;
        let expression = self.expression()?;
        self.expect("E")?;
        self.add(Node::Decltype(expression))
    }

    pub(super) fn qualifiers(&mut self) -> Qualifiers {
        Qualifiers {
            is_restrict: self.eat("r"),
            is_volatile: self.eat("V"),
            is_const: self.eat("K"),
        }
    }

    pub(super) fn reference_qualifier(&mut self) -> Option<Reference> {
        if self.eat("R") {
            Some(Reference::Lvalue)
        } else {
            self.eat("O").then_some(Reference::Rvalue)
        }
    }

    fn qualified_type(&mut self) -> Option<Id> {
        let qualifiers = self.qualifiers();
        // A member function's qualifiers are part of its type: there is one substitution, not two.
        if self.is_at_function_type() {
            return self.function_type(qualifiers);
        }
        let inner = self.type_()?;
        self.add(match self.tree[inner] {
            Node::FunctionType(signature) => {
                Node::FunctionType(Signature { qualifiers, ..signature })
            }
            _ => Node::Qualified(inner, qualifiers),
        })
    }

    fn is_at_function_type(&self) -> bool {
        matches!(self.peek(), [b'F', _] | [b'D', b'o' | b'O' | b'w' | b'x'])
    }

    fn function_type(&mut self, qualifiers: Qualifiers) -> Option<Id> {
        let suffix = if self.eat("Do") {
            Some(self.text(" noexcept")?)
        } else if self.eat("DO") {
            let condition = self.commas("E", Self::expression)?;
            Some(self.format(" noexcept($)", &[condition])?)
        } else if self.eat("Dw") {
            let types = self.commas("E", Self::type_)?;
            Some(self.format(" throw($)", &[types])?)
        } else {
            None
        };
        // Neither `transaction_safe` nor `extern "C"` is printed.
        self.eat("Dx");
        self.expect("F")?;
        self.eat("Y");
        let (result, parameters) = (Some(self.type_()?), self.parameters(false)?);
        let reference = self.reference_qualifier();
        self.expect("E")?;
        self.add(Node::FunctionType(Signature {
            result,
            parameters,
            qualifiers,
            reference,
            suffix,
        }))
    }
}
