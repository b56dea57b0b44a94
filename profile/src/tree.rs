//! Stacks merged from the root down, as a flame graph shows them.

use std::iter;

use crate::{
    model::{Frame, Profile, Sample},
    tables::{Map, Set},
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
    /// What its name stands for.
    pub fn role(&self) -> Role {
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
    /// By parent, name and role. The root comes first.
    nodes: Map<(usize, usize, Role), Entry<W>>,
}

#[derive(Clone, Debug, Default)]
struct Entry<W> {
    weight: W,
    children: Vec<usize>,
}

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
        let mut tree = Self {
            names: Set::from_iter(["all".into()]),
            nodes: Map::from_iter([((usize::MAX, 0, Role::Marker), Entry::default())]),
        };
        for (path, weight) in stacks {
            let mut node = 0;
            add(&mut tree.nodes[node].weight, weight);
            for (name, role) in path {
                node = tree.child(node, name, role);
                add(&mut tree.nodes[node].weight, weight);
            }
        }
        let mut order: Vec<_> = (1..tree.nodes.len()).collect();
        order.sort_unstable_by_key(|&index| {
            let node = Node { tree: &tree, index };
            (node.name(), node.role())
        });
        for index in order {
            let (parent, ..) = Node { tree: &tree, index }.key();
            tree.nodes[parent].children.push(index);
        }
        tree
    }

    fn child(&mut self, parent: usize, name: &str, role: Role) -> usize {
        let known = self.names.get_index_of(name);
        let name = known.unwrap_or_else(|| self.names.insert_full(name.into()).0);
        let entry = self.nodes.entry((parent, name, role));
        let index = entry.index();
        entry.or_default();
        index
    }

    /// The node that holds everything.
    pub fn root(&self) -> Node<'_, W> {
        Node { tree: self, index: 0 }
    }
}

/// A name, reached by one way from the root.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a, W = u64> {
    tree: &'a CallTree<W>,
    index: usize,
}

impl<W> PartialEq for Node<'_, W> {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

impl<'a, W: Copy> Node<'a, W> {
    fn key(self) -> (usize, usize, Role) {
        *self.tree.nodes.get_index(self.index).expect("only the tree makes nodes").0
    }

    /// The function, or what else its role says.
    pub fn name(self) -> &'a str {
        &self.tree.names[self.key().1]
    }

    /// What the name stands for.
    pub fn role(self) -> Role {
        self.key().2
    }

    /// Of this node and everything under it.
    pub fn weight(self) -> W {
        self.tree.nodes[self.index].weight
    }

    /// Ordered by name.
    pub fn children(self) -> impl DoubleEndedIterator<Item = Self> {
        self.tree.nodes[self.index].children.iter().map(move |&index| Self { index, ..self })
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
