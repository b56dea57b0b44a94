//! Where a profile is from, as a picture of it says.

use std::collections::BTreeSet;

use jiff::{Timestamp, tz::TimeZone};
use profd_profile::{Profile, Selector, StackFilter};
use profd_query::{saved_range, saved_selector};

use crate::time;

/// Unknown parts are empty.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    pub(crate) host: String,
    pub(crate) selection: Vec<String>,
    pub(crate) range: Option<(Timestamp, Timestamp)>,
}

impl Origin {
    /// As far as the profile itself tells.
    pub(crate) fn of(profile: &Profile) -> Self {
        let hosts: BTreeSet<_> =
            profile.samples().filter_map(|sample| sample.label("host")).collect();
        let span = || {
            let start = Timestamp::try_from(profile.start()?).ok()?;
            Some((start, start.checked_add(profile.duration()).ok()?))
        };
        Self {
            host: if hosts.len() > 1 {
                format!("{} hosts", hosts.len())
            } else {
                hosts.into_iter().collect()
            },
            selection: Vec::from_iter(saved_selector(profile).map(str::to_owned)),
            range: saved_range(profile).or_else(span),
        }
    }

    #[must_use]
    pub(crate) fn narrowed(mut self, selector: &Selector) -> Self {
        self.selection.extend((!selector.is_empty()).then(|| selector.to_string()));
        self
    }

    pub(crate) fn caption(&self, stacks: &StackFilter) -> String {
        let range = self.range.map(|(start, end)| {
            format!(
                "{} {}",
                time::show_range(start, end),
                jiff::ZonedDateTime::new(start, TimeZone::system()).strftime("%Z (%:z)")
            )
        });
        let parts = [
            self.host.clone(),
            self.selection.join(" "),
            stacks.to_string(),
            range.unwrap_or_default(),
        ];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
    }
}
