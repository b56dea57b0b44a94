//! The cross-built daemon on Debian's arm64 kernels, in virtual machines that sign return addresses.

use std::{fmt::Write, path::Path};

use parking_lot::Mutex;
use profd_profile::{Profile, Sample};
use profd_tests::{
    Guest, World, count, has_frame, matches, project_path, read_json, read_profile, stacks,
};

use crate::{
    java, node,
    off_cpu::{assert_no_tracing, assert_rested},
    python,
};

const GCC: &str = "arm64-gcc -O2 -fomit-frame-pointer";
const SIGNING: &str = "arm64-gcc -O2 -mbranch-protection=pac-ret+leaf";
const NO_TABLES: &str = "arm64-gcc -O2 -fno-unwind-tables -fno-asynchronous-unwind-tables";
const MUSL: &str = "arm64-musl-gcc -O2";

const HANDLERS: &str = "*;run;interrupted;*;outer_handler;*;inner_handler";
const REALIGNED: &str = "_start;*;main;realigned;realigned_twice;leaf";

/// A program's name, its compiler, its source with further flags, its arguments, and its stack.
const C: [[&str; 5]; 12] = [
    ["plain", GCC, "frames.c", "plain", "_start;*;main;plain;leaf"],
    ["large", GCC, "frames.c", "large", "_start;*;main;large;large;leaf"],
    ["alloca", GCC, "frames.c", "alloca", "_start;*;main;dynamic;dynamic;dynamic;leaf"],
    ["signed", SIGNING, "frames.c", "realigned", REALIGNED],
    ["no-tables", NO_TABLES, "frames.c", "realigned", REALIGNED],
    ["handlers", SIGNING, "signals.c", "same main", HANDLERS],
    ["thread", GCC, "signals.c", "alternate thread", HANDLERS],
    ["musl", MUSL, "frames.c", "plain", "*;main;plain;leaf"],
    ["musl-thread", MUSL, "signals.c", "alternate thread", HANDLERS],
    ["coroutine", GCC, "coroutine.c", "", "*;coroutine;leaf"],
    ["vdso", GCC, "calls.c -DCALL=vdso", "", "_start;*;main;caller;vdso;*;__kernel_clock_gettime"],
    [
        "syscalls",
        GCC,
        "calls.c -DCALL=system_calls",
        "",
        "_start;*;main;caller;system_calls;syscall;*;el0_svc",
    ],
];

/// A Go workload, and its frames on top of `main.repeat`.
const GO: [[&str; 2]; 5] = [
    ["compute", "main.compute;main.sumOfSquares"],
    ["systemstack", "main.traceback;*;runtime.systemstack;runtime.callers.func1"],
    ["vdso", "main.clock;time.Now;*;__kernel_clock_gettime"],
    ["callback", "*;runtime.asmcgocall;*;call_back;inGo;crosscall2;*;main.compute"],
    ["moved", "*;runtime.cgocall;runtime.asmcgocall;*;after_callback"],
];

/// Emulation is slow, so the work starts only once the daemon has named the vDSO, and the
/// ring has room for many seconds of stack copies.
const SCRIPT: &str = r"
grep -q paca /proc/cpuinfo
shows() { profctl query --since 1h --timeout 5m --comm $1 --format folded -o - | grep -q $2; }
sample() {
    profd --frequency 199 --sample-buffer-kib 65536 \
        --cache-dir /cache --state-dir /tmp/$1 $2 2>$1.log &
    daemon=$!
    until grep listening $1.log; do cat $1.log; kill -0 $daemon; sleep 1; done
    until warm >/dev/null && shows warm __kernel_clock_gettime; do cat /proc/uptime; done
    work >/dev/null
    [ $1 = copied ] || shows_nested
    while profctl query --since 1h --timeout 5m -o $1.pb.gz 2>&1 | grep 'being indexed'; do :; done
    profctl status --json >$1.json
    profctl record --off-cpu --timeout 5m -o $1-rest.pb.gz -- waits rests >$1-rest.out
    kill $daemon
    wait $daemon
    cat /proc/uptime
}
ln /bin/vdso /bin/warm
sample walked ''
sample copied --copy-stacks
";

