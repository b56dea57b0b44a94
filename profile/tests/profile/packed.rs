//! The encoding between profd's own programs, which a client takes from any server.

use std::time::{Duration, UNIX_EPOCH};

use profd_profile::{
    Encoding, Packed, Profile, ProfileBuilder, SourceLine, StackId, TableOptions, Weight,
};
use proptest::{prelude::*, sample::Index};

use crate::generate::{any_profile, contents, seeded};

fn unpack(bytes: &[u8]) -> Profile {
    Profile::from(&Packed::parse(bytes).unwrap())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn parts_read_back_as_their_sum_with_the_last_header(first in any_profile(), mut last in any_profile()) {
        last.add_comment("two\nlines".to_owned());
        let mut writer = Encoding::Packed.writer();
        writer.add(&first);
        let found = unpack(&writer.finish(&last));
        let header = |it: &Profile| (it.start(), it.duration(), it.period(), it.comments().to_vec());
        prop_assert_eq!(header(&found), header(&last));
        last.merge(&first).unwrap();
        prop_assert_eq!(contents(&found), contents(&last));
    }

    #[test]
    fn damage_gives_an_error_or_a_profile_that_can_be_used(
        profile in any_profile(),
        changes in prop::collection::vec((any::<Index>(), 0..12_u8), 20),
    ) {
        let whole = zstd::decode_all(&profile.pack()[..]).unwrap();
        for (at, byte) in changes {
            let mut plain = whole.clone();
            *at.get_mut(&mut plain) = byte;
            if let Ok(packed) = Packed::parse(&zstd::encode_all(&plain[..], 1).unwrap()) {
                let profile = Profile::from(&packed);
                let table = profile.table(&TableOptions::default());
                prop_assert_eq!(table.rows.iter().map(|row| row.own).sum::<Weight>(), profile.total());
                prop_assert!(!profile.to_pprof().is_empty() && profile.to_folded().is_ok());
            }
        }
    }
}

#[test]
fn a_few_nodes_that_stand_for_huge_stacks_are_refused() {
    let mut builder = ProfileBuilder::new();
    let (frame, series) =
        (builder.location(None, 0, &[SourceLine::named("f")]), builder.labels(&[]));
    (0..30_000).fold(StackId::EMPTY, |caller, _| {
        let stack = builder.call(caller, frame);
        builder.add(series, stack, Weight { count: 1, value: 1 });
        stack
    });
    let bytes = builder.finish(UNIX_EPOCH, Duration::ZERO, 1).pack();
    let error = Packed::parse(&bytes).map(drop).unwrap_err().to_string();
    assert!(error.contains("expands to more than 250 million frames"), "{error}");
}
