//! Real builds of Ruby, started with no flag for profd.

use profd_tests::if_installed;

use crate::known::{self, Known};

const RUN: &str = "Object#run:run;Object#repeat:repeat;";
const LEAF: &str =
    "Object#plain:plain;Shop::Cart.outer:outer;Shop::Cart#größe:method;Object#spin:spin;";

fn assert_version(version: &str) -> Option<()> {
    let folder = if version == "debian" {
        "/usr".into()
    } else {
        if_installed(&format!("ruby-{version}"))?.display().to_string()
    };
    let world = known::world(&format!("{folder}/bin/ruby"))?;
    // From 3.3 on, nothing that is read has an exported symbol.
    let stripped = if version == "debian" {
        String::new()
    } else {
        world.script(&format!(
            "mkdir lib; strip {folder}/lib/libruby.so.{version} -o lib/libruby.so; profctl cache warm $PWD/lib/libruby.so"
        ));
        format!("LD_PRELOAD={}", world.path("lib/libruby.so").display())
    };
    let known = Known::new(&world, "known.rb", format!("FLAGS {folder}/bin/ruby known.rb"));
    let (main, block) =
        (format!("<main>:start;{RUN}"), format!("block in <main>:start;{RUN}{LEAF}"));
    let native = format!("{main}Object#native:native;block in Object#native:native;{LEAF}");
    // A build without YJIT ignores the variable.
    for flags in ["", "RUBY_YJIT_ENABLE=1", &format!("RUBY_YJIT_ENABLE=1 {stripped}")] {
        known.assert_interleaved(flags, &native, "Array#each_index");
        known.assert_annotated();
        known.assert_calls(flags);
    }
    let deep = format!("{main}Object#deep:deep;{}{LEAF}", "Object#recurse:recurse;".repeat(301));
    for (mode, expected) in [
        ("deep", &deep),
        ("thread", &block),
        ("fiber", &block),
        ("fork", &format!("<main>:start;{block}")),
    ] {
        known.assert_stack(&known.sample("RUBY_YJIT_ENABLE=1", mode), expected);
    }
    if version == "4.0" {
        known.assert_calls("RUBY_ZJIT_ENABLE=1");
    }
    known.assert_churn("");
    known.assert_asleep("Object#stuck");
    known.assert_status("Ruby");
    Some(())
}

#[test]
fn version_3_1() {
    assert_version("3.1");
}

#[test]
fn version_3_2() {
    assert_version("3.2");
}

#[test]
fn version_3_3() {
    assert_version("3.3");
}

#[test]
fn version_3_4() {
    assert_version("3.4");
}

#[test]
fn version_4_0() {
    assert_version("4.0");
}

#[test]
fn version_debian() {
    assert_version("debian");
}
