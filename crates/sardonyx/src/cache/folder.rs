//! What the cache's folder holds, and keeping that within its limit.
//!
//! ```text
//! KEY.model/name        the model's path; its time is that of the last use
//! KEY.model/KEY.packed  one packed weight
//! KEY.file              the hash of the contents of one of a model's files
//! .unfinished-*         a file that is being written, or whose writer was killed
//! ```
//!
//! Nothing with any other name is counted or removed.

use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sardonyx_ir::ConstantId;

use super::CachedModel;

pub(super) const MODEL: &str = "model";
pub(super) const PACKED: &str = "packed";
pub(super) const FILE: &str = "file";
pub(super) const NAME: &str = "name";
pub(super) const UNFINISHED: &str = ".unfinished-";

/// No writer takes this long over one file.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// The path of what is kept in `folder` under a key.
pub(super) fn path_of(folder: &Path, key: ConstantId, kind: &str) -> PathBuf {
    folder.join(format!("{:032x}.{kind}", key.number()))
}

/// The key in the name of a file of this kind.
pub(super) fn key_of(name: &str, kind: &str) -> Option<ConstantId> {
    let (key, _) = name.split_once('.').filter(|&(key, own)| own == kind && key.len() == 32)?;
    u128::from_str_radix(key, 16).ok().map(ConstantId::from_number)
}

fn is_kind(name: &str, kind: &str) -> bool {
    key_of(name, kind).is_some()
}

/// What a file takes up on a usual disk.
pub(super) fn footprint(len: u64) -> u64 {
    len.next_multiple_of(4096)
}

/// What is removed as one: a model's folder, or a single file.
pub(super) struct Item {
    pub path: PathBuf,
    pub bytes: u64,
    last_used: SystemTime,
    /// The files in it, if it is a folder.
    files: Option<Vec<Item>>,
}

/// The items of `folder` whose names are `wanted`. One that vanishes meanwhile is left out.
fn items(folder: &Path, wanted: fn(&str) -> bool) -> io::Result<Vec<Item>> {
    let describe = |entry: DirEntry| {
        let name =
            entry.file_name().into_string().ok().filter(|own| own.starts_with(UNFINISHED) || wanted(own))?;
        let (path, metadata) = (entry.path(), entry.metadata().ok()?);
        let changed = metadata.modified().ok()?;
        if !metadata.is_dir() {
            return Some(Item { path, bytes: footprint(metadata.len()), last_used: changed, files: None });
        }
        is_kind(&name, MODEL).then_some(())?;
        let files = items(&path, |name| name == NAME || is_kind(name, PACKED)).ok()?;
        let last_used = files.iter().map(|file| file.last_used).max().unwrap_or(changed);
        Some(Item { path, bytes: files.iter().map(|file| file.bytes).sum(), last_used, files: Some(files) })
    };
    Ok(fs::read_dir(folder)?.flatten().filter_map(describe).collect())
}

/// All that the cache holds, the least recently used first.
pub(super) fn scan(folder: &Path) -> io::Result<Vec<Item>> {
    let mut all = match items(folder, |name| is_kind(name, MODEL) || is_kind(name, FILE)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        all => all?,
    };
    all.sort_by_key(|item| item.last_used);
    Ok(all)
}

/// Removes what killed writers left, and then the least recently used items but `spared`, until at most `target` bytes
/// are left. If that cannot be reached, they all stay. Gives the bytes that are left.
pub(super) fn trim(folder: &Path, target: u64, spared: &Path) -> io::Result<u64> {
    let mut all = scan(folder)?;
    let files = || all.iter().chain(all.iter().flat_map(|item| item.files.iter().flatten()));
    if files().filter(|file| file.is_abandoned() && file.remove().is_ok()).count() > 0 {
        all = scan(folder)?;
    }
    let mut total = all.iter().map(|item| item.bytes).sum();
    if all.iter().all(|item| item.path != spared || item.bytes <= target) {
        for item in all.iter().filter(|item| item.path != spared) {
            if total > target && item.remove().is_ok() {
                total -= item.bytes;
            }
        }
    }
    Ok(total)
}

impl Item {
    fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    fn is_abandoned(&self) -> bool {
        self.name().starts_with(UNFINISHED) && self.last_used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
    }

    /// Whoever has a file mapped keeps it.
    pub fn remove(&self) -> io::Result<()> {
        let removal = match &self.files {
            Some(files) => files.iter().try_for_each(Self::remove).and_then(|()| fs::remove_dir(&self.path)),
            None => fs::remove_file(&self.path),
        };
        match removal {
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) => {
                Ok(())
            }
            other => other,
        }
    }

    /// Its description, if it is a model with any entry.
    pub fn model(&self) -> Option<CachedModel> {
        let files = self.files.as_ref()?;
        let entries = files.iter().filter(|file| is_kind(file.name(), PACKED)).count();
        let label =
            files.iter().find(|file| file.name() == NAME && file.bytes <= 1 << 16 && file.path.is_file());
        let name = label.and_then(|file| fs::read(&file.path).ok()).unwrap_or_default();
        let name = String::from_utf8_lossy(&name).into_owned();
        (entries > 0).then_some(CachedModel { name, entries, bytes: self.bytes, last_used: self.last_used })
    }
}
