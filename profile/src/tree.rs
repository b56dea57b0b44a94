//! Stacks merged from the root down, as a flame graph shows them.

use std::iter;

use crate::{
    model::{Frame, Profile, Sample},
    tables::{Map, Set, narrow},
};

/// What a name in a stack stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// A function in user space.
    User,
    /// A function in the kernel.
    Kernel,
    /// No code: a process, another label, or `[truncated]`.
    Marker,
}

impl Frame<'_> {
    fn role(&self) -> Role {
        match self {
            _ if !self.is_code() => Role::Marker,
            _ if self.is_kernel() => Role::Kernel,
            _ => Role::User,
        }
    }
}

impl<'a> Sample<'a> {
    /// From root to leaf: the labels that the profile is grouped by, the process if it is wanted
    /// and is none of them, and the frames.
    pub(crate) fn path(self, with_process: bool) -> impl Iterator<Item = (&'a str, Role)> {
        let groups = || self.frames().map_while(|frame| frame.label_key());
        let comm = self.label("comm").filter(|_| with_process && groups().all(|key| key != "comm"));
        let step = |frame: Frame<'a>| (frame.name, frame.role());
        let group_count = groups().count();
        (self.frames().take(group_count).map(step))
            .chain(comm.map(|comm| (comm, Role::Marker)))
            .chain(self.frames().skip(group_count).map(step))
    }
}

/// One node for each distinct start of a stack, under a root named `all`.
#[derive(Clone, Debug)]
pub struct CallTree<W = u64> {
    names: Set<Box<str>>,
    /// The root comes first.
    nodes: Map<Key, W>,
    /// Every node but the root, after its parent, ordered by parent and then by name.
    children: Vec<(u32, u32)>,
}

/// A node's parent, name and role.
type Key = (u32, u32, Role);

impl Profile {
    /// The stacks under their processes' names, weighted by value.
    pub fn call_tree(&self) -> CallTree {
        let stacks = self.samples().map(|sample| (sample.path(true), sample.value));
        CallTree::new(stacks, |sum: &mut u64, value| *sum = sum.saturating_add(value))
    }
}

impl<W: Copy + Default> CallTree<W> {
    pub(crate) fn new<'a>(
        stacks: impl Iterator<Item = (impl Iterator<Item = (&'a str, Role)>, W)>,
        add: impl Fn(&mut W, W),
    ) -> Self {
        let mut names = Set::<Box<str>>::from_iter(["all".into()]);
        let mut nodes = Map::from_iter([((u32::MAX, 0, Role::Marker), W::default())]);
        for (path, weight) in stacks {
            let mut node = 0;
            add(&mut nodes[0], weight);
            for (name, role) in path {
                let known = names.get_index_of(name);
                let name = known.unwrap_or_else(|| names.insert_full(name.into()).0);
                let entry = nodes.entry((node, narrow(name), role));
                node = narrow(entry.index());
                add(entry.or_default(), weight);
            }
        }
        let children = ordered(&names, &nodes);
        Self { names, nodes, children }
    }

    pub(crate) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// The node that holds everything.
    pub fn root(&self) -> Node<'_, W> {
        Node { tree: self, index: 0 }
    }
}

fn ordered<W>(names: &Set<Box<str>>, nodes: &Map<Key, W>) -> Vec<(u32, u32)> {
    // There are far fewer names than nodes, so only the names are compared as text.
    let mut by_text: Vec<_> = names.iter().enumerate().collect();
    by_text.sort_unstable_by_key(|&(_, name)| name);
    let mut ranks = vec![0; names.len()];
    for (rank, (name, _)) in by_text.into_iter().enumerate() {
        ranks[name] = narrow(rank);
    }
    let ranked =
        |(&(parent, name, role), node): (&Key, u32)| (parent, ranks[name as usize], role, node);
    let mut order: Vec<_> = nodes.keys().zip(0..).skip(1).map(ranked).collect();
    order.sort_unstable();
    order.into_iter().map(|(parent, _, _, node)| (parent, node)).collect()
}

/// A name, reached by one way from the root.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a, W = u64> {
    tree: &'a CallTree<W>,
    index: u32,
}

impl<W> PartialEq for Node<'_, W> {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

impl<'a, W: Copy> Node<'a, W> {
    fn key(self) -> Key {
        *self.tree.nodes.get_index(self.index as usize).expect("only the tree makes nodes").0
    }

    /// The function, or what else its role says.
    pub fn name(self) -> &'a str {
        &self.tree.names[self.key().1 as usize]
    }

    /// What the name stands for.
    pub fn role(self) -> Role {
        self.key().2
    }

    /// Of this node and everything under it.
    pub fn weight(self) -> W {
        self.tree.nodes[self.index as usize]
    }

    /// Ordered by name.
    pub fn children(self) -> impl Iterator<Item = Self> {
        let all = &self.tree.children;
        let rest = all[all.partition_point(|&(parent, _)| parent < self.index)..].iter();
        rest.map_while(move |&(parent, index)| {
            (parent == self.index).then_some(Self { index, ..self })
        })
    }

    /// `None` for the root.
    pub fn parent(self) -> Option<Self> {
        (self.index > 0).then(|| Self { index: self.key().0, ..self })
    }

    /// This node and those under it, parents first, each with its depth below this one and the
    /// summed width of what lies to its left. Those narrower than `narrowest` are left out.
    pub fn layout(
        self,
        width: impl Fn(W) -> f64,
        narrowest: f64,
    ) -> impl Iterator<Item = (Self, usize, f64)> {
        // No recursion, since a file can hold a stack of any depth.
        let mut pending = vec![(self, 0, 0.0)];
        iter::from_fn(move || {
            let (node, depth, left) = pending.pop()?;
            let (first, mut next) = (pending.len(), left);
            for child in node.children() {
                let width = width(child.weight());
                if width >= narrowest {
                    pending.push((child, depth + 1, next));
                }
                next += width;
            }
            pending[first..].reverse();
            Some((node, depth, left))
        })
    }
}
