//! Choosing stacks by the functions in them.

use std::{fmt, str::FromStr};

use regex::{Regex, RegexBuilder};

use crate::{
    builder::ProfileBuilder,
    frame::Frame,
    locations::LocationId,
    model::Profile,
    selector::{MAX_COMPILED_BYTES, SelectorError},
    stacks::StackId,
    tables::Tables,
};

/// A regular expression that may match any part of a function's name.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// `^total$` matches `total (cart.py:12)` too, and so does a name that was copied from a table.
    pub(crate) fn matches(&self, frame: &Frame<'_>) -> bool {
        self.0.is_match(frame.name)
            || frame.function != frame.name && self.0.is_match(frame.function)
            || self.0.as_str().contains('(')
                && [frame.name, &frame.function_name()].contains(&self.0.as_str())
    }
}

impl FromStr for Pattern {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        Ok(Self(RegexBuilder::new(text).size_limit(MAX_COMPILED_BYTES).build()?))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for Pattern {}

/// Which stacks are wanted. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StackFilter {
    /// If there are any, a stack has to have a match for one of them.
    pub focus: Vec<Pattern>,
    /// It may have a match for none of these.
    pub ignore: Vec<Pattern>,
}

impl StackFilter {
    /// Whether it has no condition.
    pub fn is_empty(&self) -> bool {
        self.focus.is_empty() && self.ignore.is_empty()
    }
}

/// As it is typed.
impl fmt::Display for StackFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let focus = self.focus.iter().map(|it| format!("--focus {it}"));
        let all: Vec<_> =
            focus.chain(self.ignore.iter().map(|it| format!("--ignore {it}"))).collect();
        f.write_str(&all.join(" "))
    }
}

/// What a location or a stack has; the highest of its frames counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Found {
    Nothing,
    Focus,
    Ignored,
}

/// Applies a filter to the stacks of one builder, and looks at each location once.
pub struct StackMatcher<'a> {
    filter: &'a StackFilter,
    locations: Vec<Found>,
    stacks: Vec<Found>,
}

impl<'a> StackMatcher<'a> {
    /// For a builder that it has not seen yet.
    pub fn new(filter: &'a StackFilter) -> Self {
        let empty = if filter.focus.is_empty() { Found::Focus } else { Found::Nothing };
        Self { filter, locations: Vec::new(), stacks: vec![empty] }
    }

    /// Whether the filter takes the stack.
    pub fn takes(&mut self, builder: &ProfileBuilder, stack: StackId) -> bool {
        self.takes_in(&builder.tables, stack)
    }

    fn takes_in(&mut self, tables: &Tables, stack: StackId) -> bool {
        let has = |patterns: &[Pattern], location: LocationId| {
            tables
                .locations
                .frames(location)
                .any(|frame| patterns.iter().any(|it| it.matches(&frame)))
        };
        let found = |location| match location {
            _ if has(&self.filter.ignore, location) => Found::Ignored,
            _ if has(&self.filter.focus, location) => Found::Focus,
            _ => Found::Nothing,
        };
        let new = tables.locations.ids().skip(self.locations.len());
        self.locations.extend(new.map(found));
        for node in &tables.stacks.nodes[self.stacks.len() - 1..] {
            let own = self.locations[node.location.0 as usize];
            self.stacks.push(own.max(self.stacks[node.caller.0 as usize]));
        }
        self.stacks[stack.0 as usize] == Found::Focus
    }
}

impl Profile {
    /// Only the stacks that the filter takes.
    #[must_use]
    pub fn focused(&self, filter: &StackFilter) -> Self {
        let mut matcher = StackMatcher::new(filter);
        self.with_samples(|sample| matcher.takes_in(&self.tables, sample.stack))
    }
}
