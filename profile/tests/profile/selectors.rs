use profd_profile::{Matcher, Operator, SelectorError};
use proptest::prelude::*;

use crate::generate::seeded;

#[test]
fn operators() {
    for (condition, value, expected) in [
        ("comm=nginx", "nginx", true),
        ("comm=nginx", "nginx2", false),
        (" comm = \"a b\" ", "a b", true),
        ("comm='a=b'", "a=b", true),
        ("unit=", "", true),
        ("unit!=cron.service", "", true),
        ("unit!=cron.service", "cron.service", false),
        ("exe=~.*java", "/usr/bin/java", true),
        ("exe=~java", "/usr/bin/java", false),
        ("exe=~a|b", "ab", false),
        ("exe=~a.b", "a\nb", true),
        ("exe=~a", "a\n", false),
        ("pod!~test-.*", "test-1", false),
        ("pod!~test-.*", "", true),
    ] {
        let matcher: Matcher = condition.parse().unwrap();
        assert_eq!(matcher.matches(value), expected, "{condition} on {value:?}");
    }
}

#[test]
fn nonsense_is_refused() {
    for text in ["", "comm", "=a", "comm==a", "comm~a", "comm~=a", "a b=c", "exe=~(", "exe=~a)|(b"]
    {
        assert!(text.parse::<Matcher>().is_err(), "{text}");
    }
    for text in ["a=~(x{1000}){1000}".to_owned(), format!("a=~{}", "x".repeat(20_000))] {
        assert!(matches!(text.parse::<Matcher>(), Err(SelectorError::TooLarge)));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_escaped_pattern_is_an_equality(wanted in "[ab.*|\n]{0,3}", value in "[ab.*|\n]{0,3}") {
        let check = |operator, text: String| Matcher::new("k", operator, vec![text]).unwrap().matches(&value);
        prop_assert_eq!(check(Operator::Equal, wanted.clone()), wanted == value);
        prop_assert_eq!(check(Operator::NotEqual, wanted.clone()), wanted != value);
        prop_assert_eq!(check(Operator::Regex, regex::escape(&wanted)), wanted == value);
        prop_assert_eq!(check(Operator::NotRegex, regex::escape(&wanted)), wanted != value);
    }
}

#[test]
fn a_container_is_also_selected_by_the_start_of_its_id() {
    let id = "0123456789abcdef".repeat(4);
    let matches =
        |condition: &str, value: &str| condition.parse::<Matcher>().unwrap().matches(value);
    assert!(matches("container=0123456789ab", &id) && !matches("container!=0123456789ab", &id));
    assert!(!matches("container=0123456789a", &id) && !matches("build_id=0123456789ab", &id));
    assert!(!matches("container=0123456789ab", "0123456789ab-canary"));
}
