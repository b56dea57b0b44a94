//! Where indexes of binaries are kept.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use profd::CACHE_DIR;

const IN_HOME: &str = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };

#[derive(clap::Args)]
pub(crate) struct CacheDir {
    #[arg(help = format!(
        "Where indexes of binaries are kept [default: {CACHE_DIR} for root, else ~/{IN_HOME}/profd]"
    ))]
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
            return Ok(CACHE_DIR.into());
        }
        let xdg =
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let base = xdg.or_else(|| Some(env::home_dir()?.join(IN_HOME)));
        Ok(base
            .context("there is no home directory for the cache; pass --cache-dir")?
            .join("profd"))
    }
}
