//! Looking into the cache directory, and emptying it.

use std::io::ErrorKind;
use std::time::SystemTime;

use crate::cache::Cache;
use crate::error::{Context, Error};
use crate::index::Summary;
use crate::store::{Entry, Kind};

/// One file of the cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CacheEntry {
    /// `index`, `layout`, `identity`, `download`, `miss` or `partial`.
    pub kind: &'static str,
    /// The room that it takes on disk, in bytes.
    pub size: u64,
    /// When it was written or last read.
    pub last_used: SystemTime,
    /// Of the binary, for an index or module info that is intact.
    pub build_id: Option<String>,
    /// Where the binary was when it was indexed, for an index that is intact.
    pub path: Option<String>,
}

impl Cache {
    /// The files of the cache, most recently used first.
    pub fn entries(&self) -> Result<Vec<CacheEntry>, Error> {
        let mut files = self.store.files().to("list the cache")?;
        files.sort_by_key(|file| std::cmp::Reverse(file.last_used));
        let entries = files.into_iter().map(|file| {
            let (build_id, path) = match file.kind {
                Kind::Index => Entry::<Summary>::summary_at(&file.path)
                    .map(|summary| (summary.build_id, summary.path))
                    .ok()
                    .unzip(),
                Kind::ModuleInfo => (Entry::summary_at(&file.path).ok(), None),
                _ => (None, None),
            };
            CacheEntry {
                kind: file.kind.extension(),
                size: file.size,
                last_used: file.last_used,
                build_id,
                path,
            }
        });
        Ok(entries.collect())
    }

    /// Removes the cache's files and no others, and gives the bytes freed. Indexes in use stay valid.
    pub fn clear(&self) -> Result<u64, Error> {
        let mut freed = 0;
        for file in self.store.files().to("list the cache")? {
            match std::fs::remove_file(&file.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                result => result.to(format!("remove {}", file.path.display()))?,
            }
            freed += file.size;
        }
        Ok(freed)
    }
}
