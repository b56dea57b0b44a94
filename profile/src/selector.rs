//! Choosing samples by their labels, with the operators of Prometheus.

use std::{fmt, str::FromStr};

use regex::{RegexBuilder, RegexSet, RegexSetBuilder};

use crate::{labels::PID_PATH, span_id::SpanId};

/// Selectors come from clients of a privileged daemon, so what they may cost is capped.
const MAX_PATTERN_BYTES: usize = 16 << 10;
pub(crate) const MAX_COMPILED_BYTES: usize = 1 << 20;
const ID_DIGITS: usize = 64;
const SHORT_ID_DIGITS: usize = 12;

/// How a label is compared with a matcher's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `=`: the label equals one of the values.
    Equal,
    /// `!=`: it equals none.
    NotEqual,
    /// `=~`: one of the values, as a regular expression, matches the whole label.
    Regex,
    /// `!~`: none does.
    NotRegex,
}

impl Operator {
    /// `=` comes last, since `=~` begins with it.
    const ALL: [Self; 4] = [Self::Regex, Self::NotRegex, Self::NotEqual, Self::Equal];

    fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "!=",
            Self::Regex => "=~",
            Self::NotRegex => "!~",
        }
    }
}

/// Why a condition makes no sense.
#[derive(Debug, thiserror::Error)]
pub enum SelectorError {
    /// The text has no operator, or a misspelt one.
    #[error("expected LABEL=VALUE, LABEL!=VALUE, LABEL=~REGEX or LABEL!~REGEX, such as comm=nginx")]
    Operator,
    /// The label's name is empty or has a character that no name has.
    #[error("{0:?} is not a label name; use one such as comm, pid or unit")]
    Label(String),
    /// There is nothing to compare the label with.
    #[error("the condition on {0} has no value; give at least one")]
    NoValue(String),
    /// A regular expression is malformed.
    #[error("the regular expression is malformed: {0}")]
    Regex(String),
    /// The regular expressions would take too much memory.
    #[error("the regular expression is too large; use a shorter one, or smaller repeat counts")]
    TooLarge,
}

impl From<regex::Error> for SelectorError {
    fn from(error: regex::Error) -> Self {
        if matches!(error, regex::Error::CompiledTooBig(_)) {
            Self::TooLarge
        } else {
            // The lines before the last draw the pattern and point into it.
            let text = error.to_string();
            Self::Regex(text.rsplit("error: ").next().unwrap_or_default().to_owned())
        }
    }
}

const AROUND_A_ROOT: [&str; 2] = ["(.*/)?", "(/.*)?"];

/// A condition on one label.
#[derive(Clone, Debug)]
pub struct Matcher {
    label: String,
    operator: Operator,
    values: Vec<String>,
    patterns: Option<RegexSet>,
}

impl Matcher {
    /// Checks the label's name and compiles any regular expressions.
    pub fn new(
        label: &str,
        operator: Operator,
        mut values: Vec<String>,
    ) -> Result<Self, SelectorError> {
        if label.is_empty() || !label.chars().all(|c| c.is_alphanumeric() || "_.-/:".contains(c)) {
            return Err(SelectorError::Label(label.to_owned()));
        }
        if values.is_empty() {
            return Err(SelectorError::NoValue(label.to_owned()));
        }
        let is_regex = matches!(operator, Operator::Regex | Operator::NotRegex);
        if SpanId::is_label(label) && !is_regex {
            values = values.iter().map(|value| value.to_ascii_lowercase()).collect();
        }
        let patterns = is_regex.then(|| anchored(&values)).transpose()?;
        Ok(Self { label: label.to_owned(), operator, values, patterns })
    }

    /// Takes these processes, and their descendants.
    pub fn tree(roots: &[u32]) -> Result<Self, SelectorError> {
        let [before, after] = AROUND_A_ROOT;
        Self::new(
            PID_PATH,
            Operator::Regex,
            roots.iter().map(|it| format!("{before}{it}{after}")).collect(),
        )
    }

    /// What [`Self::tree`] was given, if that made it.
    pub fn tree_roots(&self) -> impl Iterator<Item = u32> {
        let [before, after] = AROUND_A_ROOT;
        let is_tree = self.label == PID_PATH && self.operator == Operator::Regex;
        let values = self.values.iter().filter(move |_| is_tree);
        values.filter_map(move |it| it.strip_prefix(before)?.strip_suffix(after)?.parse().ok())
    }

