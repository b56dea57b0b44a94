//! Running programs, and looking at what they did.

#[path = "../../../tests/src/skipped.rs"]
mod skipped;

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Output, Stdio},
    thread,
    time::{Duration, Instant},
};

use profd_profile::Profile;
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const PROFCTL: &str = env!("CARGO_BIN_EXE_profctl");
pub(crate) const NOBODY: u32 = 65534;

/// A directory to work in. Its commands can reach no daemon but one on its own socket.
pub(crate) struct Place(TempDir);

impl Place {
    pub(crate) fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
        Self(directory)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn target(&self) -> String {
        format!("unix:{}", self.path("socket").display())
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn profile(&self, name: &str) -> Profile {
        Profile::from_pprof(&fs::read(self.path(name)).unwrap()).unwrap()
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).stdin(Stdio::null());
        command.env("PROFCTL_TARGET", self.target()).env("PROFCTL_CACHE_DIR", self.path("cache"));
        command.env("TZ", "UTC").env("LC_ALL", "C.UTF-8").env("PROFCTL", PROFCTL);
        for variable in
            ["SUDO_UID", "SUDO_GID", "NO_COLOR", "DEBUGINFOD_URLS", "PROFCTL_TIMEOUT", "TMUX"]
        {
            command.env_remove(variable);
        }
        command
    }

    /// Runs `profctl` with these arguments, as a shell reads them.
    pub(crate) fn profctl(&self, arguments: &str) -> Ran {
        self.shell(&format!("\"$PROFCTL\" {arguments}"))
    }

    pub(crate) fn shell(&self, script: &str) -> Ran {
        self.command("bash").args(["-o", "pipefail", "-c", script]).output().unwrap().into()
    }
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        Self { code: status.code(), stdout, stderr }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn prints(&self, text: &str) -> &Self {
        assert!(
            squeezed(&self.stdout).contains(text),
            "no {text:?} in\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// It gave one error, with all these words, and no result.
    #[track_caller]
    pub(crate) fn fails(&self, code: i32, words: &[&str]) {
        for word in words {
            self.exits(code).says(word);
        }
        let errors = self.stderr.lines().filter(|line| line.starts_with("error: ")).count();
        assert_eq!((errors, &*self.stdout), (1, ""), "{self:#?}");
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.exits(0).stdout).unwrap()
    }
}

/// With one blank between the words of each line, and none around them.
pub(crate) fn squeezed(text: &str) -> String {
    let line = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    text.lines().map(line).collect()
}

/// Whether a test can run. Under CI it must.
#[track_caller]
pub(crate) fn can(is_met: bool, need: &str) -> bool {
    if !is_met {
        skipped::skip(&format!("needs {need}"));
    }
    is_met
}

#[track_caller]
pub(crate) fn has_tool(name: &str) -> bool {
    can(env::split_paths(&env::var_os("PATH").unwrap()).any(|it| it.join(name).is_file()), name)
}

#[track_caller]
pub(crate) fn is_root() -> bool {
    can(rustix::process::geteuid().is_root(), "root")
}

pub(crate) fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > Duration::from_secs(30) {
            return false;
        }
        thread::sleep(Duration::from_millis(30));
    }
    true
}