/// Builds the workloads into the guest, and gives the shell function that runs them all.
fn install_workloads(world: &World) -> String {
    // One at a time, so that the second finds Go's standard library compiled.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let workloads = project_path("tests/workloads");
    let (workloads, bin) = (workloads.display(), world.path("root/bin"));
    let mut work = String::new();
    for [name, compiler, source, arguments, _] in C {
        world.script(&format!("{compiler} '{workloads}'/shapes/{source} -o root/bin/{name}"));
        writeln!(work, "{name} {arguments}").unwrap();
    }
    world.script(&format!("{GCC} -pthread '{workloads}'/waits.c -o root/bin/waits"));
    let go = "GOARCH=arm64 CGO_ENABLED=1 CC=arm64-gcc go build -buildvcs=false -ldflags=-w";
    world.script(&format!("cd '{workloads}/go'; {go} -o '{}/workload'", bin.display()));
    for name in GO.map(|[name, _]| name).into_iter().chain(["runtime"]) {
        writeln!(work, "ln -sf /bin/workload /tmp/go-{name}; /tmp/go-{name} {name}").unwrap();
    }
    world.script("cp -L $PROFD_TOOLS/arm64/lib/*/lib{expat,z}.so.1 root/lib; cp $PROFD_TOOLS/arm64/usr/bin/python3.11 root/bin");
    format!("work() {{\n{work}}}\n{}", python::prepare_guest(world, "$PROFD_TOOLS/arm64/usr"))
}

/// Complains unless nearly all of a program's stacks are whole, and those that reach the last
/// function of `pattern` match it.
fn judge(profile: &Profile, program: &str, pattern: &str) -> Option<String> {
    let function = pattern.rsplit(';').next().unwrap();
    let is_its = |sample: &Sample| sample.label("comm") == Some(program);
    let is_wrong = |sample: &Sample| {
        let is_there = has_frame(sample, function);
        // Every workload also reads its CPU time, through the vDSO and a system call.
        let is_shared = ["__kernel_clock_gettime", "el0_svc"].contains(&function);
        let is_elsewhere = is_there && !is_shared && !matches(sample, pattern);
        is_its(sample) && (sample.is_truncated() || is_elsewhere)
    };
    let right = count(profile, |sample| is_its(sample) && matches(sample, pattern));
    let (wrong, all) = (count(profile, is_wrong), count(profile, is_its));
    println!("{program}: {right} right and {wrong} wrong, of {all}\n{}", stacks(profile, is_wrong));
    (right < 10 || wrong > 2 + all / 50).then(|| format!("{program}:\n{}", stacks(profile, is_its)))
}

/// Gives the share of stacks that the kernel finished.
fn check(results: &Path, name: &str) -> f64 {
    let profile = read_profile(results.join(format!("{name}.pb.gz")));
    let status = read_json(results.join(format!("{name}.json")));
    println!("{} {}", status["samples"], status["truncation_reasons"]);
    if name == "walked" {
        python::assert_nested(&profile);
    }
    let c = C.map(|[name, .., pattern]| judge(&profile, name, pattern));
    let go = GO.map(|[name, frames]| {
        let pattern = format!("runtime.goexit;runtime.main;main.main;main.repeat;{frames}");
        judge(&profile, &format!("go-{name}"), &pattern)
    });
    let runtime = judge(&profile, "go-runtime", "runtime.goexit;*;main.grow");
    let complaints: Vec<_> = c.into_iter().chain(go).chain([runtime]).flatten().collect();
    assert!(complaints.is_empty(), "{name}:\n{}", complaints.join("\n"));

    let [kernel, daemon] = ["finished_in_kernel", "finished_in_daemon"]
        .map(|key| status["samples"][key].as_f64().unwrap());
    kernel / (kernel + daemon)
}

fn assert_kernel(series: &str) -> Option<()> {
    let world = World::new(&["qemu-system-aarch64", "arm64-gcc", "cpio", "go"])?;
    let guest = Guest::arm64(&world, series)?;
    let results = guest.run(&(install_workloads(&world) + SCRIPT));
    assert!(check(&results, "walked") > 0.5);
    assert!(check(&results, "copied") < 0.5);
    for name in ["walked-rest", "copied-rest"] {
        assert_no_tracing(&assert_rested(&results, name));
    }
    Some(())
}

