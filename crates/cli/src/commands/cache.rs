//! `sardonyx cache`.

use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use clap::{Args, Subcommand};
use sardonyx::{CachedModel, Result, SessionOptions, WeightCache};
use sardonyx_ir::error;
use serde_json::{Value, json};

use crate::report::{bytes, note, print, print_json, spinner};

/// List, fill or clear the cache of packed weights
#[derive(Args)]
#[command(
    after_help = "Sessions use the cache that SARDONYX_CACHE names. SARDONYX_CACHE_LIMIT sets its size, such as 20G.

Examples:
  sardonyx cache --dir /var/cache/sardonyx
  SARDONYX_CACHE=/var/cache/sardonyx sardonyx cache fill model.onnx"
)]
pub struct Cache {
    #[command(subcommand)]
    action: Option<Action>,
    /// The cache's folder [default: SARDONYX_CACHE]
    #[arg(long, value_name = "DIR", global = true)]
    dir: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// List the models in the cache, the last used first (the default)
    List,
    /// Pack the weights of models into the cache
    Fill {
        /// The ONNX files
        #[arg(required = true)]
        models: Vec<PathBuf>,
    },
    /// Remove every entry, and no other file
    Clear,
}

fn describe(model: &CachedModel) -> Value {
    let last_used = model.last_used.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    json!({"name": model.name, "entries": model.entries, "bytes": model.bytes, "last_used_unix_seconds": last_used})
}

fn age(elapsed: Duration) -> String {
    match elapsed.as_secs() / 60 {
        0 => "just now".to_owned(),
        minutes @ ..120 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}

impl Cache {
    pub fn execute(self) -> Result<()> {
        let cache = self.dir.as_ref().map(WeightCache::new).or_else(WeightCache::from_env);
        let cache = cache
            .ok_or_else(|| error!(InvalidInput, "there is no cache: give --dir, or set SARDONYX_CACHE"))?;
        match &self.action {
            None | Some(Action::List) => self.show(&cache, &cache.list()?),
            Some(Action::Fill { models }) => self.show(&cache, &fill(&cache, models)?),
            Some(Action::Clear) if self.json => print_json(&json!({"freed_bytes": cache.clear()?})),
            Some(Action::Clear) => print(format_args!("freed {}", bytes(cache.clear()?))),
        }
    }

    fn show(&self, cache: &WeightCache, models: &[CachedModel]) -> Result<()> {
        let (folder, limit) = (cache.folder().display().to_string(), cache.limit()?);
        let total = cache.list()?.iter().map(|model| model.bytes).sum();
        if self.json {
            let models = Vec::from_iter(models.iter().map(describe));
            return print_json(
                &json!({"folder": folder, "bytes": total, "limit_bytes": limit, "models": models}),
            );
        }
        if !models.is_empty() {
            print(format_args!("{:>9}  {:>7}  {:<12}  model", "size", "entries", "last used"))?;
        }
        for CachedModel { name, entries, bytes: size, last_used, .. } in models {
            let age = age(last_used.elapsed().unwrap_or_default());
            print(format_args!("{:>9}  {entries:>7}  {age:<12}  {name}", bytes(*size)))?;
        }
        print(format_args!("{folder} holds {} of at most {}", bytes(total), bytes(limit)))
    }
}

fn fill(cache: &WeightCache, models: &[PathBuf]) -> Result<Vec<CachedModel>> {
    let (limit, mut filled) = (cache.limit()?, Vec::new());
    for path in models {
        let packing = spinner("packing");
        let model = cache.fill(path, &SessionOptions::new())?;
        drop(packing);
        if model.is_none() {
            note(format_args!(
                "loading `{}` packs no weights; if its first run does, that adds them",
                path.display()
            ));
        }
        filled.extend(model);
    }
    let held = cache.list()?;
    match filled.iter().find(|model| held.iter().all(|own| own.name != model.name)) {
        Some(lost) => Err(error!(
            Limit,
            "`{}` had to make room for the others: the limit is {}",
            lost.name,
            bytes(limit)
        )),
        None => Ok(filled),
    }
}
