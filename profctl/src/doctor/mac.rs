//! What stands in the way on a Mac. Whether another tool holds ktrace shows only in a trial.

use super::Check;

pub(super) fn examine(is_root: bool) -> Vec<Check> {
    vec![if is_root {
        Check::passed("privileges", "this process may use kperf and read other processes")
    } else {
        Check::failed("privileges", "sampling with kperf needs root", "run it with sudo")
    }]
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_root_can_sample() {
        let fixes = [true, false].map(|is_root| super::examine(is_root).remove(0).fix);
        assert_eq!(fixes, [None, Some("run it with sudo".into())]);
    }
}
