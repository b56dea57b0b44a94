//! Real builds of Erlang/OTP, started with no flag for profd.

use profd_tests::{count, has_frame, if_installed, matches, stacks};

use crate::known::{self, Known};

const RUN: &str = "known:main/1:start;known:run/2:run;known:repeat/2:repeat;";
const LEAF: &str =
    "known:plain/0:plain;known:outer/0:outer;known:weigh/1:method;known:spin/2:spin;";
/// Idle schedulers would spin.
const FLAGS: &str = "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none";

fn assert_version(version: &str) -> Option<()> {
    let folder =
        if version == "debian" { "debian/usr".into() } else { format!("erlang-{version}") };
    let root = if_installed(&format!("{folder}/lib/erlang"))?.display().to_string();
    let world = known::world(&format!("{root}/erts-*/bin/beam.smp"))?;
    // Debian's script `erl` does this with fixed paths.
    let bin = world.script(&format!("printf %s {root}/erts-*/bin")).stdout;
    let erl =
        format!("ROOTDIR={root} BINDIR={bin} EMU=beam PROGNAME=erl {bin}/erlexec {FLAGS} -noshell");
    world.script(&format!("cd known; {erl} -eval '{{ok, _}} = compile:file(known), halt().'"));
    let known = Known::new(&world, "known.erl", format!("{erl} FLAGS -run known main"));
    // The second keeps frame pointers on the Erlang stack.
    for flags in
        ["", if matches!(version, "25" | "debian") { "+JPperf true" } else { "+JPperf fp" }]
    {
        let profile = known.sample(flags, "plain");
        known.assert_stack(&profile, &format!("{RUN}{LEAF}"));
        assert!(count(&profile, |it| matches(it, "*;start_thread;*;init:do_boot/3")) >= 40);
        let profile = known.sample(flags, "native");
        known.assert_stack(&profile, &format!("{RUN}known:native/0:native;known:hash/1:hash;"));
        assert!(
            count(&profile, |it| has_frame(it, "adler32_2")) >= 40,
            "{}",
            stacks(&profile, |_| true)
        );
    }
    let deep = format!("{RUN}known:deep/0:deep;{}{LEAF}", "known:recurse/1:recurse;".repeat(2));
    known.assert_stack(&known.sample("", "deep"), &deep);
    known.assert_calls("");
    known.assert_churn("");
    known.assert_status("Erlang/OTP 2");
    Some(())
}

#[test]
fn version_25() {
    assert_version("25");
}

#[test]
fn version_26() {
    assert_version("26");
}

#[test]
fn version_27() {
    assert_version("27");
}

#[test]
fn version_28() {
    assert_version("28");
}

#[test]
fn version_debian() {
    assert_version("debian");
}

#[test]
fn version_elixir() {
    let Some(folder) = if_installed("elixir").map(|it| it.display().to_string()) else { return };
    let Some(world) = known::world(&format!("{folder}/lib/erlang/erts-*/bin/beam.smp")) else {
        return;
    };
    let known = Known::new(&world, "known.exs", String::new());
    let profile = known
        .record(&format!("env PATH={folder}/bin:$PATH elixir --erl '{FLAGS}' known/known.exs"));
    let is_known = |it: &profd_profile::Sample| {
        matches(it, "*;start_thread;*;Shop.Cart.total/1 (known.exs:5)")
    };
    assert!(
        count(&profile, is_known) >= profile.total_count() * 8 / 10,
        "{}",
        stacks(&profile, |_| true)
    );
}
