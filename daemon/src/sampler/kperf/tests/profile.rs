//! The whole way: from the model's records, through the pipeline, the workers and gRPC, to pprof.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use profd_profile::Profile;
use profd_proto::v1::{
    ProcessTree, QueryRequest, RecordRequest, StopRecordingRequest,
    profiler_service_client::ProfilerServiceClient, record_response::Event,
};
use profd_symbols::{Cache, CacheOptions};
use tempfile::TempDir;

use super::{
    TICK,
    kernel::{Model, State},
    open,
    world::{IN_KERNEL, WHOLE},
};
use crate::sampler::Pid;

const BUILD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../symbols/fixtures/macho/build");
const LINKED: u64 = 0x1_0000_0000;
const SLIDE: u64 = 0x23_4000;
const LIBRARY: u64 = 0x1_0400_0000;
const CACHE: u64 = 0x1_8a65_8000;
const CACHE_UUID: [u8; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

struct Fixtures(TempDir);

impl Fixtures {
    fn build() -> Self {
        let fixtures = Self(tempfile::tempdir().unwrap());
        fixtures.sh(&format!("'{BUILD}'"));
        fixtures
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn sh(&self, script: &str) -> String {
        let output =
            Command::new("bash").args(["-ec", script]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    fn instructions(&self, file: &str, function: &str) -> Vec<(u64, String)> {
        let listing = self.sh(&format!(
            "llvm-objdump-19 --no-show-raw-insn --disassemble-symbols=_{function} {file}"
        ));
        let instruction = |line: &str| {
            let (address, text) = line.split_once(':')?;
            Some((u64::from_str_radix(address.trim(), 16).ok()?, text.trim().into()))
        };
        listing.lines().filter_map(instruction).collect()
    }

    /// The address to which the first call in `function` returns, or the second.
    fn after_call(&self, file: &str, function: &str, number: usize) -> u64 {
        let instructions = self.instructions(file, function);
        let mut calls = instructions
            .windows(2)
            .filter(|it| it[0].1.starts_with("bl") || it[0].1.starts_with("call"));
        calls.nth(number).unwrap()[1].0
    }

    /// Function and line, innermost first.
    fn ask_llvm(&self, file: &str, address: u64) -> Vec<(String, u32)> {
        let answer = self.sh(&format!("llvm-symbolizer-19 --obj={file} {address:#x}"));
        let lines: Vec<_> = answer.lines().collect();
        let line = |place: &str| place.rsplit(':').nth(1).unwrap().parse().unwrap();
        lines.chunks(2).map(|frame| (frame[0].into(), line(frame[1]))).collect()
    }

    fn inside_scale(&self, file: &str) -> u64 {
        let mut addresses = self.instructions(file, "spin").into_iter().map(|(address, _)| address);
        addresses.rfind(|&address| self.ask_llvm(file, address)[0].0 == "scale").unwrap()
    }

    fn uuid(&self, file: &str) -> String {
        self.sh(&format!("llvm-dwarfdump-19 --uuid {file} | awk '{{print tolower($2)}}' | tr -d -"))
    }

    fn uuid_bytes(&self, file: &str) -> [u8; 16] {
        u128::from_str_radix(&self.uuid(file), 16).unwrap().to_be_bytes()
    }

    /// As the kernel and dyld would, from the universal file.
    fn map(&self, state: &mut State, pid: Pid, name: &str, arch: &str, address: u64) {
        let offset = self.sh(&format!(
            "llvm-objdump-19 --macho --universal-headers universal/{name} |
                awk '/^architecture/ {{arch = $2}} $1 == \"offset\" && arch == \"{arch}\" {{print $2}}'"
        ));
        state.map(pid, address, &self.path(&format!("universal/{name}")), offset.parse().unwrap());
    }

    /// Records process `tree` and its descendants, or all, at 100 Hz. Also gives what history kept.
    fn record(
        &self,
        model: &Model,
        tree: Option<Pid>,
        work: impl FnOnce(&mut State),
    ) -> [Profile; 2] {
        let worker = env::current_exe().unwrap().parent().unwrap().with_file_name("profd");
        let options =
            CacheOptions { debuginfod_urls: Vec::new(), ..CacheOptions::new(self.path("cache")) };
        let cache = Cache::open(options).unwrap().with_worker(worker);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let channel =
                crate::embed::serve(Box::new(open(model).unwrap()), cache, 49).await.unwrap();
            let mut client = ProfilerServiceClient::new(channel);
            let tree = tree.map(|pid| ProcessTree { pid, pid_namespace: 0 });
            let request = RecordRequest { frequency: 100, tree, ..RecordRequest::default() };
            let mut responses = client.record(request).await.unwrap().into_inner();
            let Some(Event::Started(started)) = responses.message().await.unwrap().unwrap().event
            else {
                panic!()
            };
            // A record's time is known to within the time that it takes to read two clocks.
            tokio::time::sleep(Duration::from_millis(200)).await;
            work(&mut model.lock());
            tokio::time::sleep(Duration::from_millis(200)).await;
            let request = StopRecordingRequest { recording_id: started.recording_id };
            client.stop_recording(request).await.unwrap();
            let (mut recorded, mut kept) = (Vec::new(), Vec::new());
            while let Some(response) = responses.message().await.unwrap() {
                let Some(Event::Chunk(chunk)) = response.event else { panic!() };
                recorded.extend(chunk.pprof);
            }
            let mut responses = client.query(QueryRequest::default()).await.unwrap().into_inner();
            while let Some(response) = responses.message().await.unwrap() {
                kept.extend(response.chunk.unwrap().pprof);
            }
            [recorded, kept].map(|bytes| Profile::from_pprof(&bytes).unwrap())
        })
    }

    /// Each frame in the program or its library has their UUID, and the name and line that LLVM gives.
    fn assert_agreement(&self, profile: &Profile, arch: &str) {
        let mut places = BTreeMap::new();
        for location in profile.samples().flat_map(|sample| sample.locations()) {
            let frames: Vec<_> = profile.frames_at(location).collect();
            if let Some(mapping) =
                frames[0].mapping.filter(|it| Path::new(it.path).starts_with(&self.0))
            {
                let names =
                    frames.iter().map(|it| (it.name.to_owned(), it.line)).collect::<Vec<_>>();
                places.insert((mapping.file_name(), frames[0].address), (mapping.build_id, names));
            }
        }
        assert!(places.len() >= 3);
        for ((name, address), (build_id, names)) in places {
            let file = format!("{arch}/{name}");
            assert_eq!(
                (build_id.to_owned(), names),
                (self.uuid(&file), self.ask_llvm(&file, address))
            );
        }
    }
}

fn stacks(profile: &Profile, pid: Pid) -> Vec<String> {
    let mut counts = BTreeMap::<_, u64>::new();
    for sample in profile.samples().filter(|it| it.label("pid") == Some(&pid.to_string())) {
        let names: Vec<_> = sample.frames().map(|frame| frame.name).collect();
        assert!((7_500_000..15_500_000).contains(&(sample.value / sample.count)));
        *counts.entry(names.join(";")).or_default() += sample.count;
    }
    counts.into_iter().map(|(stack, count)| format!("{stack} {count}")).collect()
}

/// The places in the arm64 program at which it is sampled, with the shared cache at `cache`.
fn arm64_workload(fixtures: &Fixtures, cache: u64) -> impl Fn(&mut State, u64) + use<> {
    let app = |function, number| fixtures.after_call("arm64/app", function, number) + SLIDE;
    let (main, to_spin, to_hidden) = (app("main", 0), app("work", 0), app("work", 1));
    let (to_read, to_checksum) = (app("hidden", 0), app("hidden", 1));
    let scale = fixtures.inside_scale("arm64/app") + SLIDE;
    let checksum = fixtures.after_call("arm64/libtext.dylib", "checksum", 0) + LIBRARY;
    let fold = fixtures.instructions("arm64/libtext.dylib", "_ZN4text4foldEPKci")[1].0 + LIBRARY;
    // Each library takes whole pages of the cache, after its header's.
    let dyld_pages =
        fixtures.path("arm64/dyld.dylib").metadata().unwrap().len().next_multiple_of(0x4000);
    let start = fixtures.after_call("arm64/dyld.dylib", "start", 0) + cache + 0x4000;
    let read =
        fixtures.instructions("arm64/kernel.dylib", "read")[2].0 + cache + 0x4000 + dyld_pages;
    move |state, thread| {
        // These leaves have no frame, so only the link register has their callers. One is signed.
        state.run(thread, 50 * TICK, &[scale, main, start], to_spin | 0x5a << 48);
        state.run(thread, 7 * TICK, &[fold, to_checksum, to_hidden, main, start], checksum);
        (0..3).for_each(|_| state.tick(thread, IN_KERNEL));
        state.leave_kernel(thread, &[read, to_hidden, main, start], to_read);
        // This one has, and the link register is left over from a call.
        state.run(thread, 20 * TICK, &[to_read + 4, to_hidden, main, start], to_read);
    }
}

const ARM64_STACKS: [&str; 4] = [
    "start;main;work;hidden 20",
    "start;main;work;hidden;checksum;text::fold(char const*, int) 7",
    "start;main;work;hidden;read;[kernel] 3",
    "start;main;work;spin;scale 50",
];

fn apple_silicon(fixtures: &Fixtures) -> Model {
    let model = Model::new();
    model.lock().shared_cache = Some((CACHE_UUID, CACHE, fixtures.path("dyld")));
    model
}

#[test]
fn processes_that_were_there_first() {
    let fixtures = Fixtures::build();
    let model = apple_silicon(&fixtures);
    fixtures.sh("mkdir universal/a.dext && cp -r universal/app* universal/a.dext");
    let threads = [10, 11, 12, 13].map(|pid| {
        let mut state = model.lock();
        let thread = state.start(pid, "app");
        let program = if pid == 13 { "a.dext/app" } else { "app" };
        fixtures.map(&mut state, pid, program, "arm64", LINKED + SLIDE);
        fixtures.map(&mut state, pid, "libtext.dylib", "arm64", LIBRARY);
        let task = state.tasks.get_mut(&pid).unwrap();
        (task.is_reslid, task.is_translated) = (pid == 11, pid == 12);
        thread
    });
    let workload = arm64_workload(&fixtures, CACHE);
    let work = |state: &mut State| threads.into_iter().for_each(|thread| workload(state, thread));
    for profile in fixtures.record(&model, None, work) {
        assert_eq!(stacks(&profile, 10), ARM64_STACKS);
        // What these have at the addresses of the daemon's cache is not known.
        for pid in [11, 12, 13] {
            let stacks = stacks(&profile, pid);
            assert!(stacks.contains(&"[truncated];main;work;spin;scale 50".into()), "{stacks:?}");
            assert!(stacks.contains(&"[truncated];[unknown];[kernel] 3".into()), "{stacks:?}");
        }
        fixtures.assert_agreement(&profile, "arm64");
        let sample = profile.samples().find(|it| it.label("pid") == Some("10")).unwrap();
        assert_eq!(sample.label("exe").map(PathBuf::from), Some(fixtures.path("universal/app")));
        assert_eq!(sample.label("build_id"), Some(&*fixtures.uuid("arm64/app")));
        let mut frames = profile.samples().flat_map(|sample| sample.frames());
        let library = frames.find(|frame| frame.name == "read").unwrap().mapping.unwrap();
        assert_eq!(library.path, "/usr/lib/system/libsystem_kernel.dylib");
        assert_eq!(library.build_id, fixtures.uuid("arm64/kernel.dylib"));
    }
}

#[test]
fn a_chain_without_a_final_zero_is_whole_only_at_a_threads_entry() {
    let fixtures = Fixtures::build();
    let model = apple_silicon(&fixtures);
    let thread = model.lock().start(10, "app");
    fixtures.map(&mut model.lock(), 10, "app", "arm64", LINKED + SLIDE);
    let [main, work] = ["main", "work"].map(|it| fixtures.after_call("arm64/app", it, 0) + SLIDE);
    let dyld_pages =
        fixtures.path("arm64/dyld.dylib").metadata().unwrap().len().next_multiple_of(0x4000);
    let entry =
        fixtures.after_call("arm64/kernel.dylib", "thread_start", 0) + CACHE + 0x4000 + dyld_pages;
    let [profile, _] = fixtures.record(&model, None, |state| {
        for outermost in [entry, main] {
            state.tick(thread, &[]);
            state.leave_kernel_with(thread, [WHOLE, 3, 0, 0], &[work, outermost, work]);
        }
    });
    assert_eq!(stacks(&profile, 10), ["[truncated];main;work 1", "thread_start;work 1"]);
}

#[test]
fn commands_that_end_before_their_first_record_is_read() {
    let fixtures = Fixtures::build();
    let model = apple_silicon(&fixtures);
    let [shell, other] = [10, 20].map(|pid| model.lock().start(pid, "sh"));
    let (app, library) = (fixtures.path("universal/app"), fixtures.path("universal/libtext.dylib"));
    let [ours, variant, libtext] =
        ["arm64/app", "arm64/variant", "arm64/libtext.dylib"].map(|it| fixtures.uuid_bytes(it));
    let slid_anew = CACHE + 0x4000;
    let workload = arm64_workload(&fixtures, slid_anew);
    let [recorded, kept] = fixtures.record(&model, Some(10), |state| {
        for (parent, pid, uuid) in [(shell, 11, ours), (shell, 12, variant), (other, 21, ours)] {
            let thread = state.fork(parent, pid);
            let thread = state.exec(thread, &app);
            state.announce(thread, 10, Path::new(""), CACHE_UUID, slid_anew);
            state.announce(thread, 0, &app, uuid, LINKED + SLIDE);
            state.announce(thread, 0, &library, libtext, LIBRARY);
            workload(state, thread);
            state.exit(thread);
        }
    });
    assert_eq!(stacks(&recorded, 11), ARM64_STACKS);
    assert_eq!(recorded.samples().next().unwrap().label("comm"), Some("app"));
    assert_eq!((stacks(&recorded, 21).len(), stacks(&kept, 21)), (0, stacks(&recorded, 11)));
    // The file is no longer the build that this one ran.
    let of_another_build = stacks(&recorded, 12);
    assert!(!of_another_build.is_empty());
    assert!(
        of_another_build.iter().all(|it| it.starts_with("[truncated];app+0x")),
        "{of_another_build:?}"
    );
}

#[test]
fn on_intel_the_top_of_the_stack_stands_in_for_the_link_register() {
    let (fixtures, model) = (Fixtures::build(), Model::new());
    model.lock().is_intel = true;
    let thread = model.lock().start(10, "app");
    fixtures.map(&mut model.lock(), 10, "app", "x86_64", LINKED + SLIDE);
    let app = |function| fixtures.after_call("x86_64/app", function, 0) + SLIDE;
    let (main, work) = (app("main"), app("work"));
    let entry = fixtures.instructions("x86_64/app", "spin")[0].0 + SLIDE;
    let scale = fixtures.inside_scale("x86_64/app") + SLIDE;
    let [profile, _] = fixtures.record(&model, None, |state| {
        state.run(thread, 2 * TICK, &[entry, main], work);
        state.run(thread, 30 * TICK, &[scale, work, main], main);
    });
    assert_eq!(stacks(&profile, 10), ["main;work;spin 2", "main;work;spin;scale 30"]);
    fixtures.assert_agreement(&profile, "x86_64");
}
