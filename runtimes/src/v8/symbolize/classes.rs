//! Finds the classes in JavaScript source, since V8 does not record which class a method is of.
//!
//! Only brackets matter, so it is enough to skip comments, strings and regular expressions.

const MAX_DEPTH: usize = 4096;
const MAX_BOUNDARIES: usize = 1 << 20;
const MAX_CLASSES: usize = 1 << 16;
const MAX_NAME_LENGTH: usize = 256;
/// After these, a slash begins a regular expression. After any other word it divides.
const KEYWORDS: [&str; 13] = [
    "await",
    "case",
    "delete",
    "do",
    "else",
    "in",
    "instanceof",
    "new",
    "of",
    "return",
    "typeof",
    "void",
    "yield",
];

pub(super) struct Class {
    pub name: String,
    /// The one after `class`, or else the one that it is assigned to.
    constructor: String,
    /// Where `name` ends in the source.
    offset: u32,
}

impl Class {
    pub(super) fn is_called(&self, name: &str) -> bool {
        self.constructor == name
    }
}

#[derive(Default)]
pub(super) struct Classes {
    all: Vec<Class>,
    /// From each offset on, the source is directly in this class's body, or in none.
    boundaries: Vec<(u32, Option<u16>)>,
}

impl Classes {
    /// `None` if the brackets do not match, which means that something was misread.
    pub(super) fn find(text: &[u16]) -> Option<Self> {
        Scanner { text, ..Scanner::default() }.scan()
    }

    /// The class of the method whose parameters begin at `offset`.
    pub(super) fn of_member(&self, offset: u32) -> Option<&Class> {
        let last = self.boundaries.partition_point(|it| it.0 <= offset).checked_sub(1)?;
        self.all.get(usize::from(self.boundaries[last].1?))
    }