    /// The label that it looks at.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// How it compares.
    pub fn operator(&self) -> Operator {
        self.operator
    }

    /// What it compares with.
    pub fn values(&self) -> &[String] {
        &self.values
    }

    /// Whether it matches exactly those labels that are, or are not, among its values.
    pub fn is_literal(&self) -> bool {
        self.patterns.is_none() && !self.values.iter().any(|value| self.is_short_id(value))
    }

    /// Container runtimes print only the start of an id.
    fn is_short_id(&self, value: &str) -> bool {
        self.label == "container"
            && (SHORT_ID_DIGITS..ID_DIGITS).contains(&value.len())
            && value.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// Whether a label with this value passes.
    pub fn matches(&self, value: &str) -> bool {
        let found = match &self.patterns {
            Some(patterns) => patterns.is_match(value),
            None => self.values.iter().any(|wanted| {
                wanted == value
                    || self.is_short_id(wanted)
                        && value.len() == ID_DIGITS
                        && value.starts_with(wanted)
            }),
        };
        found == matches!(self.operator, Operator::Equal | Operator::Regex)
    }
}

impl PartialEq for Matcher {
    fn eq(&self, other: &Self) -> bool {
        (&self.label, self.operator, &self.values) == (&other.label, other.operator, &other.values)
    }
}

pub(crate) fn anchored(patterns: &[String]) -> Result<RegexSet, SelectorError> {
    if patterns.iter().map(|pattern| pattern.len() + 1).sum::<usize>() > MAX_PATTERN_BYTES {
        return Err(SelectorError::TooLarge);
    }
    // Each must stand alone, or `a)|(b` would slip out of the anchors.
    for pattern in patterns {
        RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build()?;
    }
    let mut set =
        RegexSetBuilder::new(patterns.iter().map(|pattern| format!(r"\A(?:{pattern})\z")));
    Ok(set
        .dot_matches_new_line(true)
        .size_limit(MAX_COMPILED_BYTES)
        .dfa_size_limit(MAX_COMPILED_BYTES)
        .build()?)
}

/// Reads `comm=nginx` or `exe=~".*java"`. Blanks around the operator, and quotes around the value,
/// are dropped.
impl FromStr for Matcher {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let (label, rest) = text.split_at(text.find(['=', '!']).ok_or(SelectorError::Operator)?);
        let (operator, value) = Operator::ALL
            .into_iter()
            .find_map(|operator| Some((operator, rest.strip_prefix(operator.symbol())?.trim())))
            .filter(|(_, value)| !value.starts_with('='))
            .ok_or(SelectorError::Operator)?;
        let unquoted = ['"', '\'']
            .into_iter()
            .find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
        Self::new(label.trim(), operator, vec![unquoted.unwrap_or(value).to_owned()])
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.label, self.operator.symbol(), self.values.join("|"))
    }
}

/// Conditions that must all hold. The default has none, and so selects everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector {
    matchers: Vec<Matcher>,
}

impl Selector {
    /// Whether the labels that `label` looks up pass. One that is missing reads as `""`.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.matchers
            .iter()
            .all(|matcher| matcher.matches(label(&matcher.label).unwrap_or_default()))
    }

    /// The conditions.
    pub fn matchers(&self) -> &[Matcher] {
        &self.matchers
    }

    /// Whether it has no condition.
    pub fn is_empty(&self) -> bool {
        self.matchers.is_empty()
    }
}

impl FromIterator<Matcher> for Selector {
    fn from_iter<I: IntoIterator<Item = Matcher>>(matchers: I) -> Self {
        Self { matchers: matchers.into_iter().collect() }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |matcher: &Matcher| {
            let roots: Vec<_> = matcher.tree_roots().map(|root| format!("--tree {root}")).collect();
            if roots.len() == matcher.values.len() && !roots.is_empty() {
                roots.join(" ")
            } else {
                matcher.to_string()
            }
        };
        let matchers: Vec<_> = self.matchers.iter().map(show).collect();
        write!(f, "{{{}}}", matchers.join(", "))
    }
}
