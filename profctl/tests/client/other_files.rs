//! What other tools write.

use crate::{
    run::{Place, has_tool},
    terminal::Terminal,
};

const SCRIPT: &str = "\
web worker 10/11 [001] 5.000000: 1000000 cpu-clock:
\tffffffff81000010 vfs_read+0x10 ([kernel.kallsyms])
\t11d6 parse(char const*)+0x16 (inlined)
\t11d6 main+0x26 (/bin/web (1))

web worker 10/11 [001] 5.500000: 3000000 cpu-clock:
\t7f00000015a2 [unknown] (/lib/libz.so.1)
\t1200 main+0x50 (/bin/web (1))
";

#[test]
fn the_text_of_perf_script_is_read_as_people_save_it() {
    let place = Place::new();
    let saved = format!("\u{feff}# from the server\n\n{SCRIPT}\n\n").replace('\n', "\r\n");
    for text in [SCRIPT, &saved, &SCRIPT.replace('\t', "        ")] {
        place.write("out.txt", text);
        place
            .profctl("report out.txt --sort sym")
            .prints("2 samples, 4ms of CPU")
            .prints("75.00% [libz.so.1]");
        place
            .profctl("report out.txt --format folded")
            .prints("web worker;main;parse(char const*);vfs_read_[k] 1\n");
    }
    place.write("out.txt", format!("{SCRIPT}Segmentation fault\n"));
    place.profctl("report out.txt").fails(1, &["line 9", "perf script"]);
}

#[test]
fn another_format_is_refused_by_name_with_a_command_that_converts_it() {
    if !(has_tool("node") && has_tool("jq") && has_tool("python3")) {
        return;
    }
    let place = Place::new();
    let spin = "function spin() { for (const end = Date.now() + 200; Date.now() < end; ); } spin()";
    place.shell(&format!("node --cpu-prof --cpu-prof-name='a b' -e '{spin}'")).exits(0);
    let refused = place.profctl("report 'a b'");
    refused.fails(1, &["a V8 CPU profile"]);
    place.shell(refused.stderr.split_once("convert it: ").unwrap().1).exits(0);
    place.profctl("report out.folded --children").prints(" spin\n");

    place.shell("echo pass >a.py; python3 -m cProfile -o a.prof a.py").exits(0);
    place.profctl("report a.prof").fails(1, &["cProfile", "flameprof"]);
    place.write("a.jfr", b"FLR\0\0\x02");
    place.profctl("report a.jfr").fails(1, &["Java Flight Recorder", "jfrconv -o collapsed a.jfr"]);
}

#[test]
fn go_heap_profiles_keep_their_types_and_one_that_doubled_fails_the_gate() {
    if !has_tool("go") {
        return;
    }
    let place = Place::new();
    place.write("spin.go", include_str!("spin.go").replace("500_000", "5"));
    place.shell("go run spin.go /dev/null one.pprof && sed -i 's/64<</128<</' spin.go && go run spin.go /dev/null two.pprof").exits(0);
    place.profctl("diff one.pprof two.pprof --fail-above 10").exits(4).prints("larger main.main");
    place.profctl("report one.pprof --sample-index alloc_space").prints("MiB of alloc_space");
    place
        .profctl("report one.pprof --sample-index space")
        .fails(1, &["alloc_objects", "inuse_space"]);
    place.profctl("report one.pprof -o again.pb.gz").exits(0);
    for index in ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"] {
        let top = |file| {
            let ran =
                place.shell(&format!("go tool pprof -top -sample_index {index} {file} | grep %"));
            ran.exits(0).stdout.clone()
        };
        assert_eq!(top("again.pb.gz"), top("one.pprof"));
    }
}

#[test]
fn mangled_names_in_a_pprof_file_are_demangled() {
    let place = Place::new();
    place.save("a.pb.gz", ("_ZN4shop4keepEv", 600));
    place.profctl("report a.pb.gz").prints("60.00% web web shop::keep()\n");
}

#[test]
fn a_heap_is_shown_in_bytes_and_one_that_is_cut_short_says_so() {
    let place = Place::new();
    place.write(
        "a.heap",
        "heap profile: 1: 2048 [1: 2048] @ heapprofile\n1: 2048 [1: 2048] @ 0x11\n",
    );
    place.profctl("report a.heap").prints("2.0 KiB").says("ends before its MAPPED_LIBRARIES");
    if has_tool("tmux") {
        place.write("b.heap", place.read("a.heap").replace("2048", "204800"));
        Terminal::open(&place, "\"$PROFCTL\" top b.heap").shows("100.00% 100.00% 200.0 KiB");
    }
    place.profctl("report a.heap --tree 7").says("no samples match {--tree 7}");
}
