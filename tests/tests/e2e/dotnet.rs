//! Real builds of .NET, started with no flag for profd.

use profd_tests::{count, has_frame, if_installed, stacks};

use crate::known::{self, Known};

const RUN: &str = "Shop.Known.run:run;Shop.Known.Repeat:repeat;";
const LEAF: &str =
    "Shop.Known.Plain:plain;Shop.Cart.Outer:outer;Shop.Cart.Größe:method;Shop.Known.Spin:spin;";
const INVARIANT: &str = "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1";
/// Methods then stay as they were precompiled or first compiled, but for those that are replaced in a loop.
const FIRST_TIER: &str = "DOTNET_TC_CallCounting=0";

fn assert_version(version: &str) -> Option<()> {
    let sdk = if_installed("dotnet-10/lib/dotnet")?.display().to_string();
    let root = if_installed(&format!("dotnet-{version}/lib/dotnet"))?.display().to_string();
    let shared = format!("{root}/shared/Microsoft.NETCore.App/*");
    let world =
        known::world(&format!("{shared}/libcoreclr.so {shared}/System.Private.CoreLib.dll"))?;
    let compile = |pdb: &str| {
        world.script(&format!(
            r#"cd known; rm -f Known.pdb
            {INVARIANT} {sdk}/dotnet {sdk}/sdk/*/Roslyn/bincore/csc.dll -unsafe -optimize -debug:{pdb} -out:Known.dll Known.cs \
                $(printf -- '-r:%s ' {shared}/System.{{Private.CoreLib,Runtime,Console,Diagnostics.Process,ComponentModel.Primitives}}.dll)
            echo '{{"runtimeOptions": {{"framework": {{"name": "Microsoft.NETCore.App", "version": "{version}.0.0"}}}}}}' >Known.runtimeconfig.json"#
        ))
    };
    compile("portable");
    let known =
        Known::new(&world, "Known.cs", format!("{INVARIANT} FLAGS {root}/dotnet Known.dll"));
    let main = format!("Shop.Known.Main:start;{RUN}");
    for flags in [FIRST_TIER, "DOTNET_TieredCompilation=0"] {
        known.assert_interleaved(
            flags,
            &format!("{main}Shop.Known.Native:native;Shop.Known.Compare:compare;{LEAF}"),
            "qsort",
        );
        known.assert_calls(flags);
    }
    let profile = known.sample(FIRST_TIER, "library");
    known.assert_stack(
        &profile,
        &format!("{main}Shop.Known.Library:library;Shop.Known.Visit:visit;{LEAF}"),
    );
    assert!(
        count(&profile, |it| has_frame(it, "System.Collections.Generic.List.ForEach")) >= 40,
        "{}",
        stacks(&profile, |_| true)
    );
    let deep =
        format!("{main}Shop.Known.Deep:deep;{}{LEAF}", "Shop.Known.Recurse:recurse;".repeat(301));
    known.assert_stack(&known.sample(FIRST_TIER, "deep"), &deep);
    known.assert_stack(
        &known.sample("", "dynamic"),
        &format!("{main}Shop.Known.Dynamic:dynamic;Shop.Known.Spin:spin;"),
    );
    known.assert_asleep("Shop.Known.stuck");
    known.assert_status(&format!(".NET {version}"));

    // A self-contained application has the runtime's files beside its own, and says so.
    compile("embedded");
    let profile = known.record(&format!(
        r#"bash -ec 'cp -r known own; cd own; cp {shared}/*.{{dll,so}} {root}/host/fxr/*/libhostfxr.so .
        cp {shared}/*.deps.json Known.deps.json
        echo "{{\"runtimeOptions\": {{\"includedFrameworks\": [{{\"name\": \"Microsoft.NETCore.App\", \"version\": \"{version}.0.0\"}}]}}}}" >Known.runtimeconfig.json
        placeholder=$(printf foobar | sha256sum | cut -c -64)
        perl -0777 -pe "s/$placeholder/pack q(a64), q(Known.dll)/e" {sdk}/sdk/*/AppHostTemplate/apphost >Known
        chmod +x Known; {INVARIANT} ./Known thread 400'"#
    ));
    known.assert_stack(&profile, &format!("Shop.Known.Main.(lambda):start;{RUN}{LEAF}"));
    Some(())
}

#[test]
fn version_8() {
    assert_version("8");
}

#[test]
fn version_9() {
    assert_version("9");
}

#[test]
fn version_10() {
    assert_version("10");
}
