//! The user on whose behalf root acts.

use std::{
    env,
    ffi::{CStr, CString, OsString},
    fs,
    os::unix::ffi::OsStringExt,
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, Result, bail};
use nix::unistd::{self, Gid, Uid};

use crate::console::UsageError;

/// Runs COMMAND and owns the output.
#[derive(Clone)]
pub(crate) struct User {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// Containers often run under ids that have no account.
    account: Option<unistd::User>,
}

impl User {
    /// Whoever made us root through sudo.
    pub(crate) fn behind_sudo() -> Option<Self> {
        let id = |variable| env::var(variable).ok()?.parse::<u32>().ok();
        let uid = id("SUDO_UID").filter(|_| Uid::effective().is_root())?;
        let user = Self::with_uid(uid);
        Some(Self { gid: id("SUDO_GID").unwrap_or(user.gid), ..user })
    }

    /// The user with this name or number. `None` if that is who we are already.
    pub(crate) fn named(name: &str) -> Result<Option<Self>> {
        let account = unistd::User::from_name(name)
            .with_context(|| format!("cannot look up the user {name}"))?;
        let Some(uid) = account.map(|account| account.uid.as_raw()).or_else(|| name.parse().ok())
        else {
            bail!(UsageError(format!(
                "there is no user {name}; give --user a login name or a number"
            )));
        };
        match Uid::effective() {
            own if own.as_raw() == uid => Ok(None),
            own if own.is_root() => Ok(Some(Self::with_uid(uid))),
            _ => bail!("only root can act as {name}; run this under sudo, or leave out --user"),
        }
    }

    pub(crate) fn current() -> Self {
        Self::with_uid(Uid::effective().as_raw())
    }

    fn with_uid(uid: u32) -> Self {
        let account = unistd::User::from_uid(Uid::from_raw(uid)).ok().flatten();
        Self { uid, gid: account.as_ref().map_or(uid, |account| account.gid.as_raw()), account }
    }

    pub(crate) fn home(&self) -> Option<PathBuf> {
        self.account.as_ref().map(|account| account.dir.clone())
    }

    /// The groups that a login would give.
    pub(crate) fn groups(&self) -> Result<Vec<u32>> {
        let Some(account) = &self.account else { return Ok(vec![self.gid]) };
        group_list(&CString::new(&*account.name)?, account.gid)
            .with_context(|| format!("cannot look up the groups of {}", account.name))
    }

    /// Undoes what sudo did to the variables that say who and where one is.
    pub(crate) fn set_environment(&self, command: &mut Command) {
        for variable in ["SUDO_COMMAND", "SUDO_GID", "SUDO_HOME", "SUDO_UID", "SUDO_USER", "MAIL"] {
            command.env_remove(variable);
        }
        match &self.account {
            Some(unistd::User { name, dir, shell, .. }) => {
                command.env("HOME", dir).env("SHELL", shell).env("USER", name).env("LOGNAME", name)
            }
            None => command.env("HOME", "/").env_remove("USER").env_remove("LOGNAME"),
        };
        if Self::behind_sudo().is_some_and(|caller| caller.uid == self.uid) {
            command.envs(path_before_sudo().map(|path| ("PATH", path)));
        }
    }
}

#[cfg(target_os = "linux")]
fn group_list(name: &CStr, primary: Gid) -> Result<Vec<u32>> {
    Ok(unistd::getgrouplist(name, primary)?.into_iter().map(Gid::as_raw).collect())
}

/// The first 16, since a process can have no more.
#[cfg(target_os = "macos")]
#[expect(unsafe_code, reason = "nix leaves this call out on macOS")]
fn group_list(name: &CStr, primary: Gid) -> Result<Vec<u32>> {
    let (mut groups, mut count, primary) = ([0; 16], 16, primary.as_raw().cast_signed());
    // SAFETY: `name` ends in a NUL, and `groups` has room for `count` ids.
    unsafe { libc::getgrouplist(name.as_ptr(), primary, groups.as_mut_ptr(), &raw mut count) };
    Ok(groups.into_iter().take(count.try_into()?).map(i32::cast_unsigned).collect())
}

/// sudo replaces PATH, but its own process still has the one that it was called with.
fn path_before_sudo() -> Option<OsString> {
    let status = |pid: &str, field: &str| {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| Some(line.strip_prefix(field)?.trim().to_owned()))
    };
    let sudo =
        std::iter::successors(status("self", "PPid:"), |pid| status(pid, "PPid:")).find(|pid| {
            status(pid, "Name:").is_some_and(|name| matches!(&*name, "sudo" | "sudo-rs"))
        })?;
    let environment = fs::read(format!("/proc/{sudo}/environ")).ok()?;
    let path =
        environment.split(|&byte| byte == 0).find_map(|entry| entry.strip_prefix(b"PATH="))?;
    Some(OsString::from_vec(path.to_vec()))
}
