//! Workloads that are written once in each language.

use crate::{World, project_path};

/// A language, with the compiler or runtime that is on `PATH`.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Language {
    C,
    Go,
    Python,
    Java,
    Node,
}

impl Language {
    /// A world with a copy of the folder `tests/workloads/NAME`, built, and the command that runs it.
    pub fn world(self, name: &str) -> Option<(World, String)> {
        let class = name[..1].to_uppercase() + &name[1..];
        let (tool, build, command) = match self {
            Self::C => {
                ("gcc", format!("gcc -O2 -g -pthread {name}.c -o run"), format!("{name}/run"))
            }
            Self::Go => ("go", format!("go build -o run {name}.go"), format!("{name}/run")),
            Self::Python => {
                ("python3", "runtime python3".into(), format!("python3 {name}/{name}.py"))
            }
            Self::Java => (
                "javac",
                format!(
                    "javac {class}.java; warm $(dirname $(realpath $(command -v java)))/../lib/server/libjvm.so"
                ),
                format!("java -XX:-UsePerfData -cp {name} {class}"),
            ),
            Self::Node => ("node", "runtime node".into(), format!("node {name}/{name}.js")),
        };
        let world = World::new(&[tool])?;
        // Unoptimized and on a busy machine, indexing takes longer than samples wait.
        world.script(&format!(
            r#"warm() {{ profctl cache warm $(realpath "$@"); }}
            runtime() {{ warm $(command -v $1) $(ldd $(command -v $1) | grep -o "/\S*lib${{1%3}}\S*"); }}
            cp -r '{}'/{{{name},workload.h}} .; cd {name}; {build}
            warm $(ldd /bin/sh | grep -o '/\S*libc.so\S*')"#,
            project_path("tests/workloads").display()
        ));
        Some((world, command))
    }
}
