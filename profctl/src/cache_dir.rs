//! Where indexes of binaries are kept.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};

#[derive(clap::Args)]
pub(crate) struct CacheDir {
    /// Where indexes of binaries are kept [default: /var/cache/profd for root, else ~/.cache/profd]
    #[arg(long, env = "PROFCTL_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

impl CacheDir {
    pub(crate) fn path(&self) -> Result<PathBuf> {
        if let Some(chosen) = &self.cache_dir {
            return Ok(chosen.clone());
        }
        // Under `sudo -E`, HOME is the caller's, and files of root's do not belong there.
        if rustix::process::geteuid().is_root() {
            return Ok("/var/cache/profd".into());
        }
        let xdg =
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let base = xdg.or_else(|| Some(env::home_dir()?.join(".cache")));
        Ok(base
            .context("there is no home directory for the cache; pass --cache-dir")?
            .join("profd"))
    }
}
