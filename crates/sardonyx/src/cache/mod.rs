//! A folder of packed weights, which later sessions map instead of packing them again.

mod entry;
mod folder;
mod identity;
mod store;
mod system;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sardonyx_ir::{Error, Result, error};
pub(crate) use store::{Opening, Store};

use crate::SessionOptions;

/// A folder in which sessions keep their packed weights; see [`SessionOptions::cache`].
///
/// Damage to its files costs only time. But whoever can write to the folder can forge an entry, so trust it as you
/// trust the program itself.
///
/// ```no_run
/// let cache = sardonyx::WeightCache::new("/var/cache/sardonyx");
/// cache.fill("model.onnx", &sardonyx::SessionOptions::new())?;
/// for model in cache.list()? {
///     println!("{}: {} bytes", model.name, model.bytes);
/// }
/// # Ok::<(), sardonyx::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct WeightCache {
    folder: PathBuf,
    limit: Option<u64>,
}

/// What a [`WeightCache`] holds for one version of one model, for one build and one kind of processor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CachedModel {
    /// The path that it was first loaded from, or else the name of its graph.
    pub name: String,
    /// The number of packed weights.
    pub entries: usize,
    /// The size of their files.
    pub bytes: u64,
    /// When a session that could write to the folder last loaded it.
    pub last_used: SystemTime,
}

const DEFAULT_LIMIT: u64 = 16 << 30;

/// Parses `1000000`, `500M` or `1.5GiB`. Every unit is binary.
fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_uppercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let prefix = unit.strip_suffix("IB").or(unit.strip_suffix(['B', 'I'])).unwrap_or(unit);
    let power = ["", "K", "M", "G", "T"].iter().position(|&own| own == prefix)?;
    let number = number.trim_end().parse::<f64>().ok().filter(|&number| number >= 0.0)?;
    Some((number * (1u64 << (10 * power)) as f64) as u64)
}

impl WeightCache {
    /// The cache in `folder`, which is made when the first entry is.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        // Later plans add entries, when the working directory may have changed.
        let folder = std::path::absolute(&folder).unwrap_or_else(|_| folder.as_ref().to_owned());
        Self { folder, limit: None }
    }

    /// The cache that `SARDONYX_CACHE` names, unless that is unset or empty.
    pub fn from_env() -> Option<Self> {
        std::env::var_os("SARDONYX_CACHE").filter(|folder| !folder.is_empty()).map(Self::new)
    }

    pub(crate) fn with_limit(self, limit: Option<u64>) -> Self {
        Self { limit, ..self }
    }

    /// The folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The most bytes that it may hold: `SARDONYX_CACHE_LIMIT`, or else 16 GiB.
    pub fn limit(&self) -> Result<u64> {
        let variable = || std::env::var_os("SARDONYX_CACHE_LIMIT").filter(|text| !text.is_empty());
        let parse = |text: std::ffi::OsString| {
            text.to_str().and_then(parse_size).ok_or_else(|| {
                error!(
                    InvalidInput,
                    "SARDONYX_CACHE_LIMIT is `{}`, not a size such as 500M or 20G",
                    text.display()
                )
            })
        };
        self.limit.map(Ok).or_else(|| variable().map(parse)).unwrap_or(Ok(DEFAULT_LIMIT))
    }

    /// The models in it, the last used first.
    pub fn list(&self) -> Result<Vec<CachedModel>> {
        Ok(self.items()?.iter().rev().filter_map(folder::Item::model).collect())
    }

    /// Loads a model as `options` say, and adds what is missing of it. Unlike a session, it fails if it cannot.
    ///
    /// Gives `None` if nothing of the model is packed when it loads.
    pub fn fill(&self, model: impl AsRef<Path>, options: &SessionOptions) -> Result<Option<CachedModel>> {
        let (_, store) = options.clone().cache(&self.folder).load_file(model.as_ref())?;
        let Some(store) = store else { return Ok(None) };
        store.failure().map_or(Ok(()), Err)?;
        Ok(self.items()?.iter().find(|item| item.path == store.folder()).and_then(folder::Item::model))
    }

    /// Removes every entry, and no other file. Gives the bytes freed. Sessions that use them go on working.
    pub fn clear(&self) -> Result<u64> {
        let remove = |item: &folder::Item| item.remove().map_err(|cause| Error::io(&item.path, &cause));
        self.items()?.iter().map(|item| remove(item).map(|()| item.bytes)).sum()
    }

    fn items(&self) -> Result<Vec<folder::Item>> {
        folder::scan(&self.folder).map_err(|cause| Error::io(&self.folder, &cause))
    }
}