    pub(super) fn rename<'a>(&mut self, original: impl Fn(&str, u32) -> Option<&'a str>) {
        for class in &mut self.all {
            if let Some(name) = original(&class.name, class.offset) {
                class.name = name.into();
            }
        }
    }

    pub(super) fn bytes(&self) -> usize {
        let classes = self.all.iter().map(|class| size_of::<Class>() + 2 * class.name.len());
        size_of_val(&*self.boundaries) + classes.sum::<usize>()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Token<'a> {
    #[default]
    None,
    /// With where it ends.
    Word(&'a [u16], usize),
    Literal,
    Punctuation(u8),
}

#[derive(Default)]
struct Scanner<'a> {
    text: &'a [u16],
    at: usize,
    /// The last three tokens, the latest first.
    previous: [Token<'a>; 3],
    /// What closes each open bracket, and the class whose body it is. A backtick stands for `${`.
    open: Vec<(u8, Option<u16>)>,
    /// The classes whose bodies are still to come, each with its depth, own name and variable.
    pending: Vec<(usize, [Token<'a>; 2])>,
    classes: Classes,
}

pub(super) fn is_in_word(unit: u16) -> bool {
    let is_space =
        char::from_u32(unit.into()).is_some_and(|it| it.is_whitespace() || it == '\u{feff}');
    u8::try_from(unit).ok().filter(u8::is_ascii).map_or(!is_space, |byte| {
        byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'#')
    })
}

fn is(word: &[u16], keyword: &str) -> bool {
    word.iter().copied().eq(keyword.bytes().map(u16::from))
}

impl<'a> Scanner<'a> {
    fn scan(mut self) -> Option<Classes> {
        while let Some(&unit) = self.text.get(self.at) {
            let start = self.at;
            self.at += 1;
            let token = match (self.ascii(start), self.ascii(self.at)) {
                (b'/', b'/') | (b'#', b'!') => {
                    self.skip_while(|unit| !matches!(unit, 0x0a | 0x0d | 0x2028 | 0x2029));
                    continue;
                }
                (b'/', b'*') => {
                    let mut rest = self.text.get(start + 2..)?.array_windows();
                    self.at = start + 4 + rest.position(|pair| *pair == [0x2a, 0x2f])?;
                    continue;
                }
                _ if is_in_word(unit) => self.word(start),
                (0..=b' ', _) => continue,
                (b'/', _) if self.expects_value() => self.regular_expression()?,
                (quote @ (b'"' | b'\'' | b'`'), _) => self.string(quote)?,
                (b'(', _) => self.enter(b')', None)?,
                (b'[', _) => self.enter(b']', None)?,
                (b'{', _) => {
                    let class = self.class_of_body();
                    self.enter(b'}', class)?
                }
                (bracket @ (b')' | b']' | b'}'), _) => self.leave(bracket)?,
                // An operand precedes it as a rule, and no regular expression can follow it.
                (b'+', b'+') | (b'-', b'-') => {
                    self.at += 1;
                    Token::Literal
                }
                (other, _) => Token::Punctuation(other),
            };
            self.previous = [token, self.previous[0], self.previous[1]];
        }
        self.open.is_empty().then_some(self.classes)
    }

    /// 0 for any other character, and past the end.
    fn ascii(&self, at: usize) -> u8 {
        self.text
            .get(at)
            .and_then(|&unit| u8::try_from(unit).ok())
            .filter(u8::is_ascii)
            .unwrap_or(0)
    }

    fn skip_while(&mut self, goes_on: impl Fn(u16) -> bool) {
        self.at += self.text[self.at..].iter().take_while(|&&unit| goes_on(unit)).count();
    }

    fn word(&mut self, start: usize) -> Token<'a> {
        self.skip_while(is_in_word);
        let word = &self.text[start..self.at];
        if self.previous[0] == Token::Punctuation(b'.') {
            return Token::Literal;
        }
        let token = Token::Word(word, self.at);
        if self.follows_class() {
            let own = if is(word, "extends") { Token::None } else { token };
            self.pending.truncate(MAX_DEPTH);
            self.pending.push((self.open.len(), [own, self.assigned_to()]));
        }
        token
    }

    fn follows_class(&self) -> bool {
        matches!(self.previous[0], Token::Word(word, _) if is(word, "class"))
    }

    fn assigned_to(&self) -> Token<'a> {
        if self.previous[1] == Token::Punctuation(b'=') { self.previous[2] } else { Token::None }
    }

    fn class_of_body(&mut self) -> Option<u16> {
        let depth = self.open.len();
        let [own, variable] = if self.follows_class() {
            [Token::None, self.assigned_to()]
        } else {
            self.pending.pop_if(|pending| pending.0 == depth)?.1
        };
        let word = |token| match token {
            Token::Word(word, end) if word.len() <= MAX_NAME_LENGTH => {
                Some((String::from_utf16_lossy(word), end))
            }
            _ => None,
        };
        // Bundlers write `var Cart = class _Cart`.
        let ((name, end), (constructor, _)) =
            (word(variable).or(word(own))?, word(own).or(word(variable))?);
        let number = Some(self.classes.all.len()).filter(|&number| number < MAX_CLASSES)?;
        self.classes.all.push(Class { name, constructor, offset: end.try_into().ok()? });
        number.try_into().ok()
    }

    fn expects_value(&self) -> bool {
        match self.previous[0] {
            Token::Word(word, _) => KEYWORDS.iter().any(|keyword| is(word, keyword)),
            Token::Literal | Token::Punctuation(b')' | b']') => false,
            Token::None | Token::Punctuation(_) => true,
        }
    }

    fn regular_expression(&mut self) -> Option<Token<'a>> {
        let mut in_set = false;
        loop {
            self.text.get(self.at)?;
            self.at += 1;
            match self.ascii(self.at - 1) {
                b'\\' => self.at += 1,
                b'[' => in_set = true,
                b']' => in_set = false,
                b'/' if !in_set => return Some(Token::Literal),
                b'\n' => return None,
                _ => {}
            }
        }
    }

    /// A template ends for the time being where an expression begins.
    fn string(&mut self, quote: u8) -> Option<Token<'a>> {
        loop {
            self.text.get(self.at)?;
            self.at += 1;
            match self.ascii(self.at - 1) {
                b'\\' => self.at += 1,
                b'$' if quote == b'`' && self.ascii(self.at) == b'{' => {
                    self.at += 1;
                    return self.enter(b'`', None);
                }
                other if other == quote => return Some(Token::Literal),
                _ => {}
            }
        }
    }

    fn enter(&mut self, closer: u8, class: Option<u16>) -> Option<Token<'a>> {
        (self.open.len() < MAX_DEPTH).then_some(())?;
        self.open.push((closer, class));
        self.note_boundary()?;
        Some(Token::None)
    }

    fn leave(&mut self, bracket: u8) -> Option<Token<'a>> {
        let (closer, _) = self.open.pop()?;
        self.note_boundary()?;
        match (closer, bracket) {
            (b'`', b'}') => self.string(b'`'),
            _ => (closer == bracket).then_some(Token::Punctuation(bracket)),
        }
    }

    fn note_boundary(&mut self) -> Option<()> {
        let (class, boundaries) =
            (self.open.last().and_then(|it| it.1), &mut self.classes.boundaries);
        if boundaries.last().and_then(|it| it.1) != class {
            boundaries.push((self.at.try_into().ok()?, class));
        }
        (boundaries.len() <= MAX_BOUNDARIES).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The class at each `(@`.
    fn classes(source: &str) -> Vec<String> {
        let text: Vec<_> = source.encode_utf16().collect();
        let classes = Classes::find(&text).unwrap_or_default();
        let marks = (0..).zip(text.windows(2)).filter(|(_, pair)| is(pair, "(@"));
        marks.map(|(at, _)| classes.of_member(at).map_or("", |it| &it.name).into()).collect()
    }

    #[test]
    fn a_method_has_its_class_and_a_function_inside_it_has_none() {
        let source = "class A extends f({ g(@){} }) { a(@) { function b(@) {} class É { c(@){} } }
            d = (@) => 1 } let B = class { e(@){} }, C = class _C extends A { f(@){} };
            x = { class: 1, g(@){} }; x.class\n{ h(@) } export default class { i(@){} }";
        assert_eq!(classes(source), ["", "A", "", "É", "A", "B", "C", "", "", ""]);
    }

    #[test]
    fn brackets_in_literals_and_comments_do_not_count() {
        let source = "#!/bin/x {\nclass A { a() { '}\\'', \"{\", `}${ { x: `${1}}` } }`; // }
            /* } */ return /[/}]\\/}/.test(i++ / 2, (a) / 2, a.of / 2) } b(@){} }";
        assert_eq!(classes(source), ["A"]);
    }

    #[test]
    fn source_that_was_misread_has_no_classes() {
        assert_eq!(classes("class A { a() { if (x) /}/.test(y) } b(@){} }"), [""]);
    }

    proptest! {
        #[test]
        fn any_text_is_scanned(source in r#"(class | extends |[(){}\[\]/*'"`\\$=.a\n])*"#) {
            let text: Vec<_> = source.encode_utf16().collect();
            let boundaries = Classes::find(&text).unwrap_or_default().boundaries;
            prop_assert!(boundaries.is_sorted_by_key(|it| it.0));
            prop_assert!(boundaries.last().is_none_or(|it| it.1.is_none()));
        }
    }
}
