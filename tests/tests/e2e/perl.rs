//! Real builds of Perl, started with no flag for profd.

use profd_tests::if_installed;

use crate::known::{self, Known};

const RUN: &str = "main::run:run;main::repeat:repeat;";
const LEAF: &str =
    "main::plain:plain;Shop::Cart::outer:outer;Shop::Cart::size:method;main::spin:spin;";

fn assert_version(version: &str) -> Option<()> {
    let perl = match version {
        "debian" => "/usr/bin/perl".into(),
        _ => if_installed(&format!("perl-{version}/bin/perl"))?.display().to_string(),
    };
    let world = known::world(&perl)?;
    let known = Known::new(&world, "known.pl", format!("{perl} known.pl"));
    let main = format!("<main>:start;{RUN}");
    known.assert_interleaved(
        "",
        &format!("{main}main::native:native;main::__ANON__:native;{LEAF}"),
        "Util",
    );
    for (mode, expected) in [
        ("deep", format!("{main}main::deep:deep;{}{LEAF}", "main::recurse:recurse;".repeat(301))),
        ("sorted", format!("{main}main::sorted:sorted;<sort>:sorted;{LEAF}")),
        ("thread", format!("main::__ANON__:start;{RUN}{LEAF}")),
        ("fork", format!("{main}{LEAF}")),
    ] {
        known.assert_stack(&known.sample("", mode), &expected);
    }
    known.assert_calls("");
    known.assert_churn("");
    known.assert_asleep("main::stuck");
    known.assert_status("Perl 5.");
    Some(())
}

#[test]
fn version_5_30() {
    assert_version("5.30");
}

#[test]
fn version_5_32() {
    assert_version("5.32");
}

#[test]
fn version_5_44() {
    assert_version("5.44");
}

#[test]
fn version_debian() {
    assert_version("debian");
}

#[test]
fn an_old_version_keeps_its_native_frames_and_the_recording_says_why() {
    let Some(perl) = if_installed("perl-5.26/bin/perl").map(|it| it.display().to_string()) else {
        return;
    };
    let Some(world) = known::world(&perl) else { return };
    let finished = world
        .script(&format!("profctl record --format folded -o - -- {perl} known/known.pl plain 100"));
    assert!(finished.stdout.contains(";perl_run;Perl_runops_standard"), "{finished:?}");
    assert!(
        finished.stderr.contains("Perl 5.26 in ") && finished.stderr.contains("5.30 to 5.44"),
        "{finished:?}"
    );
}
