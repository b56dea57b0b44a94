//! Stacks as a prefix tree: each is a location and the stack of its callers.

use std::iter;

use crate::{
    frame_kind::FrameKind,
    index::{Index, narrow},
    locations::{LocationId, Locations},
};

/// A stack, in the builder that gave out the id. It is higher than that of its callers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub(crate) u32);

impl StackId {
    /// The stack without frames, which is the caller of every root.
    pub const EMPTY: Self = Self(0);
}

/// How a stack begins, after any labels that it is grouped by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Root {
    /// It has nothing but such labels.
    Labels {
        has_comm: bool,
    },
    Truncated,
    Whole,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Node {
    pub caller: StackId,
    pub location: LocationId,
    root: Root,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Stacks {
    /// Stack `n + 1` has node `n` as its leaf.
    pub nodes: Vec<Node>,
    /// Stacks are added from the root on, so most nodes directly follow their callers. This has only the others.
    index: Index,
}

impl Stacks {
    /// One more than the highest id.
    pub(crate) fn len(&self) -> usize {
        self.nodes.len() + 1
    }

    pub(crate) fn call(
        &mut self,
        locations: &Locations,
        caller: StackId,
        location: LocationId,
    ) -> StackId {
        let (next, following) = (self.nodes.len(), caller.0 as usize);
        let is_at =
            |at: usize| (self.nodes[at].caller, self.nodes[at].location) == (caller, location);
        // The newest stack has no callees yet.
        if following < next {
            if is_at(following) {
                return StackId(caller.0 + 1);
            }
            let key = u64::from(caller.0) << 32 | u64::from(location.0);
            if let Some(known) = self.index.find_or_add(key, next, is_at) {
                return StackId(known + 1);
            }
        }
        let root = match self.root(caller) {
            Root::Labels { has_comm } => match locations.position(location).kind {
                FrameKind::Label => {
                    let key =
                        locations.strings.get(locations.stored_frames(location)[0].source.file);
                    Root::Labels { has_comm: has_comm || key == "comm" }
                }
                FrameKind::Truncation => Root::Truncated,
                _ => Root::Whole,
            },
            decided => decided,
        };
        self.nodes.push(Node { caller, location, root });
        StackId(narrow(next + 1))
    }

    /// `None` for the empty stack.
    pub(crate) fn leaf(&self, stack: StackId) -> Option<Node> {
        stack.0.checked_sub(1).map(|node| self.nodes[node as usize])
    }

    pub(crate) fn root(&self, stack: StackId) -> Root {
        self.leaf(stack).map_or(Root::Labels { has_comm: false }, |node| node.root)
    }

    /// For each stack by id, what `step` makes of `empty` and its locations, from the root on.
    pub(crate) fn fold<T: Copy>(&self, empty: T, step: impl Fn(T, LocationId) -> T) -> Vec<T> {
        let mut all = vec![empty];
        for node in &self.nodes {
            all.push(step(all[node.caller.0 as usize], node.location));
        }
        all
    }

    /// Leaf first.
    pub(crate) fn locations(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        iter::successors(self.leaf(stack), |node| self.leaf(node.caller)).map(|node| node.location)
    }
}
