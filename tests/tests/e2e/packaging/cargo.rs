//! `cargo install --git`.

use std::{
    env, fs,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::Path,
    process::Command,
};

use profd_tests::{World, built, project_path};

use super::assert_profiles;

/// Commits the work tree as it is. Cargo reuses what it has built from a URL, even at another commit, so the URL
/// has the commit's id. A fixed date lets an unchanged tree keep that.
const INSTALL: &str = r#"
rm -rf "$PLACE"
git init --quiet --bare "$PLACE/source"
commit=(git --git-dir "$PLACE/source" --work-tree . -c user.name=test -c user.email=test@example.org)
"${commit[@]}" add --all
GIT_COMMITTER_DATE=$DATE "${commit[@]}" commit --quiet --no-gpg-sign --date "$DATE" --message source
source=$PLACE/$("${commit[@]}" rev-parse HEAD)
mv "$PLACE/source" "$source"
"$CARGO" install --locked --debug --git "file://$source" profd profctl \
    --root "$PLACE" --target-dir "$PLACE/target"
"#;

#[test]
#[ignore = "it compiles every crate again: `make guests` runs it"]
fn installs_from_git_and_profiles() {
    let Some(world) = World::new(&["gcc", "git"]) else { return };
    let place = Path::new(env!("CARGO_TARGET_TMPDIR")).join("install");
    let mut install = Command::new("bash");
    install.args(["-euc", INSTALL]).current_dir(project_path(""));
    install.env("PLACE", &place).env("DATE", "2000-01-01T00:00:00Z").env("CARGO", env!("CARGO"));

    // Whoever built the tests builds this too, so that their compiled dependencies serve again.
    let builder = fs::metadata(built("profd")).unwrap();
    install.uid(builder.uid()).gid(builder.gid()).env("HOME", env!("HOME"));
    install.env("CARGO_BUILD_BUILD_DIR", built("profd").ancestors().nth(2).unwrap());
    install.env("CARGO_INCREMENTAL", "0");
    // Cargo sets these for a test, and build scripts that watch them would run again.
    for (name, _) in env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            install.env_remove(name);
        }
    }
    println!("{}", world.spawn(&mut install).finish().ok().stderr);

    world.run("mv", &[place.join("bin").to_str().unwrap(), "bin"]).ok();
    assert_profiles(&world, &world.path("bin"));
}
