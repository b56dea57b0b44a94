//! Other people's programs, with our files.

use crate::run::{Place, has_tool};

#[test]
fn go_reads_our_pprof_and_we_read_gos() {
    if !has_tool("go") {
        return;
    }
    let place = Place::new();
    place.save("a.pb.gz", ("parse", 600));
    place
        .shell("go tool pprof -top -unit s -tagfocus pid=10 a.pb.gz")
        .prints("6s 60.00% 60.00% 6s 60.00% parse\n");
    place.write("spin.go", include_str!("spin.go"));
    place.shell("go build -o spin spin.go && ./spin cpu.pprof heap.pprof").exits(0);
    let theirs = place.shell("go tool pprof -top -sample_index samples cpu.pprof").stdout;
    let theirs = theirs.lines().find(|line| line.contains("main.mix")).unwrap();
    let ours = place.profctl("report cpu.pprof --sort sym --json").json();
    let ours =
        ours["rows"].as_array().unwrap().iter().find(|row| row["symbol"] == "main.mix").unwrap();
    assert_eq!(Some(&*ours["self_samples"].to_string()), theirs.split_whitespace().next());
    place.profctl("report heap.pprof").prints("MiB of inuse_space");
    place.profctl("report cpu.pprof heap.pprof").fails(1, &["cannot be added"]);
    place.profctl("report cpu.pprof -o again.pb.gz").exits(0);
    let edges = |file| {
        place
            .shell(&format!("go tool preprofile -i {file}"))
            .prints("main.spin\nmain.mix\n")
            .stdout
            .clone()
    };
    assert!(edges("again.pb.gz").lines().count() >= edges("cpu.pprof").lines().count());
}

#[test]
fn bash_completes_commands_and_options() {
    let place = Place::new();
    let complete = |words: &str, last: &str| {
        let call = format!(
            "COMP_WORDS=({words} {last}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _profctl profctl {last} x"
        );
        place.shell(&format!(
            "source <(\"$PROFCTL\" completions bash); {call}; echo ${{COMPREPLY[@]}}"
        ))
    };
    complete("profctl", "ti").prints("timeline\n");
    complete("profctl diff", "--fail").prints("--fail-above\n");
}

#[test]
fn each_command_has_a_man_page_with_examples() {
    let place = Place::new();
    place.profctl("man pages").exits(0);
    for command in
        ["top", "record", "query", "timeline", "labels", "report", "diff", "status", "doctor"]
    {
        let page = place.read(&format!("pages/profctl-{command}.1"));
        assert!(
            page.contains(&format!("profctl {command}")) && page.contains("Examples:"),
            "{page}"
        );
    }
}
