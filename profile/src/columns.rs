//! The sample types of another tool's profile. One of them is its [`Measure`](crate::Measure), and all
//! are carried along, so that they can be written again.

/// A name and a unit, such as `alloc_space` and `bytes`.
pub type ValueType = (String, String);

/// What the values of each sample stand for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Columns {
    /// One for each value.
    pub types: Vec<ValueType>,
    /// What was sampled, and how much of that lay between two samples.
    pub period: Option<(ValueType, u64)>,
}

/// A profile has no such sample type.
#[derive(Debug, thiserror::Error)]
#[error("it has no sample type {wanted}; --sample-index takes {}", known.join(", "))]
pub struct UnknownIndex {
    wanted: String,
    known: Vec<String>,
}

/// The place among `names` that a name or a number picks.
pub fn sample_index(names: &[&str], wanted: &str) -> Result<usize, UnknownIndex> {
    let by_name = names.iter().position(|name| name.eq_ignore_ascii_case(wanted.trim()));
    by_name.or_else(|| wanted.parse().ok().filter(|&it| it < names.len())).ok_or_else(|| {
        UnknownIndex {
            wanted: wanted.to_owned(),
            known: names.iter().map(|&name| name.to_owned()).collect(),
        }
    })
}

impl Columns {
    /// Those of the types.
    pub fn names(&self) -> Vec<&str> {
        self.types.iter().map(|(name, _)| &**name).collect()
    }
}
