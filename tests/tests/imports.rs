//! Imports between a crate's top-level modules run one way. Cargo sees to that between crates.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use profd_tests::project_path;
use syn::{Attribute, Ident, Item, UseTree, visit::Visit};

type Graph = BTreeMap<String, BTreeSet<String>>;

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
    conditions
        .map(|it| it.meta.require_list().unwrap().tokens.to_string())
        .any(|condition| condition == "test" || condition.starts_with("all (test"))
}

/// Each path that a `use` brings in.
fn flatten(tree: &UseTree) -> Vec<Vec<&Ident>> {
    match tree {
        UseTree::Path(path) => {
            flatten(&path.tree).into_iter().map(|rest| [vec![&path.ident], rest].concat()).collect()
        }
        UseTree::Group(group) => group.items.iter().flat_map(flatten).collect(),
        UseTree::Name(name) => vec![vec![&name.ident]],
        UseTree::Rename(rename) => vec![vec![&rename.ident]],
        UseTree::Glob(_) => vec![vec![]],
    }
}

/// Collects the names that a module, with those inside it, takes from the crate's root.
struct Uses {
    /// Where the files of the current module's children are.
    directory: PathBuf,
    depth: usize,
    names: BTreeSet<String>,
}

impl Uses {
    fn add(&mut self, path: &[&Ident]) {
        let supers = path.iter().take_while(|it| **it == "super").count();
        let name = match path {
            [root, name, ..] if *root == "crate" => Some(name),
            _ => path.get(supers).filter(|_| supers == self.depth),
        };
        self.names.extend(name.map(ToString::to_string));
    }
}

impl Visit<'_> for Uses {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if is_for_tests(&module.attrs) {
            return;
        }
        self.directory.push(module.ident.to_string());
        self.depth += 1;
        let files = [self.directory.with_extension("rs"), self.directory.join("mod.rs")];
        match files.iter().find(|file| file.exists()) {
            Some(file) => self.visit_file(&parse(file)),
            None => syn::visit::visit_item_mod(self, module),
        }
        self.depth -= 1;
        self.directory.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        for path in flatten(&item.tree) {
            self.add(&path);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(&path.segments.iter().map(|it| &it.ident).collect::<Vec<_>>());
        syn::visit::visit_path(self, path);
    }
}

fn parse(file: &Path) -> syn::File {
    syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap()
}

fn imports(root: &Path) -> Graph {
    let (mut graph, mut exporters) = (Graph::new(), BTreeMap::new());
    for item in &parse(root).items {
        match item {
            Item::Mod(module) => {
                let directory = root.parent().unwrap().to_owned();
                let mut uses = Uses { directory, depth: 0, names: BTreeSet::new() };
                uses.visit_item_mod(module);
                graph.insert(module.ident.to_string(), uses.names);
            }
            Item::Use(item) => exporters.extend(flatten(&item.tree).iter().filter_map(|path| {
                let module = path.iter().find(|it| **it != "self" && **it != "crate")?;
                Some((path.last()?.to_string(), module.to_string()))
            })),
            _ => {}
        }
    }
    let modules: BTreeSet<_> = graph.keys().cloned().collect();
    for (module, names) in &mut graph {
        let owners = names.iter().filter_map(|it| modules.get(it).or_else(|| exporters.get(it)));
        *names = owners.filter(|it| *it != module && modules.contains(*it)).cloned().collect();
    }
    graph
}

fn reaches(graph: &Graph, from: &str, to: &str) -> bool {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![from]);
    while let Some(module) = pending.pop() {
        pending.extend(graph[module].iter().map(String::as_str).filter(|it| seen.insert(*it)));
    }
    seen.contains(to)
}

/// The imports that lie on a cycle.
fn cycles(graph: &Graph) -> Vec<String> {
    let imports = graph.iter().flat_map(|(from, used)| used.iter().map(move |to| (from, to)));
    let on_a_cycle = imports.filter(|(from, to)| reaches(graph, to, from));
    on_a_cycle.map(|(from, to)| format!("{from} -> {to}")).collect()
}

#[test]
fn no_crate_has_a_cycle() {
    let folders = fs::read_dir(project_path("")).unwrap().map(|entry| entry.unwrap().path());
    let roots = folders.flat_map(|folder| {
        ["src/lib.rs", "src/main.rs", "src/program/main.rs"].map(|root| folder.join(root))
    });
    let mut found: BTreeMap<_, _> =
        roots.filter(|root| root.exists()).map(|root| (cycles(&imports(&root)), root)).collect();
    assert!(found.remove(&Vec::new()).is_some());
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_cycle_through_a_reexport_and_a_nested_module_is_found() {
    let source = "pub use b::B;
        mod a { use crate::{c, B}; }
        mod b { mod inner { fn f() { super::super::a::g() } } }
        mod c { #[cfg(test)] mod tests { use crate::a; } }";
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().join("lib.rs");
    fs::write(&root, source).unwrap();
    assert_eq!(cycles(&imports(&root)), ["a -> b", "b -> a"]);
}
