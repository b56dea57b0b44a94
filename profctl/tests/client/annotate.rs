use std::time::{Duration, SystemTime};

use profd_profile::{ProfileBuilder, SourceLine};

use crate::{
    run::{Place, has_tool},
    workload::{HOSTILE, assert_harmless},
};

#[test]
fn an_arm64_binary_is_disassembled_on_any_machine() {
    if !has_tool("arm64-gcc") {
        return;
    }
    let place = Place::new();
    place.write("a.c", "int triple(int it) {\n    return it * 3;\n}\nint main(void) {}\n");
    let id = "00112233445566778899";
    let built = place.shell(&format!("arm64-gcc -O1 -g a.c -o app -Wl,--build-id=0x{id} && readelf -sW app | awk '$8 == \"triple\" {{print $2}}'"));
    let address = u64::from_str_radix(built.exits(0).stdout.trim(), 16).unwrap();
    let mut builder = ProfileBuilder::new();
    let mapping = builder.mapping(place.path("app").to_str().unwrap(), id);
    let line = SourceLine { file: "a.c", line: 2, start_line: 1, ..SourceLine::named("triple") };
    let (location, series) =
        (builder.location(Some(mapping), address, &[line]), builder.labels(&[]));
    builder.sample(series, &[location], 1, 1000);
    place.write(
        "a.pb.gz",
        builder.finish(SystemTime::now(), Duration::from_secs(1), 1000).to_pprof(),
    );
    place
        .profctl("annotate triple a.pb.gz --asm")
        .prints("100.00% 100.00% 2 return it * 3;")
        .prints(&format!("100.00% 100.00% {address:x} add w0, w0, w0, lsl #1"))
        .prints(&format!("{:x} ret\n", address + 4));

    place.shell("arm64-gcc -O1 a.c -o app -Wl,--build-id=0x99").exits(0);
    place
        .profctl("annotate triple a.pb.gz --asm")
        .exits(0)
        .says("there are no instructions")
        .says(id);
}

#[test]
fn source_is_read_as_people_save_it_and_stays_text() {
    let place = Place::new();
    place.save("a.pb.gz", ("parse", 600));
    place
        .profctl("annotate parse a.pb.gz")
        .says("cannot read /bin/web.c")
        .prints("100.00% 100.00% 33\n");
    let source = format!(
        "\u{feff}parse()\r\n{}\tloop({});\r\n",
        "\r\n".repeat(31),
        HOSTILE.replace('\n', "")
    );
    place.write("tree/bin/web.c", source);
    let ran = place.profctl("annotate parse a.pb.gz --source-dir tree");
    ran.says("it was written after the profile began")
        .prints("\n1 parse()\n")
        .prints("100.00% 100.00% 33 loop(a;b\\u{1b}");
    assert_harmless(&ran.stdout);
    place.profctl("annotate nothing a.pb.gz").fails(1, &["nothing"]);
}
