//! Which frames a view shows, and what counts as one function.

use std::time::{Duration, SystemTime};

use profd_profile::{
    FrameKind, NoFunction, Profile, ProfileBuilder, SourceLine, StackFilter, View,
};
use proptest::prelude::*;

use crate::generate::{PERIOD, any_profile, seeded};

/// One sample. Each frame, from the root, is `BINARY:FUNCTION`, or a Python function.
fn with_stack(stack: &str) -> Profile {
    let mut builder = ProfileBuilder::new();
    let location = |(frame, address): (&str, u64)| {
        if let Some((binary, name)) = frame.split_once(':') {
            let mapping = builder.mapping(binary, "c0ffee");
            return builder.location(Some(mapping), address, &[SourceLine::named(name)]);
        }
        let line = SourceLine { file: "/app/a.py", line: 2, ..SourceLine::named(frame) };
        builder.location_of_kind(FrameKind::Python, None, 0, &[line])
    };
    let locations: Vec<_> = stack.rsplit(';').zip(1..).map(location).collect();
    let series = builder.labels(&[]);
    builder.sample(series, &locations, 1, PERIOD);
    builder.finish(SystemTime::UNIX_EPOCH, Duration::from_secs(1), PERIOD)
}

fn shown(profile: Profile) -> Vec<String> {
    let profile = profile.viewed(&View::default());
    profile
        .samples()
        .map(|it| it.frames().map(|it| it.name).collect::<Vec<_>>().join(";"))
        .collect()
}

#[test]
fn the_default_view_leaves_out_a_runtimes_machinery_and_nothing_else() {
    for (stack, expected) in [
        ("python3:main;f;python3:compare;libc.so.6:__memcmp_avx2", "f (a.py)"),
        ("python3:main;f;python3:call;libz.so:deflate;libc.so.6:memcpy", "f (a.py);deflate;memcpy"),
        ("python3:main;f;python3:os_read;libc.so.6:read", "f (a.py);read"),
        (
            "python3:main;f;python3:alloc;python3:gc_collect_main;python3:visit",
            "f (a.py);gc_collect_main",
        ),
        ("uwsgi:Py_BytesMain;f;uwsgi:compare", "f (a.py)"),
        ("python3:main;f;python_helper.so:work", "f (a.py);work"),
        ("python3:main;python3:finalize", "main;finalize"),
    ] {
        assert_eq!(shown(with_stack(stack)), [expected]);
    }
}

#[test]
fn a_function_reads_the_same_in_every_line_tier_directory_and_build() {
    for (names, expected) in [
        (["total (/a/cart.py:1)", "total (/b/cart.py:9)"], "total (cart.py)"),
        (["JS:*total /a/cart.js:1:2", "JS:~total /b/cart.js:3:2"], "total (cart.js)"),
        (["parse.cold", "parse.isra.0"], "parse"),
        (["a::b::h0123456789abcdef", "a::b::hfedcba9876543210"], "a::b"),
    ] {
        for name in names {
            assert_eq!(shown(with_stack(&format!("app:{name}"))), [expected]);
        }
    }
}

#[test]
fn a_short_name_picks_the_function_that_it_fits_best() {
    let profile = with_stack(
        "Shop.cart;cart_total;app:db::sort(cart*);app:a::load();app:b::load();Bag#add;block in Bag#add",
    );
    let name = |wanted| profile.function(wanted).map(|it| it.name);
    for (wanted, found) in [
        ("cart", "Shop.cart (a.py)"),
        ("sort", "db::sort(cart*)"),
        ("_tot", "cart_total (a.py)"),
        ("a::load", "a::load()"),
        ("add", "Bag#add (a.py)"),
    ] {
        assert_eq!(name(wanted), Ok(found.to_owned()));
    }
    assert_eq!(
        name("load"),
        Err(NoFunction::Ambiguous(["a::load()", "b::load()"].map(str::to_owned).into()))
    );
    assert_eq!(name("Cart"), Err(NoFunction::Unknown));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn focus_and_ignore_split_a_profile(profile in any_profile()) {
        let patterns = vec!["^m".parse().unwrap()];
        let has_it = profile.samples().filter(|it| it.frames().any(|it| it.name.starts_with('m')));
        let focused = profile.focused(&StackFilter { focus: patterns.clone(), ignore: Vec::new() });
        let rest = profile.focused(&StackFilter { focus: Vec::new(), ignore: patterns });
        prop_assert_eq!(focused.total_value(), has_it.map(|it| it.value).sum::<u64>());
        prop_assert_eq!(focused.total_value() + rest.total_value(), profile.total_value());
    }
}
