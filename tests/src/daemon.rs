//! A running `profd`.

use std::{fs, process::Command};

use profd_profile::Profile;
use rustix::process::Signal;
use serde_json::Value;

use crate::{FREQUENCY, Finished, Running, World, built, process::eventually};

/// It keeps its state and cache in its world's directory, so a second start finds them.
pub struct Daemon<'a> {
    world: &'a World,
    /// The process itself.
    pub process: Running,
}

impl<'a> Daemon<'a> {
    pub(crate) fn start(world: &'a World, arguments: &[&str]) -> Self {
        let mut command = Command::new(built("profd"));
        command
            .args(arguments)
            .env("PROFD_CONFIG", "/dev/null")
            .env("PROFD_FREQUENCY", FREQUENCY.to_string());
        command
            .env("PROFD_STATE_DIR", world.path("state"))
            .env("PROFD_CACHE_DIR", world.path("cache"));
        let process = world.spawn(&mut command);
        process.wait_for("listening on");
        Self { world, process }
    }

    /// Runs `profctl` from outside the world, where it gets no samples of its own.
    fn ask(&self, arguments: &[&str]) -> Finished {
        let mut command = self.world.profctl_command(arguments);
        let target = format!("unix:/proc/{}/root/run/profd/profd.sock", self.process.id());
        command.env("PROFCTL_TARGET", target).current_dir(self.world.path(""));
        Running::start(&mut command, Command::spawn).finish().ok()
    }

    /// What `profctl status --json` prints.
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.ask(&["status", "--json"]).stdout).unwrap()
    }

    /// A number in the status, such as `/samples/lost`.
    pub fn counter(&self, pointer: &str) -> u64 {
        self.status().pointer(pointer).and_then(Value::as_u64).unwrap()
    }

    /// All that it has sampled so far, once every frame is named. `selection` is like `["--comm", "xz"]`.
    pub fn profile(&self, selection: &[&str]) -> Profile {
        let query =
            [&["query", "--since", "1h", "--timeout", "5m", "-o", "query.pb.gz"], selection]
                .concat();
        eventually("names", || (!self.ask(&query).stderr.contains("being indexed")).then_some(()));
        Profile::from_pprof(&fs::read(self.world.path("query.pb.gz")).unwrap()).unwrap()
    }

    /// Sends SIGTERM, and waits for the end.
    pub fn stop(self) -> Finished {
        self.process.signal(Signal::TERM);
        self.process.finish()
    }
}
