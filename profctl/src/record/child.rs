//! Running COMMAND so that not even its first instruction is missed.

use std::{
    ffi::{CStr, OsString},
    io::{self, Read, Write},
    os::{
        fd::AsRawFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
};

use anyhow::{Context, Result, anyhow};
use profd_profile::{Matcher, Operator};
use tokio::{process::Child, task::JoinHandle};

use crate::user::User;

/// A held process's `comm`, by which a recording leaves out its wait.
const NAME: &CStr = c"profctl-held";

/// A process that has been forked and waits before its exec. Dropped, it exits without one.
pub(super) struct HeldChild {
    pub(super) pid: u32,
    program: String,
    gate: UnixStream,
    /// `spawn` returns only after the exec.
    spawning: JoinHandle<io::Result<Child>>,
}

impl HeldChild {
    pub(super) async fn fork(
        words: &[OsString],
        user: Option<&User>,
        stdout_is_taken: bool,
    ) -> Result<Self> {
        let program = words[0].to_string_lossy().into_owned();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        if stdout_is_taken {
            command.stdout(io::stderr());
        }
        if let Some(user) = user {
            user.set_environment(&mut command);
            become_user(&mut command, user)?;
        }
        let mut gate = hold(&mut command)?;
        let spawning =
            tokio::task::spawn_blocking(|| tokio::process::Command::from(command).spawn());
        let mut pid = [0; 4];
        if let Err(error) = gate.read_exact(&mut pid) {
            return Err(cannot_run(&program, &spawning.await?.err().unwrap_or(error)));
        }
        Ok(Self { pid: u32::from_ne_bytes(pid), program, gate, spawning })
    }

    /// Takes the process from its exec on.
    pub(super) fn once_released() -> Result<Matcher> {
        Ok(Matcher::new("comm", Operator::NotEqual, vec![NAME.to_str()?.to_owned()])?)
    }

    pub(super) async fn release(mut self) -> Result<Child> {
        self.gate
            .write_all(&[1])
            .map_err(|_| anyhow!("{} was killed before it could start", self.program))?;
        self.spawning.await?.map_err(|error| cannot_run(&self.program, &error))
    }
}

fn cannot_run(program: &str, cause: &io::Error) -> anyhow::Error {
    let advice = match cause.kind() {
        io::ErrorKind::NotFound if program.contains(' ') => {
            "; give its arguments as separate words"
        }
        io::ErrorKind::NotFound if program.contains('/') => {
            "; check the path, and the interpreter of a script"
        }
        io::ErrorKind::NotFound => "; check the name, or give its path",
        io::ErrorKind::PermissionDenied => {
            "; check that the user may execute it, or choose one with --user"
        }
        _ => "",
    };
    anyhow!("cannot run {program}: {cause}{advice}")
}

/// Makes the child send its pid through the returned socket, and wait for a byte.
#[expect(unsafe_code, reason = "only `pre_exec` runs code between fork and exec")]
fn hold(command: &mut Command) -> Result<UnixStream> {
    let (ours, mut theirs) = UnixStream::pair().context("cannot create a socket")?;
    let inherited = ours.as_raw_fd();
    // SAFETY: The closure makes only async-signal-safe system calls and does not allocate.
    // `inherited` is open at the fork, because the caller holds `ours` until the pid has come, and
    // the child's copy has no other user.
    unsafe {
        command.pre_exec(move || {
            libc::close(inherited);
            #[cfg(target_os = "linux")]
            rustix::thread::set_name(NAME)?;
            theirs.write_all(&std::process::id().to_ne_bytes())?;
            if theirs.read_exact(&mut [0]).is_err() {
                libc::_exit(1);
            }
            Ok(())
        });
    }
    Ok(ours)
}

#[expect(unsafe_code, reason = "`Command` cannot set supplementary groups")]
pub(super) fn become_user(command: &mut Command, user: &User) -> Result<()> {
    let (uid, gid, groups) = (user.uid, user.gid, user.groups()?);
    #[allow(clippy::useless_conversion, reason = "the type differs between systems")]
    let count = groups.len().try_into()?;
    // SAFETY: The closure makes three system calls and does not allocate. `groups` holds `count` ids.
    unsafe {
        command.pre_exec(move || {
            let changed = libc::setgroups(count, groups.as_ptr()) == 0
                && libc::setgid(gid) == 0
                && libc::setuid(uid) == 0;
            if changed { Ok(()) } else { Err(io::Error::last_os_error()) }
        });
    }
    Ok(())
}
