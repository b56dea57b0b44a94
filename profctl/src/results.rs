//! What a command prints of a profile.

use anyhow::Result;
use profd_profile::{Criteria, Profile};
use serde_json::{Map, Value};

use crate::{calls, console, selection, summary::Layout, view::ViewOptions};

/// Its table, or one function's callers or callees. JSON also gets the fields in `more`.
pub(crate) fn print(
    profile: Profile,
    view: &ViewOptions,
    layout: &Layout,
    more: Map<String, Value>,
) -> Result<()> {
    let was_empty = profile.samples().len() == 0;
    let shown = profile.viewed(&view.shown());
    let stacks = view.frames.stacks.filter();
    if shown.samples().len() == 0 && !was_empty {
        console::warn(selection::explain_no_stacks(&Criteria::default(), &stacks));
    }
    match view.calls() {
        Some((function, direction)) => calls::print(&shown, function, direction, layout, more),
        None => layout.print(&shown.table(&layout.options()), more),
    }
}
