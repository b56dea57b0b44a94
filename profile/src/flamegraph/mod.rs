//! Flame graphs: call trees without the frames that are too narrow to see.

mod svg;

use std::{borrow::Cow, time::Duration};

pub(crate) use self::svg::{Paint, draw};
use crate::{
    measure::{Measure, fraction},
    model::Profile,
    overview::Overview,
    tree::{CallTree, Node, TreeMerger},
    weight::Weight,
};

/// With these, an SVG file has about 10 MB unless its names are long. A browser opens that in seconds.
const MAX_FRAMES: usize = 50_000;
const MAX_NAME_CHARACTERS: usize = 1000;
const MAX_NAME_BYTES: usize = 16 << 20;

/// Which flame graph is wanted.
#[derive(Clone, Debug, PartialEq)]
pub struct FlameGraphOptions {
    /// The labels at the root of the stacks, the first outermost.
    pub group_by: Vec<String>,
    /// Frames with a smaller share of the whole are left out.
    pub min_share: f64,
    /// Past this many, the narrowest are left out. More than the default count as that.
    pub max_frames: usize,
}

impl Default for FlameGraphOptions {
    fn default() -> Self {
        Self { group_by: Vec::new(), min_share: 1e-4, max_frames: MAX_FRAMES }
    }
}

/// The widest frames of a profile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlameGraph {
    /// Of the whole profile.
    pub overview: Overview,
    /// Long names are cut.
    pub tree: CallTree,
    /// The frames that were wide enough, and left out for their number.
    pub omitted: usize,
}

impl Profile {
    /// Its stacks under their processes' names.
    pub fn flame_graph(&self, options: &FlameGraphOptions) -> FlameGraph {
        let grouped = match &options.group_by[..] {
            [] => Cow::Borrowed(self),
            keys => Cow::Owned(self.grouped_by(keys)),
        };
        let (overview, mut merger) = (self.overview(), TreeMerger::default());
        merger.add(&grouped, true, crate::model::Sample::weight);
        let least = options.min_share * overview.total.value as f64;
        let wide = merger.finish(|weight: Weight| weight.value as f64 >= least);
        let (tree, omitted) = prune(wide, |weight| weight.value as f64, options);
        FlameGraph { overview, tree, omitted }
    }

    /// Its default [`FlameGraph`] as SVG.
    pub fn to_flamegraph(&self, title: &str) -> String {
        self.flame_graph(&FlameGraphOptions::default()).to_svg(title)
    }
}

impl FlameGraph {
    /// A self-contained file that can be searched and zoomed.
    pub fn to_svg(&self, title: &str) -> String {
        let whole = self.tree.root().weight().value.max(1) as f64;
        let paint = |node: Node<'_>| {
            let Weight { count, value } = node.weight();
            let amount = match &self.overview.measure {
                Measure::Of(own) if own.has_waits() => {
                    format!("{:.2?}", Duration::from_nanos(value))
                }
                Measure::Fractions => format!("{} samples", fraction(value)),
                &Measure::CPU | Measure::Samples => format!("{count} samples"),
                other => other.show_over(value, self.overview.duration),
            };
            let detail = format!("{amount}, {:.2}%", 100.0 * value as f64 / whole);
            Paint { colour: node.role().colour(node.name()), detail }
        };
        draw(&self.tree, (title, self.omitted), |weight| weight.value as f64, paint)
    }
}

/// Leaves the frames that the options allow, and says how many wide enough ones it took out.
pub(crate) fn prune<W: Copy>(
    tree: CallTree<W>,
    width: impl Fn(W) -> f64,
    options: &FlameGraphOptions,
) -> (CallTree<W>, usize) {
    let least = options.min_share * width(tree.root().weight());
    let mut wide: Vec<_> = tree.nodes().filter(|node| width(node.weight()) >= least).collect();
    let most = options.max_frames.min(MAX_FRAMES);
    let bytes = |node: &Node<'_, W>| svg::escaped_bytes(shortened(node.name()));
    let is_short = |node: &Node<'_, W>| node.name().len() <= MAX_NAME_CHARACTERS;
    if wide.len() == tree.nodes().len()
        && wide.len() <= most
        && wide.iter().all(is_short)
        && wide.iter().map(bytes).sum::<usize>() <= MAX_NAME_BYTES
    {
        return (tree, 0);
    }
    // No frame is wider than its parent, and among equally wide ones the shallow come first.
    let mut depths = vec![0_u32; tree.nodes().len()];
    for node in tree.nodes() {
        depths[node.position as usize] =
            node.parent().map_or(0, |it| depths[it.position as usize] + 1);
    }
    wide.sort_by(|one, other| {
        let [its_depth, other_depth] = [one, other].map(|it| depths[it.position as usize]);
        width(other.weight()).total_cmp(&width(one.weight())).then(its_depth.cmp(&other_depth))
    });
    let (mut is_kept, mut name_bytes) = (vec![false; depths.len()], 0);
    for node in wide.iter().take(most) {
        name_bytes += bytes(node);
        is_kept[node.position as usize] = name_bytes <= MAX_NAME_BYTES;
    }
    let (mut kept, mut positions) = (CallTree::new(tree.root().weight()), vec![None; depths.len()]);
    positions[0] = Some(0);
    for node in tree.nodes().filter(|node| is_kept[node.position as usize]) {
        if let Some(parent) = node.parent().and_then(|it| positions[it.position as usize]) {
            let copy = kept.push(parent, shortened(node.name()), node.role(), node.weight());
            positions[node.position as usize] = Some(copy);
        }
    }
    let omitted = wide.len().saturating_sub(kept.nodes().len());
    (kept, omitted)
}

fn shortened(name: &str) -> &str {
    match name.len() {
        ..=MAX_NAME_CHARACTERS => name,
        _ => name.char_indices().nth(MAX_NAME_CHARACTERS).map_or(name, |(end, _)| &name[..end]),
    }
}
