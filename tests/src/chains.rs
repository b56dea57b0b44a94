//! Endless programs in which each function calls the next, so many that with the runtime's own they are 35.

use std::{fs, process::Command};

use crate::{Running, World, cpus, if_installed, project_path};

struct Chain {
    file: &'static str,
    functions: usize,
    /// Of each function but the last, in which `THIS` and `NEXT` stand for the names.
    link: &'static str,
    /// In which `LINKS` stands for those, callees first, and `LAST` for the last one's name.
    program: &'static str,
}

const CHAINS: [Chain; 6] = [
    Chain {
        file: "chain.rb",
        functions: 28,
        link: "def THIS = NEXT + 1",
        program: "def LAST = (i = 0; i += 1 while i < 20_000; i)\nLINKS\nf1 while true",
    },
    Chain {
        file: "chain.php",
        functions: 26,
        link: "function THIS() { return NEXT() + 1; }",
        program: "<?php function LAST() { for ($i = 0; $i < 20000; $i++); return $i; }\nLINKS\nwhile (true) f1();",
    },
    Chain {
        file: "Chain.cs",
        functions: 20,
        link: "[Impl(Options.NoInlining)] static long THIS() => NEXT() + 1;",
        program: "using Impl = System.Runtime.CompilerServices.MethodImplAttribute;
            using Options = System.Runtime.CompilerServices.MethodImplOptions;
            class Chain {
            [Impl(Options.NoInlining)] static long LAST() { long n = 0; for (int i = 0; i < 20000; i++) n = n * 31 + i; return n; }
            LINKS
            static void Main() { while (true) f1(); } }",
    },
    Chain {
        file: "chain.pl",
        functions: 28,
        link: "sub THIS { NEXT() + 1 }",
        program: "sub LAST { my $i = 0; $i++ while $i < 20_000; $i }\nLINKS\nf1() while 1;",
    },
    Chain {
        file: "chain.erl",
        functions: 27,
        link: "THIS() -> NEXT() + 1.",
        program: "-module(chain). -export([start/0]).
            spin(0) -> 0; spin(N) -> spin(N - 1).
            LAST() -> spin(200000).
            LINKS
            start() -> f1(), start().",
    },
    Chain {
        file: "chain.lua",
        functions: 25,
        link: "function THIS() return NEXT() + 1 end",
        program: "function LAST() local n = 0; for i = 1, 200000 do n = (n + i) % 7 end; return n end\nLINKS\nwhile true do f1() end",
    },
];

/// Each with its command, which takes a number of seconds. `tools` is a link to `$PROFD_TOOLS`.
pub const WORKLOADS: [(&str, &str); 13] = [
    ("Java", "java -XX:-Inline -cp . Chain"),
    ("Node.js", "node --no-turbo-inlining chain.js"),
    ("Java, interpreted", "java -Xint -cp . Chain"),
    ("Node.js, interpreted", "node --jitless chain.js"),
    ("Ruby", "tools/ruby-4.0/bin/ruby chain.rb"),
    ("Ruby, YJIT", "tools/ruby-4.0/bin/ruby --yjit chain.rb"),
    ("PHP", "tools/php-8.5/bin/php -n chain.php"),
    (
        "PHP, JIT",
        "tools/php-8.5/bin/php -n -d opcache.enable_cli=1 -d opcache.jit=tracing chain.php",
    ),
    (".NET", "tools/dotnet-10/lib/dotnet/dotnet Chain.dll"),
    ("Perl", "perl chain.pl"),
    ("Erlang", "tools/erlang-28/bin/erl +S 1 +sbwt none -noshell -s chain -extra"),
    ("LuaJIT", "tools/luajit/bin/luajit chain.lua"),
    ("LuaJIT, interpreted", "tools/luajit/bin/luajit -joff chain.lua"),
];

/// One in which they are built, and their runtimes indexed.
pub fn world() -> World {
    let world =
        World::new(&["gcc", "java", "javac", "node"]).expect("it needs root, a JDK and Node.js");
    let workloads = project_path("tests/workloads").display().to_string();
    world.script(&format!(
        "javac -d . '{workloads}'/java/Chain.java; cp '{workloads}'/node/chain.js ."
    ));
    build(&world);
    // Indexing them beside busy CPUs would take longer than the measurement.
    world.script(
        r"profctl cache warm $(realpath $(command -v node) \
            $(ldd $(command -v node) | grep -o '/\S*libnode\S*') \
            $(dirname $(realpath $(command -v java)))/../lib/server/libjvm.so)",
    );
    world
}

/// Runs a workload's command once for each CPU.
pub fn start(world: &World, command: &str, seconds: u32) -> Vec<Running> {
    let script = format!("exec {command} {seconds}");
    (0..cpus()).map(|_| world.spawn(Command::new("sh").args(["-c", &script]))).collect()
}

fn build(world: &World) {
    for Chain { file, functions, link, program } in CHAINS {
        let link = |at: usize| {
            link.replace("THIS", &format!("f{at}")).replace("NEXT", &format!("f{}", at + 1))
        };
        let links: Vec<_> = (1..functions).rev().map(link).collect();
        let program =
            program.replace("LAST", &format!("f{functions}")).replace("LINKS", &links.join("\n"));
        fs::write(world.path(file), program).unwrap();
    }
    std::os::unix::fs::symlink(if_installed("").unwrap(), world.path("tools")).unwrap();
    world.script(
        r#"tools/erlang-28/bin/erlc chain.erl
        dotnet=tools/dotnet-10/lib/dotnet; shared=$(echo $dotnet/shared/Microsoft.NETCore.App/*)
        DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 $dotnet/dotnet $dotnet/sdk/*/Roslyn/bincore/csc.dll -optimize -debug:portable \
            -r:$shared/System.{Private.CoreLib,Runtime}.dll -out:Chain.dll Chain.cs
        echo '{"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": "10.0.0"}}}' >Chain.runtimeconfig.json
        profctl cache warm $(realpath tools/{ruby-4.0/lib/libruby.so,php-8.5/bin/php,luajit/bin/luajit} \
            tools/erlang-28/lib/erlang/erts-*/bin/beam.smp $shared/libcoreclr.so)"#,
    );
}
