//! The codes of operators, which names and expressions share.

use super::Parser;
use crate::demangle::tree::{Id, Node};

pub(super) fn unary(code: &str) -> Option<&'static str> {
    Some(match code {
        "ps" => "+",
        "ng" => "-",
        "ad" => "&",
        "de" => "*",
        "co" => "~",
        "nt" => "!",
        "pp" => "++",
        "mm" => "--",
        _ => return None,
    })
}

pub(super) fn binary(code: &str) -> Option<&'static str> {
    Some(match code {
        "pl" => "+",
        "mi" => "-",
        "ml" => "*",
        "dv" => "/",
        "rm" => "%",
        "an" => "&",
        "or" => "|",
        "eo" => "^",
        "ls" => "<<",
        "rs" => ">>",
        "aS" => "=",
        "pL" => "+=",
        "mI" => "-=",
        "mL" => "*=",
        "dV" => "/=",
        "rM" => "%=",
        "aN" => "&=",
        "oR" => "|=",
        "eO" => "^=",
        "lS" => "<<=",
        "rS" => ">>=",
        "eq" => "==",
        "ne" => "!=",
        "lt" => "<",
        "gt" => ">",
        "le" => "<=",
        "ge" => ">=",
        "ss" => "<=>",
        "aa" => "&&",
        "oo" => "||",
        "cm" => ",",
        "ds" => ".*",
        "pm" => "->*",
        _ => return None,
    })
}

impl Parser<'_> {
    pub(super) fn operator_name(&mut self) -> Option<Id> {
        let symbol = match self.take(2)? {
            "cv" => {
                let outer = std::mem::replace(&mut self.is_in_conversion, true);
                let target = self.type_()?;
                self.is_in_conversion = outer;
                return self.add(Node::Conversion(target));
            }
            "li" => return self.wrap("operator\"\" $", Self::source_name),
            "nw" => " new",
            "na" => " new[]",
            "dl" => " delete",
            "da" => " delete[]",
            "aw" => " co_await",
            "cl" => "()",
            "ix" => "[]",
            "pt" => "->",
            "qu" => "?",
            code if matches!(code.as_bytes(), [b'v', b'0'..=b'9']) => {
                return self.wrap("operator $", Self::source_name);
            }
            code => unary(code).or_else(|| binary(code))?,
        };
        let symbol = self.text(symbol)?;
        self.format("operator$", &[symbol])
    }
}
