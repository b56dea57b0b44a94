//! The labels that an application gives its own threads.

use std::sync::Arc;

use profd_ebpf::context::KEY_BYTES;
use profd_profile::{Matcher, Operator, is_standard_label};

const MAX_KEYS: usize = 8;

/// Those that may be read and kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AppKeys(Arc<[Arc<str>]>);

impl AppKeys {
    /// An error is for the user.
    pub(crate) fn new(mut keys: Vec<String>) -> Result<Self, String> {
        keys.retain(|key| !profd_profile::SpanId::is_label(key));
        keys.sort_unstable();
        keys.dedup();
        for key in &keys {
            Matcher::new(key, Operator::Equal, vec![String::new()])
                .map_err(|error| error.to_string())?;
            if is_standard_label(key) {
                return Err(format!(
                    "the application's label {key} has the name of one of profd's own; rename it there"
                ));
            } else if key.len() > KEY_BYTES {
                return Err(format!(
                    "the application's label {key} has over {KEY_BYTES} bytes, which is the limit"
                ));
            }
        }
        if keys.len() > MAX_KEYS {
            return Err(format!(
                "{} of the application's labels are named, and the limit is {MAX_KEYS}",
                keys.len()
            ));
        }
        Ok(Self(keys.into_iter().map(Arc::from).collect()))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.iter()
    }

    pub(crate) fn contains(&self, key: &str) -> bool {
        self.iter().any(|it| **it == *key)
    }

    #[must_use]
    pub(crate) fn union(&self, other: &Self) -> Self {
        Self(self.iter().chain(other.iter().filter(|it| !self.contains(it))).cloned().collect())
    }
}

/// Keys and values, ordered by key. Most tasks have none, and then it holds no memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct AppLabels(Option<Arc<[AppLabel]>>);

type AppLabel = (Arc<str>, Arc<str>);

impl AppLabels {
    pub(crate) fn all(&self) -> &[AppLabel] {
        self.0.as_deref().unwrap_or_default()
    }

    /// `None` if it has no others anyway.
    pub(crate) fn restricted_to(&self, keys: &AppKeys) -> Option<Self> {
        let is_kept = |label: &&AppLabel| keys.contains(&label.0);
        (!self.all().iter().all(|it| is_kept(&it)))
            .then(|| self.all().iter().filter(is_kept).cloned().collect())
    }
}

impl FromIterator<AppLabel> for AppLabels {
    fn from_iter<I: IntoIterator<Item = AppLabel>>(labels: I) -> Self {
        let labels: Vec<_> = labels.into_iter().collect();
        Self((!labels.is_empty()).then(|| labels.into()))
    }
}
