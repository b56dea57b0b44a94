//! Stacks merged by name from the root down, as a flame graph shows them.

use std::{iter, ops::AddAssign};

use crate::{
    forest::{Forest, TreeBuilder},
    frame::Frame,
    index::{Map, Set, narrow},
    model::{Profile, Sample},
    roles::{Role, Roles},
    weight::Weight,
};

impl<'a> Sample<'a> {
    /// From root to leaf: the labels that the profile is grouped by, the process if it is wanted
    /// and is none of them, and the frames. Each comes with whether it is the kernel's.
    pub(crate) fn path(self, with_process: bool) -> Vec<(&'a str, bool)> {
        let frames: Vec<_> = self.frames().collect();
        let groups = frames.iter().map_while(Frame::label_key);
        let comm = self.label("comm").filter(|_| with_process);
        let comm = comm.filter(|_| groups.clone().all(|key| key != "comm"));
        let mut path: Vec<_> = frames.iter().map(|it| (it.name, it.is_kernel())).collect();
        let after_groups = groups.count();
        path.splice(after_groups..after_groups, comm.map(|comm| (comm, false)));
        path
    }
}

impl Profile {
    /// All stacks, under their processes' names.
    pub fn call_tree(&self) -> CallTree {
        let mut merger = TreeMerger::default();
        merger.add(self, true, Sample::weight);
        merger.finish(|_| true)
    }
}

/// Makes a [`CallTree`] of one profile, or of several.
#[derive(Default)]
pub(crate) struct TreeMerger<'a, W> {
    forest: Forest<W>,
    roots: Vec<u32>,
    /// The forest's keys are positions in this.
    names: Set<(&'a str, Role)>,
}

impl<'a, W: Copy + Default + AddAssign> TreeMerger<'a, W> {
    pub(crate) fn add(
        &mut self,
        profile: &'a Profile,
        with_process: bool,
        weight: impl Fn(&Sample<'a>) -> W,
    ) {
        let (locations, mut builder) = (&profile.tables.locations, TreeBuilder::new(profile));
        let (roles, mut known) = (Roles::of(profile), Map::default());
        for (comm, positions) in profile.groups(if with_process { &["comm"] } else { &[] }) {
            let comm = comm.first().filter(|comm| !comm.is_empty());
            let process = comm.map(|&comm| narrow(self.names.insert_full((comm, Role::Marker)).0));
            let samples = positions.into_iter().map(|position| profile.sample(position));
            let stacks = samples.map(|sample| (sample.stack, weight(&sample)));
            let root = builder.add_tree(&mut self.forest, stacks, process, |location, keys| {
                let (at, frames) =
                    (locations.position(location), locations.stored_frames(location));
                let outermost = locations.frame(location, frames.len() - 1);
                let is_machinery = roles.machinery(&outermost).is_some();
                keys.extend(frames.iter().enumerate().rev().map(|(depth, stored)| {
                    let identity = (stored.text, stored.function(at), at.mapping, is_machinery);
                    *known.entry(identity).or_insert_with(|| {
                        let frame = locations.frame(location, depth);
                        narrow(
                            self.names.insert_full((frame.name, roles.role(&frame, &outermost))).0,
                        )
                    })
                }));
            });
            self.roots.push(root);
        }
    }

    /// Nothing is done for what lies under a node that is not `is_wide` enough.
    pub(crate) fn finish(self, is_wide: impl Fn(W) -> bool) -> CallTree<W> {
        let Self { forest, roots, names } = self;
        let sum = |members: &[Member]| {
            let mut sum = W::default();
            for member in members {
                sum += forest.total(member.node);
            }
            sum
        };
        let roots: Vec<_> =
            roots.into_iter().map(|node| Member { key: 0, node, taken: 0 }).collect();
        let mut tree = CallTree::new(sum(&roots));
        let (mut pending, mut next) = (vec![(0, roots)], Vec::new());
        while let Some((parent, members)) = pending.pop() {
            next.clear();
            for Member { node, taken, .. } in members {
                match forest.keys(node).get(taken) {
                    Some(&key) => next.push(Member { key, node, taken: taken + 1 }),
                    None => next.extend((forest.children(node)).map(|node| Member {
                        key: forest.keys(node)[0],
                        node,
                        taken: 1,
                    })),
                }
            }
            next.sort_unstable_by_key(|member| member.key);
            let children = next.chunk_by(|one, other| one.key == other.key).map(|it| (it, sum(it)));
            let mut children: Vec<_> = children.filter(|&(_, weight)| is_wide(weight)).collect();
            children.sort_unstable_by_key(|(members, _)| names[members[0].key as usize]);
            for (members, weight) in children {
                let (name, role) = names[members[0].key as usize];
                pending.push((tree.push(parent, name, role, weight), members.to_vec()));
            }
        }
        tree
    }
}

/// A frame of the forest that a node of the tree stands for.
#[derive(Clone, Copy)]
struct Member {
    key: u32,
    node: u32,
    /// How many of the node's keys lie on the path to it.
    taken: usize,
}

/// One node for each distinct start of a stack, under a root named `all`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallTree<W = Weight> {
    names: Set<Box<str>>,
    /// Each comes after its parent.
    nodes: Vec<Entry<W>>,
}

