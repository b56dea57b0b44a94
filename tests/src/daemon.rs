//! A running `profd`.

use std::{ffi::OsString, fs, process::Command, thread::sleep, time::Duration};

use profd_profile::Profile;
use rustix::process::Signal;
use serde_json::Value;

use crate::{FREQUENCY, Finished, Running, World, built, eventually, read_profile, run};

/// It keeps its state and cache in its world's directory, so a second start finds them.
pub struct Daemon<'a> {
    world: &'a World,
    /// The process itself.
    pub process: Running,
}

/// What a daemon used and did in some time. The eBPF figures need the kernel's statistics on.
#[allow(missing_docs, reason = "they are named after the status")]
pub struct Spent {
    pub ebpf_seconds: f64,
    /// The daemon's and its workers'.
    pub process_seconds: f64,
    pub ticks: f64,
    pub samples: f64,
}

impl Spent {
    /// All CPU time.
    pub fn seconds(&self) -> f64 {
        self.ebpf_seconds + self.process_seconds
    }
}

impl World {
    /// Starts `profd` on its default socket at [`FREQUENCY`], and waits until it samples.
    pub fn daemon(&self, arguments: &[&str]) -> Daemon<'_> {
        self.daemon_from(Command::new(built("profd")).args(arguments))
    }

    /// Like [`Self::daemon`], at the rate that it has when nobody asks for one.
    pub fn usual_daemon(&self) -> Daemon<'_> {
        self.daemon_from(Command::new(built("profd")).env_remove("PROFD_FREQUENCY"))
    }

    /// Like [`Self::daemon`], for a command that ends up as `profd`.
    pub fn daemon_from(&self, command: &mut Command) -> Daemon<'_> {
        Daemon::start(self, command)
    }
}

impl<'a> Daemon<'a> {
    /// What `command` says of a variable, also that it is unset, stands.
    fn start(world: &'a World, command: &mut Command) -> Self {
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

    /// That socket as a client's target.
    pub fn target(&self) -> String {
        format!("unix:{}", self.socket())
    }

    /// Runs `profctl` from outside the world, where it gets no samples of its own.
    fn ask(&self, arguments: &[&str]) -> Finished {
        let mut command = self.world.profctl_command(arguments);
        command.env("PROFCTL_TARGET", self.target()).current_dir(self.world.path(""));
        run(&mut command).ok()
    }

    /// What `profctl status --json` prints.
    pub fn status(&self) -> Value {
        self.ask(&["status", "--json"]).json()
    }

    /// A number in the status, such as `/samples/lost`.
    pub fn counter(&self, pointer: &str) -> u64 {
        self.status().pointer(pointer).and_then(Value::as_u64).unwrap()
    }

    /// Waits for that long. The cost includes one answer to `status`.
    pub fn spent_in(&self, time: Duration) -> Spent {
        self.spent_during(|| sleep(time))
    }

    /// Like [`Self::spent_in`], for as long as `work` takes.
    pub fn spent_during(&self, work: impl FnOnce()) -> Spent {
        let before = self.status();
        work();
        let after = self.status();
        let growth = |pointer: &str| {
            let [before, after] =
                [&before, &after].map(|it| it.pointer(pointer).unwrap().as_f64().unwrap());
            after - before
        };
        Spent {
            ebpf_seconds: growth("/overhead/ebpf_time_seconds"),
            process_seconds: growth("/overhead/daemon_cpu_seconds")
                + growth("/overhead/worker_cpu_seconds"),
            ticks: growth("/overhead/ebpf_runs"),
            samples: growth("/samples/total"),
        }
    }

    /// All that it has sampled so far, once every frame is named. `selection` is like `["--comm", "xz"]`.
    pub fn profile(&self, selection: &[&str]) -> Profile {
        let query =
            [&["query", "--since", "1h", "--timeout", "5m", "-o", "query.pb.gz"], selection]
                .concat();
        eventually("names", || (!self.ask(&query).stderr.contains("being indexed")).then_some(()));
        read_profile(self.world.path("query.pb.gz"))
    }

    /// Rewrites `profd.toml`, has it read again, and waits until the status shows that.
    pub fn reload(&self, settings: &str, is_applied: impl Fn(&Value) -> bool) {
        fs::write(self.world.path("profd.toml"), settings).unwrap();
        self.process.signal(Signal::HUP);
        eventually("the new settings", || is_applied(&self.status()).then_some(()));
    }

    /// Sends SIGTERM, and waits for the end.
    pub fn stop(self) -> Finished {
        self.process.signal(Signal::TERM);
        self.process.finish()
    }
}
