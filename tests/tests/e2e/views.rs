//! Tables and pictures of real programs, in the terms of those who wrote them.

use std::fs;

use profd_tests::{Language, World};
use serde_json::Value;

/// The function and its own share, in percent, of each row that a command prints.
pub(crate) fn rows(world: &World, command: &str) -> Vec<(String, f64)> {
    let table = world.script(&format!("profctl {command} --json")).json();
    let row = |it: &Value| {
        (it["symbol"].as_str().unwrap().to_owned(), it["self_percent"].as_f64().unwrap())
    };
    table["rows"].as_array().unwrap().iter().map(row).collect()
}

fn share(rows: &[(String, f64)], start: &str) -> f64 {
    rows.iter().filter(|it| it.0.starts_with(start)).map(|it| it.1).sum()
}

#[test]
fn a_python_function_is_one_row_that_has_the_interpreters_time() {
    let Some((world, command)) = Language::Python.world("shop") else { return };
    let _daemon = world.daemon(&[]);
    world.script(&format!("profctl record -- {command} 400000"));
    let planted = "Cart.in_stock (shop.py";
    for command in ["report", "query --comm python3", "top profile.pb.gz"] {
        let app = rows(&world, command);
        assert!(app[0].0 == "Cart.in_stock (shop.py)" && app[0].1 > 50.0, "{command}: {app:?}");
        let lines = rows(&world, &format!("{command} --lines"));
        assert!(
            [":12)", ":13)"].iter().all(|it| share(&lines, &format!("{planted}{it}")) > 15.0),
            "{lines:?}"
        );
        assert!(share(&rows(&world, &format!("{command} --frames all")), planted) < 10.0);
        assert!(share(&rows(&world, &format!("{command} --focus '{planted})'")), planted) > 90.0);
        assert!(
            share(&rows(&world, &format!("{command} --ignore in_stock")), planted) < f64::EPSILON
        );
    }
    let callers = world.script("profctl report --callers in_stock -o callers.svg").stdout;
    assert!(callers.contains("serve (shop.py)"), "{callers}");
    let picture = fs::read_to_string(world.path("callers.svg")).unwrap();
    assert!(
        picture.matches("<title>Cart.in_stock").count() == 1 && !picture.contains("<title>render")
    );

    // Files keep every frame, and pictures say where they are from.
    world.script(
        "profctl report --format folded | grep 'in_stock (shop.py:12);' >/dev/null
        TZ=JST-9 profctl query --comm python3 -o all.svg
        grep -F \"$(uname -n), {comm=python3}\" all.svg | grep -F 'JST (+09:00)'",
    );
}

#[test]
fn the_garbage_collectors_time_stays_visible() {
    let Some((world, _)) = Language::Node.world("shop") else { return };
    let script = "const kept = []; function fill() { for (let it = 0; it < 5e6; it++) kept[it % 1e6] = { it }; } fill()";
    world
        .script(&format!("profctl record --timeout 5m -- node --single-threaded-gc -e '{script}'"));
    let rows = rows(&world, "report --focus ^fill");
    let collector = share(&rows, "v8::internal::Heap::CollectGarbage")
        + share(&rows, "v8::internal::IncrementalMarking::Step");
    assert!(collector > 1.0 && share(&rows, "v8::") - collector < 0.5, "{rows:?}");
}

#[test]
fn a_stripped_function_is_one_row_and_the_note_says_what_would_name_it() {
    let Some(world) = World::new(&["gcc", "strip", "nm"]) else { return };
    world.gcc("shop/shop.c", "named", &[]);
    let _daemon = world.daemon(&[]);
    let recorded = world.script("strip named -o shop; profctl record -o a.pb.gz -- ./shop 100; profctl record -- ./shop 400000");
    assert!(
        recorded.stderr.contains("/shop that has no symbols")
            && recorded.stderr.contains("DEBUGINFOD_URLS"),
        "{}",
        recorded.stderr
    );
    let start = world.script("nm named | sed -n 's/^0*\\(.*\\) T in_stock$/shop+0x\\1/p'").stdout;
    let first = &rows(&world, "report")[0];
    assert!(first.0 == start.trim() && first.1 > 50.0, "{first:?}");
    assert_eq!(
        world.script("profctl diff a.pb.gz profile.pb.gz --json").json()["rows"][0]["symbol"],
        start.trim()
    );
}

#[test]
fn a_tree_has_the_workers_that_already_run_and_a_timeline_follows_one_function() {
    let Some((world, command)) = Language::C.world("shop") else { return };
    let _daemon = world.daemon(&[]);
    world.script(&format!("cp {command} other; ./other 100"));
    let master = world.start(&format!("(while :; do {command} 400000; done) & echo ready; wait"));
    let _other = world.start("while :; do ./other 100; done");
    master.wait_for("ready");
    let pid = master.inner_pid();
    let alone = world.script(&format!("profctl record -d 1s -p {pid}")).stderr;
    assert!(alone.contains(&format!("--tree {pid} records them too")), "{alone}");
    for command in ["record -d 1s", "query"] {
        let table =
            world.script(&format!("profctl {command} --tree {pid} --sort comm --json")).json();
        assert!(
            table["rows"][0]["labels"]["comm"] == "run" && !table.to_string().contains("other"),
            "{table}"
        );
    }
    let total = |options: &str| {
        let timeline =
            world.script(&format!("profctl timeline --json --comm other {options}")).json();
        let steps = timeline["steps"].as_array().unwrap();
        steps.iter().filter_map(|it| it["cpu_seconds"].as_f64()).sum::<f64>()
    };
    let (all, render, rest) = (total(""), total("--focus render"), total("--ignore render"));
    assert!(render > 0.8 * all && rest < 0.2 * all && all > 0.5, "{render} and {rest} of {all}");
}
