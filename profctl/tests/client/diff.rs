use crate::{fake::Fake, run::Place, workload::assert_harmless};

fn with_files() -> Place {
    let place = Place::new();
    place.save("old.pb.gz", ("parse::h0123456789abcdef", 600));
    place.save("same.pb.gz", ("parse::hfedcba9876543210", 630));
    place.save("slow.pb.gz", ("parse::hfedcba9876543210", 900));
    place
}

#[test]
fn changes_are_ranked_and_noise_is_marked() {
    let place = with_files();
    let ran = place.profctl("diff old.pb.gz slow.pb.gz -o a.svg -o a.folded");
    ran.exits(0).prints("In all: 1.000 cores to 1.300 cores (+30.0%, hotter)");
    ran.prints("FUNCTION\n+0.300 +50.0% 0.600 0.900 hotter parse\n")
        .prints("noise vfs_read [kernel]");
    assert!(place.read("a.folded").contains("web;main;serve;parse 600 900\n"));
    assert!(place.read("a.svg").contains("<title>parse (0.600 cores to 0.900 cores, +30.00%"));
    for text in [&ran.stdout, &place.read("a.svg"), &place.read("a.folded")] {
        assert_harmless(text);
    }
    place.profctl("diff old.pb.gz same.pb.gz").prints("+0.030 +5.0% 0.600 0.630 noise parse\n");
    place
        .profctl("diff slow.pb.gz old.pb.gz --normalize none")
        .prints("-3.000s -33.3% 9.000s 6.000s colder parse");
    place
        .profctl("diff old.pb.gz slow.pb.gz --normalize share")
        .prints("+9.23% +15.4% 60.00% 69.23%");
    let row = &place.profctl("diff old.pb.gz slow.pb.gz --json --children --group-by pid").json()["rows"]
        [0];
    assert_eq!((&row["labels"]["pid"], &row["within_noise"]), (&"10".into(), &false.into()));
}

#[test]
fn only_real_growth_above_the_limit_fails() {
    let place = with_files();
    place
        .profctl("diff old.pb.gz slow.pb.gz --fail-above 29%")
        .exits(4)
        .says("parse (+30.0%)")
        .prints("hotter");
    place.profctl("diff old.pb.gz slow.pb.gz --fail-above 31 --cache-dir cache").exits(0);
    place
        .profctl("diff old.pb.gz slow.pb.gz --fail-above 31 --after-where comm=typo")
        .fails(1, &["AFTER"]);
    place.profctl("diff slow.pb.gz old.pb.gz --fail-above 0").exits(0);
    place.profctl("diff old.pb.gz same.pb.gz --fail-above 0").exits(0);
}

#[test]
fn ranges_and_selectors_for_each_side() {
    let place = with_files();
    let _daemon = Fake::start(&place);
    place
        .profctl("diff '2023-11-14 22:00..22:00:20' 1700000000..1700000010")
        .prints("+0.900 +300.0% 0.300 1.200 hotter parse");
    place.profctl("diff old.pb.gz 1700000000..1700000010").prints("0.600 1.200 hotter parse");
    for side in ["1600000000..1600000010", "old.pb.gz"] {
        let ran = place
            .profctl(&format!("diff {side} {side} --before-where comm=web --after-where comm=db"));
        ran.prints("gone 0.600 0.000 colder parse").prints("new 0.000 0.200 hotter db::sort");
    }
}

#[test]
fn sides_that_cannot_be_compared() {
    let place = with_files();
    place.write("a..folded", "web;main 1\n");
    place.profctl("diff a..folded old.pb.gz").exits(0).prints("by share");
    place.profctl("diff a..folded old.pb.gz --normalize time").fails(1, &["use --normalize share"]);
    place.profctl("diff ./a..b.pb.gz old.pb.gz").fails(1, &["cannot read ./a..b.pb.gz"]);
}
