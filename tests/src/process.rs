//! A child process, and what it printed.

use std::{
    fs, io,
    process::{Child, Command, ExitStatus},
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_mins(10);

/// Killed when it is dropped.
pub struct Running {
    child: Child,
    name: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// How a process ended, and what it printed.
#[derive(Debug)]
#[allow(missing_docs, reason = "they are named after a process's parts")]
pub struct Finished {
    pub name: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Polls until `check` gives something.
pub fn eventually<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    within(PATIENCE, what, check)
}

fn within<T>(patience: Duration, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(start.elapsed() < patience, "gave up waiting for {what}");
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}

/// Runs a command outside any world, to its end.
pub fn run(command: &mut Command) -> Finished {
    Running::spawn(command).finish()
}

/// Runs curl past any proxy. An HTTP error fails it, and is printed all the same.
pub fn curl(arguments: &[&str]) -> Finished {
    run(Command::new("curl").args(["-sS", "--noproxy", "*", "--fail-with-body"]).args(arguments))
}

impl Running {
    /// Starts a command outside any world.
    pub fn spawn(command: &mut Command) -> Self {
        Self::start(command, Command::spawn)
    }

    pub(crate) fn start(
        command: &mut Command,
        spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
    ) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        // Many processes may write at once.
        let append = |file| fs::OpenOptions::new().append(true).open(file).unwrap();
        command.stdout(append(&stdout)).stderr(append(&stderr));
        let name = format!("{command:?}");
        let child = spawn(command).unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { child, name, stdout, stderr }
    }

    /// Its pid as the test sees it.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its pid inside its world.
    pub fn inner_pid(&self) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let pids = status.lines().find(|line| line.starts_with("NSpid:")).unwrap();
        pids.split_whitespace().last().unwrap().to_owned()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until it has printed `text`, and gives all that it has printed. With an empty one,
    /// checks that it still runs.
    pub fn wait_for(&self, text: &str) -> String {
        eventually(&format!("{text:?} from {}", self.name), || {
            let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
            let has_ended = status.contains("State:\tZ") && status.contains("Threads:\t1\n");
            let printed = read(&self.stdout) + &read(&self.stderr);
            assert!(
                !has_ended || !text.is_empty() && printed.contains(text),
                "{} ended:\n{printed}",
                self.name
            );
            printed.contains(text).then_some(printed)
        })
    }

    /// Waits for a line with `text`, and gives the rest of it.
    pub fn word_after(&self, text: &str) -> String {
        eventually(text, || {
            Some(self.wait_for(text).split_once(text)?.1.split_once('\n')?.0.to_owned())
        })
    }

    /// Its own, and that of the children that it has waited for.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        let ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(4);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }

    /// Waits for its end.
    pub fn finish(self) -> Finished {
        self.finish_within(PATIENCE)
    }

    pub(crate) fn finish_within(mut self, patience: Duration) -> Finished {
        let status = within(patience, &self.name, || self.child.try_wait().unwrap());
        Finished {
            name: self.name.clone(),
            status,
            stdout: read(&self.stdout),
            stderr: read(&self.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

impl Finished {
    /// Checks that it succeeded.
    #[track_caller]
    #[allow(clippy::return_self_not_must_use, reason = "the check may be all that is wanted")]
    pub fn ok(self) -> Self {
        assert!(
            self.status.success(),
            "{}: {}\n{}\n{}",
            self.name,
            self.status,
            self.stdout,
            self.stderr
        );
        self
    }

    /// Checks that it failed with `code`, and that its message has each of `words`.
    #[track_caller]
    pub fn fails(&self, code: i32, words: &[&str]) {
        assert_eq!(self.status.code(), Some(code), "{self:#?}");
        assert!(
            words.iter().all(|word| self.stderr.contains(word)),
            "expected {words:?} in {self:#?}"
        );
    }

    /// Its standard output, which has to be JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// The CPU time that a workload spent in `function`: the sum of its lines `FUNCTION NANOSECONDS`.
    pub fn time_in(&self, function: &str) -> Duration {
        let lines =
            self.stdout.lines().filter_map(|line| line.strip_prefix(function)?.strip_prefix(' '));
        lines.map(|nanoseconds| Duration::from_nanos(nanoseconds.parse().unwrap())).sum()
    }
}
