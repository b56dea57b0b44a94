//! The names of functions, data and classes.

use super::{Dialect, Parser, Role};
use crate::demangle::tree::{Id, List, Node, Qualifiers, Reference};

/// A name, and what it says about the signature that may follow.
pub(super) struct Name {
    pub(super) id: Id,
    /// The innermost template arguments.
    pub(super) arguments: Option<List>,
    pub(super) has_result: bool,
    pub(super) has_explicit_object: bool,
    pub(super) qualifiers: Qualifiers,
    pub(super) reference: Option<Reference>,
}

impl Name {
    fn new(id: Id) -> Self {
        Self {
            id,
            arguments: None,
            has_result: false,
            has_explicit_object: false,
            qualifiers: Qualifiers::default(),
            reference: None,
        }
    }
}

impl Parser<'_> {
    pub(super) fn plain_name(&mut self) -> Option<Id> {
        Some(self.name()?.id)
    }

    pub(super) fn name(&mut self) -> Option<Name> {
        self.descend(|parser| {
            if parser.eat("N") {
                parser.nested_name()
            } else if parser.eat("Z") {
                parser.local_name()
            } else {
                Some(parser.unscoped_name()?.0)
            }
        })
    }

    /// Also says whether the name is a mere substitution.
    pub(super) fn unscoped_name(&mut self) -> Option<(Name, bool)> {
        let is_std = self.eat("St");
        let known = if self.peek()[0] == b'S' { Some(self.substitution()?) } else { None };
        let (id, is_known) = match known {
            Some(id) if !self.is_module(id) => (!is_std).then_some((id, true))?,
            module => {
                let id = self.unqualified_name(None, module)?;
                (if is_std { self.add(Node::Std(id))? } else { id }, false)
            }
        };
        if !self.has_template_arguments(id) {
            return Some((Name::new(id), is_known));
        }
        if !is_known {
            self.substitutable(id, Role::Prefix);
        }
        let arguments = self.template_arguments()?;
        let name = Name::new(self.add(Node::Template(id, arguments))?);
        Some((Name { arguments: Some(arguments), has_result: true, ..name }, false))
    }

    fn nested_name(&mut self) -> Option<Name> {
        let has_explicit_object = self.eat("H");
        let (qualifiers, reference) = (self.qualifiers(), self.reference_qualifier());
        let mut is_std = self.eat("St");
        let (mut prefix, mut module, mut arguments) = (None, None, None);
        let (mut has_result, mut can_have_result) = (false, true);
        loop {
            let id = match self.peek() {
                [b'S', _] => {
                    let id = self.substitution()?;
                    if self.is_module(id) {
                        module = Some(id);
                    } else if is_std || prefix.replace(id).is_some() {
                        return None;
                    }
                    continue;
                }
                [b'T', _] if prefix.is_none() => self.template_parameter()?,
                [b'D', b't' | b'T'] if prefix.is_none() => self.decltype()?,
                [b'I', _] => {
                    let list = *arguments.insert(self.template_arguments()?);
                    has_result = can_have_result;
                    self.add(Node::Template(prefix?, list))?
                }
                code => {
                    has_result = false;
                    can_have_result =
                        !matches!(code, [b'C', _] | [b'D', b'0'..=b'9'] | [b'c', b'v']);
                    let name = self.unqualified_name(prefix, module.take())?;
                    match prefix {
                        Some(prefix) => self.add(Node::Nested(prefix, name))?,
                        None if std::mem::take(&mut is_std) => self.add(Node::Std(name))?,
                        None => name,
                    }
                }
            };
            if self.eat("E") {
                return Some(Name {
                    id,
                    arguments,
                    has_result,
                    has_explicit_object,
                    qualifiers,
                    reference,
                });
            }
            prefix = Some(self.substitutable(id, Role::Prefix));
            // It marks a variable in whose initializer a lambda lies.
            self.eat("M");
        }
    }

    fn local_name(&mut self) -> Option<Name> {
        let function = self.encoding()?;
        self.expect("E")?;
        let mut name = if self.eat("s") {
            Name::new(self.text("string literal")?)
        } else {
            // The number of the parameter in whose default argument the entity lies.
            if matches!(self.peek(), [b'd', b'_' | b'0'..=b'9']) {
                self.expect("d")?;
                self.index(10)?;
            }
            self.name()?
        };
        self.skip_discriminator()?;
        if let Node::Function { arguments, .. } = self.tree[function] {
            name.arguments = name.arguments.or(arguments);
        }
        Some(Name { id: self.add(Node::Local(function, name.id))?, ..name })
    }

    fn skip_discriminator(&mut self) -> Option<()> {
        match self.rest.as_bytes() {
            [b'_', b'_', b'0'..=b'9', ..] => {
                self.take(2)?;
                self.index(10).map(drop)
            }
            [b'_', b'0'..=b'9', ..] => {
                self.take(2)?;
                // Older compilers write larger numbers in this form too.
                if self.rest.bytes().all(|it| it.is_ascii_digit()) {
                    self.rest = "";
                }
                Some(())
            }
            _ => Some(()),
        }
    }

    fn unqualified_name(&mut self, class: Option<Id>, mut module: Option<Id>) -> Option<Id> {
        if self.peek()[0] == b'W' {
            module = Some(self.module_name(module)?);
        }
        let is_friend = self.eat("F");
        let is_internal = self.eat("L");
        let mut name = match self.peek() {
            [b'0'..=b'9', _] => self.source_name()?,
            [b'U', _] => self.unnamed_type_name()?,
            [b'D', b'C'] => {
                self.take(2)?;
                let names = self.commas("E", Self::source_name)?;
                self.format("[$]", &[names])?
            }
            [b'C' | b'D', _] => self.constructor_or_destructor(class?)?,
            _ => self.operator_name()?,
        };
        if is_internal && class.is_none() {
            self.skip_discriminator()?;
        }
        if let Some(module) = module {
            let suffix = self.format("@$", &[module])?;
            name = self.add(Node::Suffixed(name, suffix))?;
        }
        name = self.abi_tags(name)?;
        if is_friend { self.format("friend $", &[name]) } else { Some(name) }
    }

    pub(super) fn abi_tags(&mut self, mut name: Id) -> Option<Id> {
        while self.eat("B") {
            let tag = self.wrap("[abi:$]", Self::source_name)?;
            name = self.add(Node::Suffixed(name, tag))?;
        }
        Some(name)
    }

    pub(super) fn source_name(&mut self) -> Option<Id> {
        let name = self.identifier()?;
        let is_anonymous = matches!(
            name.strip_prefix("_GLOBAL_").map(str::as_bytes),
            Some([b'_' | b'.' | b'$', b'N', ..])
        );
        self.text(if is_anonymous { "(anonymous namespace)" } else { name })
    }

    fn constructor_or_destructor(&mut self, class: Id) -> Option<Id> {
        let (is_destructor, is_inherited) = (self.take(1)? == "D", self.eat("I"));
        self.take(1).filter(|variant| ("0"..="5").contains(variant))?;
        let class = match is_inherited.then(|| self.dialect()) {
            Some(Dialect::Clang) => self.plain_name()?,
            Some(Dialect::Gcc) => self.type_()?,
            None => class,
        };
        let name = self.add(Node::Constructor(class))?;
        if is_destructor { self.format("~$", &[name]) } else { Some(name) }
    }

    fn unnamed_type_name(&mut self) -> Option<Id> {
        match self.take(2)? {
            "Ut" => {
                let number = self.ordinal()?;
                self.add(Node::Unnamed(number))
            }
            "Ub" => {
                let number = self.ordinal()?;
                let number = self.add(Node::Number(number))?;
                self.format("{block#$}", &[number])
            }
            "Ul" => {
                let declarations = self.template_head()?;
                let parameters = self.parameters(false)?;
                self.skip_constraint()?;
                self.expect("E")?;
                let number = self.ordinal()?;
                self.add(Node::Closure { declarations, parameters, number })
            }
            _ => None,
        }
    }

    pub(super) fn module_name(&mut self, mut module: Option<Id>) -> Option<Id> {
        while self.eat("W") {
            let format = if self.eat("P") { "$:$" } else { "$.$" };
            let mut name = self.source_name()?;
            if let Some(parent) = module {
                name = self.format(format, &[parent, name])?;
            }
            let id = self.add(Node::Module(name))?;
            module = Some(self.substitutable(id, Role::Prefix));
        }
        module
    }

    fn is_module(&self, id: Id) -> bool {
        matches!(self.tree[id], Node::Module(_))
    }

    fn substitution(&mut self) -> Option<Id> {
        self.expect("S")?;
        let (class, constructor) = match self.peek()[0] {
            b'a' => ("std::allocator", "allocator"),
            b'b' => ("std::basic_string", "basic_string"),
            b's' => ("std::string", "string"),
            b'o' => ("std::ostream", "ostream"),
            b'i' => ("std::basic_istream<char, std::char_traits<char> >", "basic_istream"),
            b'd' => ("std::basic_iostream<char, std::char_traits<char> >", "basic_iostream"),
            _ => {
                let index = self.index(36)?;
                return self.substitutions.get(index as usize).map(|&(id, _)| id);
            }
        };
        self.take(1)?;
        let id = self.add(Node::Abbreviation(class, constructor))?;
        if self.peek()[0] != b'B' {
            return Some(id);
        }
        let tagged = self.abi_tags(id)?;
        Some(self.substitutable(tagged, Role::Prefix))
    }
}
