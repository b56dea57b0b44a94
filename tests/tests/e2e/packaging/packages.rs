//! What the packages hold.

use std::{collections::BTreeSet, fs};

use profd_tests::{World, project_path};

use super::{PACKAGING_TOOLS, VERSION, assert_profiles, package};

fn world(tools: &[&str]) -> Option<World> {
    World::new(&[&PACKAGING_TOOLS, tools].concat())
}

fn write_package(world: &World, format: &'static str) {
    fs::write(world.path(format!("profd.{format}")), package(world, format, 1)).unwrap();
}

fn unpack_deb(world: &World) {
    write_package(world, "deb");
    world.script("dpkg-deb --extract profd.deb deb");
}

#[test]
fn lintian_finds_no_errors() {
    let Some(world) = world(&["lintian"]) else { return };
    write_package(&world, "deb");
    println!("{}", world.script("lintian --allow-root --no-cfg --fail-on error profd.deb").stdout);
}

#[test]
fn the_packaged_programs_profile_and_keep_their_own_names() {
    let Some(world) = world(&[]) else { return };
    unpack_deb(&world);
    let entry = world.script(
        "entry=$(readelf -h deb/usr/bin/profd | awk '/Entry/ {print $NF}')
        deb/usr/bin/profctl symbolize --cache-dir cache -f -e deb/usr/bin/profd $entry",
    );
    assert_eq!(entry.stdout.lines().next(), Some("_start"));
    assert_profiles(&world, &world.path("deb/usr/bin"));
}

#[test]
fn the_manuals_links_lead_to_packaged_files() {
    let Some(world) = world(&[]) else { return };
    unpack_deb(&world);
    let links = world
        .script(r"grep -roP --include='*.md' '\]\(\K[^):#]+(?=[)#])' deb/usr/share/doc")
        .stdout;
    for (page, target) in links.lines().map(|it| it.split_once(':').unwrap()) {
        assert!(world.path(page).with_file_name(target).exists(), "{page} links to {target}");
    }
}

#[test]
fn both_formats_hold_the_same_files() {
    let Some(world) = world(&["rpm", "rpm2cpio", "cpio"]) else { return };
    unpack_deb(&world);
    write_package(&world, "rpm");
    world.script("mkdir rpm; rpm2cpio profd.rpm | cpio --quiet -id -D rpm");
    let [deb, rpm] = ["deb", "rpm"].map(|root| -> BTreeSet<_> {
        let sums =
            world.script(&format!("cd {root}; find . -type f -exec sha256sum {{}} +")).stdout;
        let is_shared =
            |line: &&str| !["copyright", "changelog", "LICENSE"].iter().any(|it| line.contains(it));
        let lines = sums.lines().filter(is_shared);
        lines.map(|line| line.replace("site-functions", "vendor-completions")).collect()
    });
    assert_eq!(deb, rpm);

    for (path, word) in [
        ("man/man8/profd.8.gz", "frequency"),
        ("man/man8/profd-fleet.8.gz", "ClickHouse"),
        ("man/man1/profctl-record.1.gz", "duration"),
        ("bash-completion/completions/profd", "--check-config"),
        ("bash-completion/completions/profctl", "--since"),
        ("zsh/vendor-completions/_profd", "#compdef profd"),
        ("zsh/vendor-completions/_profctl", "#compdef profctl"),
        ("fish/vendor_completions.d/profd.fish", "complete -c profd"),
        ("fish/vendor_completions.d/profctl.fish", "complete -c profctl"),
    ] {
        let text = world.script(&format!("gzip -dcf deb/usr/share/{path}")).stdout;
        assert!(text.contains(word), "{path}:\n{text}");
    }

    let rpm =
        |query: &str| world.script(&format!("rpm --dbpath $PWD/db -qp {query} profd.rpm")).stdout;
    let deb = |query: &str| world.script(&format!("dpkg-deb {query}")).stdout;
    let identity = format!("profd {VERSION}-1");
    assert_eq!(rpm("--qf '%{NAME} %{VERSION}-%{RELEASE}'"), identity);
    assert_eq!(deb("--showformat '${Package} ${Version}' --show profd.deb"), identity);
    assert_eq!(rpm("--configfiles"), "/etc/profd/profd.toml\n");
    assert_eq!(deb("--info profd.deb conffiles"), "/etc/profd/profd.toml\n");
    assert!(
        rpm("--requires").contains("libc.so.6")
            && deb("--field profd.deb Depends").contains("libc6")
    );
    assert!(rpm("--qf '[%{FILEUSERNAME}\\n]'").lines().all(|owner| owner == "root"));
}

#[test]
fn systemd_rates_the_unit_at_most_3_5() {
    let Some(world) = World::new(&["systemd-analyze"]) else { return };
    fs::copy(project_path("packaging/profd.service"), world.path("profd.service")).unwrap();
    let rate = || {
        world.run(
            "systemd-analyze",
            &["security", "--offline=true", "--threshold=35", "./profd.service"],
        )
    };
    let rated = rate().ok();
    println!("{}", rated.stdout);
    // It passes over a setting that it does not understand, with a line that names the file.
    assert!(!rated.stderr.contains("profd.service"), "{}", rated.stderr);

    world.script("sed -i '/^SystemCall\\|^CapabilityBoundingSet/d' profd.service");
    rate().fails(1, &[]);
}
