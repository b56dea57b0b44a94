//! CPUs as the kernel lists them, such as `2-5,8`.

use std::{fmt, ops::RangeInclusive};

use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct CpuList(Vec<RangeInclusive<u32>>);

impl CpuList {
    pub(crate) fn contains(&self, cpu: u32) -> bool {
        self.0.iter().any(|range| range.contains(&cpu))
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |range: &RangeInclusive<u32>| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        f.write_str(&self.0.iter().map(text).collect::<Vec<_>>().join(","))
    }
}

impl TryFrom<String> for CpuList {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
                .filter(|range: &RangeInclusive<u32>| !range.is_empty())
        };
        let items = text.split(',').filter(|item| !item.trim().is_empty());
        let ranges = items.map(range).collect::<Option<_>>();
        ranges.map(Self).ok_or("expected CPU numbers and rising ranges, such as 2-5,8".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_the_kernel_prints_and_refuses_the_rest() {
        let members = |text: &str| {
            let list = CpuList::try_from(text.to_owned()).ok()?;
            Some((0..10).filter(|&cpu| list.contains(cpu)).collect::<Vec<_>>())
        };
        assert_eq!(members("2-4, 8\n"), Some(vec![2, 3, 4, 8]));
        assert_eq!(members("\n"), Some(vec![]));
        assert_eq!(["4-2", "1-", "-1", "all", "1 2"].map(members), [const { None }; 5]);
    }
}