/// Links are positions in `nodes`, where 0 is none.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry<W> {
    name: u32,
    role: Role,
    weight: W,
    parent: u32,
    first_child: u32,
    last_child: u32,
    next_sibling: u32,
}

impl<W: Copy> CallTree<W> {
    /// Only the root, which has position 0.
    pub fn new(whole: W) -> Self {
        let mut tree = Self { names: Set::default(), nodes: Vec::new() };
        tree.append(0, "all", Role::Marker, whole);
        tree
    }

    fn append(&mut self, parent: u32, name: &str, role: Role, weight: W) -> u32 {
        let known = self.names.get_index_of(name);
        let name = narrow(known.unwrap_or_else(|| self.names.insert_full(name.into()).0));
        let (first_child, last_child, next_sibling) = (0, 0, 0);
        self.nodes.push(Entry {
            name,
            role,
            weight,
            parent,
            first_child,
            last_child,
            next_sibling,
        });
        narrow(self.nodes.len() - 1)
    }

    /// Adds the last child of the node at position `parent`, and gives its own position.
    pub fn push(&mut self, parent: u32, name: &str, role: Role, weight: W) -> u32 {
        let child = self.append(parent, name, role, weight);
        match std::mem::replace(&mut self.nodes[parent as usize].last_child, child) {
            0 => self.nodes[parent as usize].first_child = child,
            last => self.nodes[last as usize].next_sibling = child,
        }
        child
    }

    /// All of them by position, and so each after its parent and its earlier siblings.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = Node<'_, W>> {
        (0..narrow(self.nodes.len())).map(|position| Node { tree: self, position })
    }

    /// The node that holds everything.
    pub fn root(&self) -> Node<'_, W> {
        Node { tree: self, position: 0 }
    }
}

/// A name, reached by one way from the root.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a, W = Weight> {
    tree: &'a CallTree<W>,
    /// Its place in [`CallTree::nodes`].
    pub position: u32,
}

impl<W> PartialEq for Node<'_, W> {
    fn eq(&self, other: &Self) -> bool {
        self.position == other.position
    }
}

impl<'a, W: Copy> Node<'a, W> {
    fn entry(self) -> &'a Entry<W> {
        &self.tree.nodes[self.position as usize]
    }

    fn at(self, link: u32) -> Option<Self> {
        (link > 0).then_some(Self { position: link, ..self })
    }

    /// The function, or what else its role says.
    pub fn name(self) -> &'a str {
        &self.tree.names[self.entry().name as usize]
    }

    /// What the name stands for.
    pub fn role(self) -> Role {
        self.entry().role
    }

    /// Of this node and everything under it.
    pub fn weight(self) -> W {
        self.entry().weight
    }

    /// Ordered by name.
    pub fn children(self) -> impl Iterator<Item = Self> {
        iter::successors(self.at(self.entry().first_child), |it| it.at(it.entry().next_sibling))
    }

    /// `None` for the root.
    pub fn parent(self) -> Option<Self> {
        (self.position > 0).then(|| Self { position: self.entry().parent, ..self })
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
