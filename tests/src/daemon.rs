//! A running `profd`.

use std::{ffi::OsString, fs, process::Command};

use profd_profile::Profile;
use rustix::process::Signal;
use serde_json::Value;

use crate::{FREQUENCY, Finished, Running, World, process::eventually};

/// It keeps its state and cache in its world's directory, so a second start finds them.
pub struct Daemon<'a> {
    world: &'a World,
    /// The process itself.
    pub process: Running,
}

impl<'a> Daemon<'a> {
    /// What `command` says of a variable, also that it is unset, stands.
    pub(crate) fn start(world: &'a World, command: &mut Command) -> Self {
        let usual: [(_, OsString); 4] = [
            ("PROFD_CONFIG", "/dev/null".into()),
            ("PROFD_FREQUENCY", FREQUENCY.to_string().into()),
            ("PROFD_STATE_DIR", world.path("state").into()),
            ("PROFD_CACHE_DIR", world.path("cache").into()),
        ];
        for (name, value) in usual {
            if command.get_envs().all(|(given, _)| given != name) {
                command.env(name, value);
            }
        }
        let process = world.spawn(command);
        process.wait_for("listening on");
        Self { world, process }
    }

    /// Its default socket, as reached from outside the world.
    pub fn socket(&self) -> String {
        format!("/proc/{}/root/run/profd/profd.sock", self.process.id())
    }

    /// Runs `profctl` from outside the world, where it gets no samples of its own.
    fn ask(&self, arguments: &[&str]) -> Finished {
        let mut command = self.world.profctl_command(arguments);
        let target = format!("unix:{}", self.socket());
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
