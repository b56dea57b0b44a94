//! A weighted tree of callers for each group of samples. Tables and flame graphs are both read off
//! it, in time that is linear in its nodes and not in the frames of all stacks.

use std::{iter, ops::AddAssign};

use crate::{
    frame_kind::FrameKind,
    index::{Map, narrow},
    locations::LocationId,
    model::Profile,
    stacks::{Root, StackId},
};

const NONE: u32 = u32::MAX;

/// A range of [`Forest::keys`].
#[derive(Clone, Copy, Default)]
struct Keys(u32, u32);

struct Node<W> {
    parent: u32,
    first_child: u32,
    next_sibling: u32,
    keys: Keys,
    total: W,
}

/// A node stands for a location, as the keys that the caller gives its frames.
#[derive(Default)]
pub(crate) struct Forest<W> {
    keys: Vec<u32>,
    nodes: Vec<Node<W>>,
}

impl<W: Copy + Default + AddAssign> Forest<W> {
    fn push(&mut self, parent: u32, keys: Keys) -> u32 {
        let id = narrow(self.nodes.len());
        let siblings = self.nodes.get_mut(parent as usize).map(|it| &mut it.first_child);
        let next_sibling = siblings.map_or(NONE, |first| std::mem::replace(first, id));
        self.nodes.push(Node {
            parent,
            first_child: NONE,
            next_sibling,
            keys,
            total: W::default(),
        });
        id
    }

    fn add_keys(&mut self, fill: impl FnOnce(&mut Vec<u32>)) -> Keys {
        let start = narrow(self.keys.len());
        fill(&mut self.keys);
        Keys(start, narrow(self.keys.len()))
    }

    /// Outermost first. A root has none.
    pub(crate) fn keys(&self, node: u32) -> &[u32] {
        let Keys(start, end) = self.nodes[node as usize].keys;
        &self.keys[start as usize..end as usize]
    }

    /// Of the node and all under it.
    pub(crate) fn total(&self, node: u32) -> W {
        self.nodes[node as usize].total
    }

    pub(crate) fn children(&self, node: u32) -> impl Iterator<Item = u32> {
        let some = |node| Some(node).filter(|&node| node != NONE);
        let first = some(self.nodes[node as usize].first_child);
        iter::successors(first, move |&child| some(self.nodes[child as usize].next_sibling))
    }

    /// Gives `add` the weight under each key of the last tree, and removes that tree. Of a key that
    /// recurs in a stack, only the outermost counts. `depths` has to be all zeros, and is left so.
    pub(crate) fn take_totals(
        &mut self,
        root: u32,
        depths: &mut Vec<u32>,
        mut add: impl FnMut(u32, W),
    ) {
        let mut node = root;
        'tree: loop {
            for &key in self.keys(node) {
                if depths.len() <= key as usize {
                    depths.resize(key as usize + 1, 0);
                }
                if depths[key as usize] == 0 {
                    add(key, self.total(node));
                }
                depths[key as usize] += 1;
            }
            let mut next = self.nodes[node as usize].first_child;
            while next == NONE {
                self.keys(node).iter().for_each(|&key| depths[key as usize] -= 1);
                if node == root {
                    break 'tree;
                }
                let Node { parent, next_sibling, .. } = self.nodes[node as usize];
                (node, next) = (parent, next_sibling);
            }
            node = next;
        }
        self.nodes.truncate(root as usize);
    }
}

/// Adds the samples of one profile to a forest.
pub(crate) struct TreeBuilder<'a> {
    profile: &'a Profile,
    keys: Vec<Option<Keys>>,
    /// For each stack, the number of the last tree that has it, and its node there.
    nodes: Vec<(u32, u32)>,
    trees: u32,
}

impl<'a> TreeBuilder<'a> {
    pub(crate) fn new(profile: &'a Profile) -> Self {
        let (keys, nodes) = (profile.tables.locations.len(), profile.tables.stacks.len());
        Self { profile, keys: vec![None; keys], nodes: vec![(0, 0); nodes], trees: 0 }
    }

    /// Gives the new tree's root. `keys_of` appends a location's keys, outermost first, and is asked
    /// once for each. `process` goes under the labels that stacks are grouped by, unless it is one.
    pub(crate) fn add_tree<W: Copy + Default + AddAssign>(
        &mut self,
        forest: &mut Forest<W>,
        samples: impl Iterator<Item = (StackId, W)>,
        process: Option<u32>,
        mut keys_of: impl FnMut(LocationId, &mut Vec<u32>),
    ) -> u32 {
        let (stacks, locations) = (&self.profile.tables.stacks, &self.profile.tables.locations);
        let root = forest.push(NONE, Keys::default());
        self.trees += 1;
        self.nodes[0] = (self.trees, root);
        let process = process.map(|key| forest.add_keys(|keys| keys.push(key)));
        let mut process_nodes = Map::default();
        let mut under_process = |forest: &mut Forest<W>, stack, node| match process {
            Some(keys) if stacks.root(stack) == (Root::Labels { has_comm: false }) => {
                *process_nodes.entry(node).or_insert_with(|| forest.push(node, keys))
            }
            _ => node,
        };
        let mut new = Vec::new();
        for (whole, weight) in samples {
            let mut stack = whole;
            while self.nodes[stack.0 as usize].0 != self.trees
                && let Some(leaf) = stacks.leaf(stack)
            {
                new.push((std::mem::replace(&mut stack, leaf.caller), leaf));
            }
            let mut node = self.nodes[stack.0 as usize].1;
            while let Some((stack, leaf)) = new.pop() {
                let known = &mut self.keys[leaf.location.0 as usize];
                let keys =
                    *known.get_or_insert_with(|| forest.add_keys(|it| keys_of(leaf.location, it)));
                if process.is_some() && locations.position(leaf.location).kind != FrameKind::Label {
                    node = under_process(forest, leaf.caller, node);
                }
                node = forest.push(node, keys);
                self.nodes[stack.0 as usize] = (self.trees, node);
            }
            let node = under_process(forest, whole, node);
            forest.nodes[node as usize].total += weight;
        }
        for node in (root as usize + 1..forest.nodes.len()).rev() {
            let Node { parent, total, .. } = forest.nodes[node];
            forest.nodes[parent as usize].total += total;
        }
        root
    }
}

impl Profile {
    /// The positions of the samples that have each combination of values for these labels. A label
    /// that a sample lacks is empty.
    pub(crate) fn groups(&self, labels: &[&str]) -> Map<Vec<&str>, Vec<usize>> {
        let mut groups = Map::<_, Vec<_>>::default();
        let mut of_series = vec![None; self.tables.series.len()];
        for (position, sample) in self.samples().enumerate() {
            let group = *of_series[sample.series.0 as usize].get_or_insert_with(|| {
                let values = labels.iter().map(|key| sample.label(key).unwrap_or_default());
                let entry = groups.entry(values.collect());
                let group = entry.index();
                entry.or_default();
                group
            });
            groups[group].push(position);
        }
        groups
    }
}