/// The least of Debian's JDK that runs the workload.
const INSTALL_JAVA: &str = r"
tools=$PROFD_TOOLS/arm64 home=root/lib/jdk
from=$(echo $tools/java/usr/lib/jvm/java-17-openjdk-arm64)
mkdir -p $home/{bin,lib/server}
cp $from/bin/java $home/bin
cp $from/lib/lib{java,jimage,jli,net,nio,zip}.so $from/lib/modules $home/lib
cp $from/lib/server/{libjvm.so,classes.jsa} $home/lib/server
echo -server KNOWN >$home/lib/jvm.cfg
cp -L $tools/lib/*/libz.so.1 /usr/aarch64-linux-gnu/lib/libstdc++.so.6 root/lib
cp Known*.class root
";

const JAVA_SCRIPT: &str = r"
profd --frequency 97 --sample-buffer-kib 65536 --cache-dir /cache --state-dir /tmp/state 2>log &
until grep listening log; do cat log; kill -0 $!; sleep 1; done
run() {
    /lib/jdk/bin/java -Xmx32m -XX:+UseSerialGC -cp / $2 &
    wait $!
    profctl query --since 1h --timeout 5m --pid $! --where thread=hot -o $1.pb.gz
}
run warm 'Known plain 3000'
run plain 'Known plain 8000'
run interpreted '-Xint Known calls 8000'
run compiled '-XX:-Inline Known calls 15000'
";

#[test]
#[ignore = "too slow to emulate unoptimized: `make guests` runs it"]
fn java() {
    let Some(java::Setting { world }) = java::Setting::new(None) else { return };
    let Some(guest) = Guest::arm64(&world, "6.12") else { return };
    world.script(INSTALL_JAVA);
    let results = guest.with_options("-m 1536", "").run(JAVA_SCRIPT);
    let profile = |name| read_profile(results.join(format!("{name}.pb.gz")));
    java::assert_stack(&profile("plain"), &format!("Known.run:plain;{}", java::LEAF));
    java::assert_calls(&profile("interpreted"), 97);
    java::assert_calls(&profile("compiled"), 97);
}

/// Debian's, which is stripped.
const INSTALL_NODE: &str = r"
tools=$PROFD_TOOLS/arm64
mkdir -p root/usr/share
cp -r $tools/node/usr/share/nodejs root/usr/share
cp $tools/node/usr/bin/node root/bin
cp -a $tools/node/usr/lib/*/lib*.so.* root/lib
cp -L $tools/lib/*/libz.so.1 /usr/aarch64-linux-gnu/lib/libstdc++.so.6 root/lib
";

const NODE_SCRIPT: &str = r"
profctl cache warm --cache-dir /cache /lib/libnode.so.* /bin/node /lib/libc.so.6
profd --frequency 97 --sample-buffer-kib 65536 --cache-dir /cache --state-dir /tmp/state 2>log &
until grep listening log; do cat log; kill -0 $!; sleep 1; done
run() {
    node $2 600000 >/tmp/$1 &
    until grep -q started /tmp/$1; do kill -0 $!; sleep 1; done
    sleep 3
    profctl record --pid $! -d 6s -o $1.pb.gz
    kill $!
}
run plain '/known.js plain'
run interpreted '--jitless /known.js calls'
run baseline '--always-sparkplug --no-opt /known.js calls'
run optimized '--no-turbo-inlining /known.js calls'
";

#[test]
#[ignore = "too slow to emulate unoptimized: `make guests` runs it"]
fn node() {
    let Some(world) = World::new(&[]) else { return };
    let Some(guest) = Guest::arm64(&world, "6.12") else { return };
    let workload = project_path("tests/workloads/node/known.js");
    world.script(&format!("{INSTALL_NODE}cp '{}' root", workload.display()));
    let results = guest.with_options("-m 2048", "").run(NODE_SCRIPT);
    let profile = |name| read_profile(results.join(format!("{name}.pb.gz")));
    node::assert_stack(&profile("plain"), node::LEAF);
    node::assert_calls(&profile("interpreted"), 97);
    // A compiled function has no name until it has its frame, and these do little else.
    for name in ["baseline", "optimized"] {
        node::assert_calls(&profile(name), 85);
    }
}

#[test]
#[ignore = "too slow to emulate unoptimized: `make guests` runs it"]
fn linux_6_1() {
    assert_kernel("6.1");
}

#[test]
#[ignore = "too slow to emulate unoptimized: `make guests` runs it"]
fn linux_6_12() {
    assert_kernel("6.12");
}
