//! A PID and mount namespace with a scratch directory.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::{fd::AsFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
};

use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};
use tempfile::TempDir;

use crate::{Finished, Running, built, project_path, run, skip, tool};

/// The namespace's first process. It reaps orphans, and takes all others with it when its input closes.
const INIT: &str = "mount -t tmpfs -o mode=755 run /run && echo ready && cat; exit";

/// Processes started through it see only each other, and have an empty `/run`.
pub struct World {
    init: Running,
    directory: TempDir,
}

impl World {
    /// `None`, with the reason printed, without root or without one of `tools`.
    pub fn new(tools: &[&str]) -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            return skip("sampling needs root");
        }
        tools.iter().try_for_each(|name| tool(name).map(drop))?;
        let directory = tempfile::Builder::new().prefix("profd-test").tempdir().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
        let mut unshare = Command::new(tool("unshare")?);
        unshare.args(["--pid", "--fork", "--mount-proc", "--kill-child", "bash", "-c", INIT]);
        let init = Running::spawn(unshare.stdin(Stdio::piped()));
        init.wait_for("ready");
        Some(Self { init, directory })
    }

    /// A path in the scratch directory, which is also where commands run.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Builds `output` from a file in `tests/workloads`. Flags follow the source, so they may name libraries.
    pub fn compile(&self, compiler: &str, source: &str, output: &str, flags: &[&str]) -> PathBuf {
        let mut command = Command::new(compiler);
        command.arg(project_path("tests/workloads").join(source)).arg("-o").arg(output).args(flags);
        run(command.current_dir(self.path(""))).ok();
        self.path(output)
    }

    /// Builds C as distributions do: optimized, and without frame pointers.
    pub fn gcc(&self, source: &str, output: &str, flags: &[&str]) -> PathBuf {
        self.compile(
            "gcc",
            source,
            output,
            &[&["-O2", "-g", "-fomit-frame-pointer"], flags].concat(),
        )
    }

    /// Starts a command inside.
    pub fn spawn(&self, command: &mut Command) -> Running {
        if command.get_current_dir().is_none() {
            command.current_dir(self.path(""));
        }
        command.env_remove("DEBUGINFOD_URLS");
        Running::start(command, |command| {
            thread::scope(|scope| scope.spawn(|| self.enter(command)).join().unwrap())
        })
    }

    /// Runs a program inside, to its end.
    pub fn run(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Finished {
        self.spawn(Command::new(program).args(arguments)).finish()
    }

    /// Runs a bash script inside, which has to succeed.
    pub fn script(&self, script: &str) -> Finished {
        self.start(script).finish().ok()
    }

    /// Starts a bash script inside. Its `profctl` is that of [`Self::profctl`].
    pub fn start(&self, script: &str) -> Running {
        let script = format!(
            "profctl() {{ PROFCTL_CACHE_DIR='{}' '{}' \"$@\"; }}\n{script}",
            self.path("cache").display(),
            built("profctl").display()
        );
        self.spawn(Command::new("bash").args(["-euo", "pipefail", "-c", &script]))
    }

    /// `profctl`, with its cache in the scratch directory.
    pub fn profctl_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(built("profctl"));
        command.args(arguments).env("PROFCTL_CACHE_DIR", self.path("cache"));
        command
    }

    /// Runs `profctl` inside, to its end.
    pub fn profctl(&self, arguments: &[&str]) -> Finished {
        self.spawn(&mut self.profctl_command(arguments)).finish()
    }

    /// Moves the calling thread for good, so that must be a spare one.
    #[allow(unsafe_code, reason = "rustix has no safe `unshare`")]
    fn enter(&self, command: &mut Command) -> std::io::Result<Child> {
        let namespace = |name| File::open(format!("/proc/{}/ns/{name}", self.init.id()));
        let namespaces = [namespace("pid_for_children")?, namespace("mnt")?];
        // SAFETY: only unsharing the table of descriptors is unsafe.
        unsafe { unshare_unsafe(UnshareFlags::FS) }?;
        for namespace in namespaces {
            move_into_link_name_space(namespace.as_fd(), None)?;
        }
        command.spawn()
    }
}
