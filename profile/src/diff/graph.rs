//! A comparison stack by stack.

use std::fmt::Write;

use super::{
    Change, Diff, Normalization,
    noise::{self, Amounts},
};
use crate::{
    flamegraph::{self, FlameGraphOptions, Paint},
    folded::{FoldedTooLarge, sum_by_line},
    index::Set,
    measure::MICROSECOND,
    model::Profile,
    sample_type::Unit,
    text::show_bytes,
    tree::{CallTree, Node, TreeMerger},
};

impl Diff {
    /// The frames that are wide enough to see, and how many were left out for their number. A frame is
    /// as wide as its two sides together, so that what has vanished is seen too.
    pub fn call_tree(&self) -> (CallTree<Change>, usize) {
        let (mut merger, with_process) = (TreeMerger::default(), self.shares_a_process());
        for (index, side) in self.sides.iter().enumerate() {
            merger.add(&side.profile, with_process, |sample| self.noise.amounts(index, sample));
        }
        let tree = merger.finish(|_| true);
        let tests = tree.nodes().len();
        let width = |Amounts([before, after])| {
            before.value as f64 / self.sides[0].scale + after.value as f64 / self.sides[1].scale
        };
        let (tree, omitted) = flamegraph::prune(tree, width, &FlameGraphOptions::default());
        let mut changes = CallTree::new(self.change(tree.root().weight(), tests));
        for node in tree.nodes() {
            if let Some(parent) = node.parent() {
                changes.push(
                    parent.position,
                    node.name(),
                    node.role(),
                    self.change(node.weight(), tests),
                );
            }
        }
        (changes, omitted)
    }

    /// A flame graph in which red got hotter, blue colder, and grey changed within noise.
    pub fn to_flamegraph(&self, title: &str) -> String {
        let ((tree, omitted), whole) = (self.call_tree(), self.whole());
        let paint = |node: Node<'_, Change>| {
            let change = node.weight();
            let strength = (change.delta() / change.before.max(change.after)).abs();
            #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "0 to 1")]
            let pale = 200 - (110.0 * strength) as u8;
            let (colour, remark) = match change.delta() {
                _ if !change.is_beyond_noise => ([222; 3], ", within noise"),
                0.0.. => ([255, pale, pale], ""),
                _ => ([pale, 80 + pale / 3 * 2, 255], ""),
            };
            let [before, after] = [change.before, change.after].map(|it| self.show(it));
            let percent = change.percent_of(whole.before);
            Paint {
                colour,
                detail: format!("{before} to {after}, {percent:+.2}% of the whole{remark}"),
            }
        };
        flamegraph::draw(&tree, (title, omitted), |it| it.before + it.after, paint)
    }

    /// Lines of `stack BEFORE AFTER`, both counted in the samples of the second profile or, for
    /// off-CPU and wall time, in its microseconds.
    pub fn to_folded(&self) -> Result<String, FoldedTooLarge> {
        let with_process = self.shares_a_process();
        let stacks = self.sides.iter().enumerate().flat_map(|(index, side)| {
            let samples = side.profile.samples();
            samples.map(move |it| (it.path(with_process), self.noise.amounts(index, &it)))
        });
        let lines = sum_by_line(stacks)?;
        let [before, after] = &self.sides;
        let unit = match after.profile.measure() {
            measure if measure.has_waits() => MICROSECOND as f64,
            measure if measure.has_own_values() => 1.0,
            _ => noise::tick(&after.profile),
        };
        Ok(lines.iter().fold(String::new(), |mut text, (stack, Amounts(values))| {
            let scaled = values[0].value as f64 / before.scale * after.scale;
            let [old, new] = [scaled, values[1].value as f64].map(|it| it / unit);
            let _ = writeln!(text, "{stack} {old:.0} {new:.0}");
            text
        }))
    }

    /// One side of a [`super::Change`], with its unit.
    pub fn show(&self, amount: f64) -> String {
        let is_foreign = self.measure().has_own_values();
        match (self.normalization, self.profile_type().filter(|it| it.is_time())) {
            (Normalization::Share, _) => format!("{:.2}%", 100.0 * amount),
            (Normalization::Time, Some(it)) => format!("{amount:.3} {}", it.load_unit()),
            (Normalization::Time, None)
                if self.profile_type().is_some_and(|it| it.unit() == Unit::KibibyteSeconds) =>
            {
                show_bytes(1024.0 * amount)
            }
            (Normalization::Time, None) if is_foreign => {
                format!("{}/s", self.measure().show(amount))
            }
            (Normalization::Time, None) => format!("{amount:.1}/s"),
            (Normalization::None, None) if is_foreign => self.measure().show(amount),
            (Normalization::None, Some(_)) => format!("{amount:.3}s"),
            (Normalization::None, None) => format!("{amount:.0}"),
        }
    }

    /// Builds that are named apart, such as `app-v1` and `app-v2`, would share no stack under their names.
    fn shares_a_process(&self) -> bool {
        !processes(&self.sides[0].profile).is_disjoint(&processes(&self.sides[1].profile))
    }
}

fn processes(profile: &Profile) -> Set<&str> {
    profile.samples().filter_map(|sample| sample.label("comm")).collect()
}
