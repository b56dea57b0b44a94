//! The committed history of each version of the format: two runs of the daemon, in a PID namespace,
//! on `tests/workloads/split.c`. Beside it is what `profctl query --comm split` gave then.

use std::fs;

use profd_profile::{Criteria, Profile};

use super::*;
use crate::history::directory::VERSION;

/// A time at which no sample has expired.
const LATER: Nanos = 1_798_233_900 * SECOND;

#[test]
fn every_version_opens_with_the_stacks_that_it_was_made_with() {
    for version in 1..=VERSION {
        let sample = format!("{}/samples/history-v{version}", env!("CARGO_MANIFEST_DIR"));
        let expected = fs::read_to_string(format!("{sample}.folded")).unwrap();
        let directory = scratch();
        fs::copy(format!("{sample}.db"), directory.path().join("history.db")).unwrap();
        let mut rig = Rig::start_at(Some(directory.path()), merging_after(Duration::ZERO), LATER);
        let selector = ["comm=split", "host=sample"].map(|it| it.parse().unwrap());
        let view = View { criteria: Criteria::default().narrowed(&selector), filter: None };
        let split = |rig: &Rig| -> Profile {
            rig.read(Vec::new()).profile(rig.range(None, None), &view).unwrap().profile
        };
        assert_eq!(split(&rig).to_folded().unwrap(), expected);
        let windows = rig.storage().windows;
        rig.save(&[]);
        assert!(rig.storage().windows <= windows);

        let merged = split(&rig);
        assert_eq!(merged.to_folded().unwrap(), expected);
        let mut frames = merged.samples().flat_map(|sample| sample.frames());
        let heavy = frames.find(|frame| frame.name == "heavy").unwrap();
        assert!(heavy.file.ends_with("split.c") && heavy.line == 4, "{heavy:?}");
        assert_eq!(heavy.mapping.map(|it| (it.path, it.build_id.len())), Some(("/opt/split", 40)));
        assert_eq!(rig.problems.recent(), Vec::<String>::new());
    }
}
