//! A directory with a copy of `sources/`, in which tests build binaries and run commands.

#[path = "../../../tests/src/skipped.rs"]
mod skipped;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use profd_symbols::{Cache, CacheOptions, Index};
use profd_unwind::LinkAddress;
pub(crate) use skipped::skip;
use tempfile::TempDir;

const PROFCTL: &str = env!("CARGO_BIN_EXE_profctl");
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/binaries/sources");

/// Builds `app` from `chain.c`, `app.debug` with its debug information, and `bare` without any.
pub(crate) const SPLIT_APP: &str = "
    gcc -O2 -g -Wl,--build-id chain.c -o app
    objcopy --only-keep-debug app app.debug
    strip app -o bare";

/// A [`Scratch`], or the end of the test if one of these programs is missing.
macro_rules! scratch {
    ($($tool:literal),*) => {
        match $crate::scratch::Scratch::with_tools(&["gcc", $($tool),*]) {
            Some(scratch) => scratch,
            None => return,
        }
    };
}
pub(crate) use scratch;

pub(crate) struct Scratch(TempDir);

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Run {
    #[track_caller]
    pub(crate) fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "no {words:?} in {self:#?}");
        self
    }
}

impl Scratch {
    pub(crate) fn with_tools(tools: &[&str]) -> Option<Self> {
        let scratch = Self(tempfile::tempdir().unwrap());
        for tool in tools {
            if scratch.run(&format!("command -v {tool}")).code != Some(0) {
                skip(&format!("{tool} is not installed"));
                return None;
            }
        }
        scratch.sh(&format!("cp '{SOURCES}'/* ."));
        Some(scratch)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The environment is bare, so that no tool finds a debuginfod server or a proxy in it.
    pub(crate) fn command(&self, script: &str) -> Command {
        let mut paths = vec![Path::new(PROFCTL).parent().unwrap().to_owned()];
        paths.extend(env::split_paths(&env::var_os("PATH").unwrap()));
        let mut command = Command::new("bash");
        command.args(["--norc", "-euo", "pipefail", "-c", script]).current_dir(&self.0);
        command.env_clear().env("PATH", env::join_paths(paths).unwrap());
        command.env("HOME", self.0.path()).env("PROFCTL_CACHE_DIR", self.path("cache"));
        command.stdin(Stdio::null());
        command
    }

    pub(crate) fn run(&self, script: &str) -> Run {
        let output = self.command(script).output().unwrap();
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        // Whether progress is reported depends on how busy the machine is.
        let remarks = stderr.split_inclusive('\n').filter(|line| !line.ends_with("...\n"));
        Run { code: output.status.code(), stdout: stdout.into(), stderr: remarks.collect() }
    }

    #[track_caller]
    pub(crate) fn succeed(&self, script: &str) -> Run {
        let run = self.run(script);
        assert_eq!(run.code, Some(0), "{script}\n{}", run.stderr);
        run
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        self.succeed(script).stdout
    }

    /// A script that must exit with 1 and print no result.
    #[track_caller]
    pub(crate) fn fail(&self, script: &str) -> Run {
        let run = self.run(script);
        assert_eq!((run.code, run.stdout.as_str()), (Some(1), ""), "{script}\n{}", run.stderr);
        run
    }

    #[track_caller]
    pub(crate) fn json(&self, script: &str) -> serde_json::Value {
        serde_json::from_str(&self.sh(script)).unwrap()
    }

    #[track_caller]
    pub(crate) fn address(&self, file: &str, symbol: &str) -> u64 {
        hex(self
            .sh(&format!("readelf -sW {file} | awk '$NF == \"{symbol}\" && !n++ {{print $2}}'"))
            .trim())
    }

    pub(crate) fn build_id(&self, file: &str) -> String {
        self.sh(&format!("readelf -n {file} | awk '/Build ID/ {{print $3}}'")).trim().into()
    }

    /// Makes the directory for the debug file of `file` in a `.build-id` tree, and gives its path.
    pub(crate) fn place_by_id(&self, tree: &str, file: &str) -> String {
        let id = self.build_id(file);
        let directory = format!("{tree}/.build-id/{}", &id[..2]);
        fs::create_dir_all(self.path(&directory)).unwrap();
        format!("{directory}/{}.debug", &id[2..])
    }

    /// `profctl symbolize -e ARGUMENTS`, with each frame on a line.
    #[track_caller]
    pub(crate) fn symbolize(&self, arguments: &str, address: u64) -> Run {
        self.succeed(&format!("profctl symbolize -fipsC -e {arguments} {address:x}"))
    }

    /// Asserts that `mark` of `app` gets its whole chain, without a warning.
    #[track_caller]
    pub(crate) fn assert_whole_chain(&self, arguments: &str) {
        let run = self.symbolize(arguments, self.address("app", "mark"));
        assert_eq!((run.stdout, run.stderr), (whole_chain(), String::new()), "{arguments}");
    }

    /// Asserts that `mark` of `app` gets this answer, and gives the run for its warnings.
    #[track_caller]
    pub(crate) fn assert_mark(&self, arguments: &str, expected: &str) -> Run {
        let run = self.symbolize(arguments, self.address("app", "mark"));
        assert_eq!(run.stdout, expected, "{arguments}\n{}", run.stderr);
        run
    }

    pub(crate) fn cache_options(&self) -> CacheOptions {
        CacheOptions { debuginfod_urls: Vec::new(), ..CacheOptions::new(self.path("cache")) }
    }

    pub(crate) fn cache(&self) -> Cache {
        open_cache(self.cache_options())
    }
}

pub(crate) fn open_cache(options: CacheOptions) -> Cache {
    Cache::open(options).unwrap().with_worker(PROFCTL)
}

pub(crate) fn names(index: &Index, address: u64) -> Vec<&str> {
    index.lookup(LinkAddress(address)).map(|frame| frame.name).collect()
}

#[track_caller]
pub(crate) fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16)
        .unwrap_or_else(|_| panic!("{text:?} is not hex"))
}

/// What [`Scratch::symbolize`] prints for an address without a name.
pub(crate) const NO_NAME: &str = "?? ??:0\n";
/// What it prints for `mark` from a symbol table alone.
pub(crate) const SYMBOL_ONLY: &str = "outer at ??:?\n";

/// What it prints for `mark` in `chain.c`.
pub(crate) fn whole_chain() -> String {
    chain(&[
        ("leaf", "chain.h", "in leaf"),
        ("middle", "chain.c", "in middle"),
        ("outer", "chain.c", "in outer"),
    ])
}

/// What it prints for frames given as function, source file, and the comment on the line.
pub(crate) fn chain(frames: &[(&str, &str, &str)]) -> String {
    let frame = |(function, file, comment): &(&str, &str, &str)| {
        let source = fs::read_to_string(Path::new(SOURCES).join(file)).unwrap();
        let line = source.lines().position(|line| line.ends_with(&format!("/* {comment} */")));
        format!("{function} at {file}:{}\n", line.unwrap() + 1)
    };
    frames.iter().map(frame).collect::<Vec<_>>().join(" (inlined by) ")
}
