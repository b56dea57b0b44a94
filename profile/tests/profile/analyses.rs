//! Tables and flame graphs, against adding up each stack by itself.

use std::collections::{BTreeMap, BTreeSet};

use profd_profile::{FlameGraphOptions, Key, Node, Order, Profile, TableOptions, Weight};
use proptest::prelude::*;

use crate::generate::{any_profile, profile, seeded};

fn by_pid_and_function(profile: &Profile) -> BTreeMap<Vec<String>, [Weight; 2]> {
    let mut rows = BTreeMap::<_, [Weight; 2]>::new();
    for sample in profile.samples() {
        let cells = |module: &str, name: &str| {
            [sample.label("pid").unwrap(), module, name].map(String::from).to_vec()
        };
        let mut frames: Vec<_> = sample.frames().map(|it| cells(it.module(), it.name)).collect();
        frames.extend(frames.is_empty().then(|| cells("", "")));
        rows.entry(frames.last().unwrap().clone()).or_default()[0] += sample.weight();
        for frame in BTreeSet::from_iter(frames) {
            rows.entry(frame).or_default()[1] += sample.weight();
        }
    }
    rows
}

fn path(node: Node<'_>) -> Vec<String> {
    let above = std::iter::successors(Some(node), |node| node.parent());
    let mut path: Vec<_> = above.map(|it| format!("{} {:?}", it.name(), it.role())).collect();
    path.pop();
    path.reverse();
    path
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_table_has_each_sample_once_in_each_of_its_rows(profile in any_profile(), limit in 0..9_usize) {
        let keys = Key::functions_by(&["pid".to_owned()]);
        let options = TableOptions { keys, order: Order::TotalFirst, ..<_>::default() };
        let all = profile.table(&options).rows;
        let found = all.iter().map(|row| (row.cells.clone(), [row.own, row.total]));
        prop_assert_eq!(found.collect::<BTreeMap<_, _>>(), by_pid_and_function(&profile));
        prop_assert!(all.is_sorted_by_key(|row| std::cmp::Reverse(row.total.value)));

        let first = profile.table(&TableOptions { limit: Some(limit), ..options });
        prop_assert_eq!(&first.rows[..], &all[..limit.min(all.len())]);
        prop_assert_eq!(first.rows.len() + first.omitted, all.len());
    }

    #[test]
    fn a_flame_graph_has_each_start_of_a_stack_that_is_wide_enough(profile in any_profile(), min_share in 0.0..0.3_f64) {
        let mut expected = BTreeMap::<_, Weight>::from([(Vec::new(), Weight::default())]);
        for sample in profile.samples() {
            let roots = ["pid", "comm"].map(|key| format!("{} Marker", sample.label(key).unwrap()));
            let frames = sample.frames().map(|it| match it.mapping {
                _ if it.is_kernel() => format!("{} Kernel", it.name),
                Some(_) => format!("{} Library", it.name),
                None => format!("{} Application", it.name),
            });
            let path: Vec<_> = roots.into_iter().chain(frames).collect();
            (0..=path.len()).for_each(|depth| *expected.entry(path[..depth].to_vec()).or_default() += sample.weight());
        }
        expected.retain(|_, weight| weight.value as f64 >= min_share * profile.total_value() as f64);
        let graph = profile.flame_graph(&FlameGraphOptions { group_by: vec!["pid".into()], min_share, ..<_>::default() });
        prop_assert_eq!(graph.tree.nodes().len(), expected.len());
        prop_assert_eq!(graph.tree.nodes().map(|it| (path(it), it.weight())).collect::<BTreeMap<_, _>>(), expected);
    }
}

#[test]
fn past_its_limit_a_flame_graph_keeps_the_widest_frames() {
    let options = FlameGraphOptions { max_frames: 4, ..<_>::default() };
    let graph = profile(&[("main;a", 1), ("main;b;c", 5), ("other", 2)]).flame_graph(&options);
    let names: Vec<_> = graph.tree.nodes().map(Node::name).collect();
    assert_eq!((names, graph.omitted), (vec!["all", "app", "main", "b"], 3));
}
