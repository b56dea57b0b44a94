//! The committed history of each released version of the format: two runs of the daemon, in a PID namespace,
//! on `tests/workloads/split.c`. Beside it is what `profctl query --comm split` gave then.

use std::fs;

use super::*;
use crate::directory::VERSION;

/// A time at which no sample has expired.
pub(super) const LATER: Nanos = 1_798_233_900 * SECOND;

#[test]
fn every_version_opens_with_the_stacks_that_it_was_made_with() {
    for version in 1..VERSION {
        let sample = format!("{}/samples/history-v{version}", env!("CARGO_MANIFEST_DIR"));
        let expected = fs::read_to_string(format!("{sample}.folded")).unwrap();
        let directory = scratch();
        fs::copy(format!("{sample}.db"), directory.path().join("history.db")).unwrap();
        let mut rig = Rig::start_at(Some(directory.path()), merging_after(Duration::ZERO), LATER);
        let selector = ["comm=split", "host=sample"].map(|it| it.parse().unwrap());
        let criteria = profd_profile::Criteria::default().narrowed(&selector);
        let split = |rig: &Rig| {
            let query = Query { criteria: criteria.clone(), ..rig.range(None, None) };
            rig.read(Vec::new()).profile(&query, &LabelFilter::ALL).unwrap().content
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
        assert_eq!(rig.problems(), Vec::<String>::new());
    }
}
