//! Using files with the rights of whoever called sudo, who may have chosen the path or put links on it.

use std::{env, io, path::Path, thread};

use crate::user::User;

/// Runs `act` as the caller of sudo, if there is one.
pub(crate) fn as_caller<T: Send>(act: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let Some(caller) = caller() else { return act() };
    // Credentials belong to a thread, and this one ends without getting root's back.
    let as_caller = || become_user(&caller).and_then(|()| act());
    let outcome = thread::scope(|scope| scope.spawn(as_caller).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(|error| {
        if error.kind() != io::ErrorKind::PermissionDenied {
            return error;
        }
        let reason = format!("{error}: under sudo, output is written as user {}", caller.uid);
        io::Error::new(error.kind(), reason)
    })
}

fn caller() -> Option<User> {
    let is_in_root_shell = env::var("SUDO_COMMAND").is_ok_and(|command| opens_a_shell(&command));
    User::behind_sudo().filter(|caller| caller.uid != 0 && !is_in_root_shell)
}

/// After `sudo -i` or `sudo su` the variables still name the caller, who now is root in any case.
fn opens_a_shell(command: &str) -> bool {
    let mut words = command.split(' ');
    let program = words.next().and_then(|path| Path::new(path).file_name()?.to_str());
    let shells = ["su", "sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh"];
    program.is_some_and(|program| shells.contains(&program))
        && words.all(|word| ["-", "-i", "-l", "--login", "root"].contains(&word))
}

/// The real ids stay root's, so that the user cannot send this thread a signal.
#[cfg(target_os = "linux")]
fn become_user(user: &User) -> io::Result<()> {
    use rustix::thread::{Gid, Uid, set_thread_groups, set_thread_res_gid, set_thread_res_uid};
    let groups = user.groups().map_err(io::Error::other)?;
    set_thread_groups(&groups.into_iter().map(Gid::from_raw).collect::<Vec<_>>())?;
    set_thread_res_gid(None, Gid::from_raw(user.gid), None)?;
    Ok(set_thread_res_uid(None, Uid::from_raw(user.uid), None)?)
}

#[cfg(target_os = "macos")]
#[expect(unsafe_code, reason = "no crate wraps this call")]
fn become_user(user: &User) -> io::Result<()> {
    // SAFETY: this is its declaration in <unistd.h>, and it takes no pointer.
    unsafe extern "C" {
        safe fn pthread_setugid_np(uid: libc::uid_t, gid: libc::gid_t) -> libc::c_int;
    }
    if pthread_setugid_np(user.uid, user.gid) == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_interactive_shell_makes_the_caller_root() {
        assert!(
            ["/bin/bash", "/usr/bin/su -", "/bin/su - root", "/bin/zsh -l"].map(opens_a_shell)
                == [true; 4]
        );
        for command in
            ["", "/usr/bin/profctl record", "/bin/sh wrapper", "/bin/bash -c x", "/opt/record.sh"]
        {
            assert!(!opens_a_shell(command), "{command}");
        }
    }
}
