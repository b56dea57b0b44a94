//! Values as SQL. Text goes in as hexadecimal digits, so nothing in it can be taken for SQL.

use std::ops::Range;

use profd_profile::{ProfileType, SampleType};

use super::rows::{LOST_SWITCH, SPLIT_LOSSES, types};
use crate::time::Seconds;

/// A name that needs no quoting but backticks.
pub(super) fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let name = (!text.is_empty() && text.chars().all(is_plain)).then(|| text.to_owned());
    name.ok_or("expected letters, digits, `_` and `-`")
}

pub(crate) fn text(value: &str) -> String {
    format!("unhex('{}')", hex::encode(value))
}

/// One literal is parsed far sooner than a list of thousands, and counts against no limit on those.
fn is_among(column: &str, convert: &str, items: &[String]) -> String {
    if items.is_empty() {
        return "1 = 0".to_owned();
    }
    format!("{column} IN (SELECT {convert}(arrayJoin(splitByChar(',', '{}'))))", items.join(","))
}

pub(crate) fn has_text(column: &str, values: &[String]) -> String {
    is_among(column, "unhex", &values.iter().map(hex::encode).collect::<Vec<_>>())
}

pub(crate) fn has_number(column: &str, numbers: impl IntoIterator<Item = u64>) -> String {
    is_among(column, "toUInt64", &numbers.into_iter().map(|it| it.to_string()).collect::<Vec<_>>())
}

pub(crate) fn in_slices(slices: &Range<Seconds>) -> String {
    format!("slice >= {} AND slice < {}", slices.start, slices.end)
}

pub(crate) fn has_type(profile_type: ProfileType) -> String {
    format!("bitAnd(types, {}) != 0", types([profile_type]))
}

/// What a row of the table `windows` has of a type. `column` is `samples` or `nanoseconds`.
pub(crate) fn of_window(column: &str, profile_type: ProfileType) -> String {
    let of_part = |part: SampleType| match part {
        SampleType::Cpu => column.to_owned(),
        SampleType::Alloc | SampleType::Heap => "toUInt64(0)".to_owned(),
        other if other == SampleType::OffCpu || column == "samples" => {
            format!("{}_{column}", other.definition().name)
        }
        other => format!("{}_value", other.definition().name),
    };
    profile_type.parts().iter().map(of_part).collect::<Vec<_>>().join(" + ")
}

/// Three sums over rows of the table `windows`: lost ticks, lost switches, and those of either kind.
pub(crate) fn losses() -> String {
    let split = format!("bitAnd(types, {SPLIT_LOSSES})");
    format!(
        "sumIf(bitAnd(lost, {}), {split} != 0), sumIf(intDiv(lost, {LOST_SWITCH}), {split} != 0),
        sumIf(lost, {split} = 0)",
        LOST_SWITCH - 1
    )
}

/// A label's value in a row of the table `series`; empty if it lacks the label.
pub(crate) fn label(name: &str) -> String {
    format!("texts[indexOf(names, {})]", text(name))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

        #[test]
        fn text_adds_nothing_but_hexadecimal_digits(value in "(?s)[ -~\\n\\x00é]*") {
            let shape = |sql: String| sql.replace(|c: char| c.is_ascii_hexdigit(), "");
            prop_assert_eq!(shape(label(&value)), shape(label("")));
            prop_assert_eq!(shape(has_text("host", &[value])), shape(has_text("host", &[String::new()])));
        }
    }
}
