//! One session's part of the cache.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::SystemTime;

use sardonyx_cpu::{Cancel, Executor, Lock};
use sardonyx_ir::model::Model;
use sardonyx_ir::text::bytes;
use sardonyx_ir::{ConstantId, Error, Result, Scope, WeightStore, error};
use sardonyx_onnx::LoadOptions;
use sardonyx_tensor::{Reader, Writer};

use super::folder::{MODEL, NAME, PACKED, footprint, key_of, path_of, trim};
use super::{WeightCache, entry, identity};

/// The cache while a model's files are being read, which decide its place there.
pub(crate) struct Opening {
    root: PathBuf,
    limit: u64,
    executor: Executor,
    files: Arc<Lock<Vec<Option<ConstantId>>>>,
}

/// The entries of one model.
pub(crate) struct Store {
    root: PathBuf,
    folder: PathBuf,
    name: String,
    limit: u64,
    executor: Executor,
    state: Lock<State>,
    /// Entries that have been mapped and checked ahead of their use.
    ready: Lock<HashMap<ConstantId, Reader>>,
    /// Cancelled when the first entry is wanted, from when on the pool's threads check them.
    ahead: Cancel,
}

#[derive(Default)]
struct State {
    /// The size of the whole cache as far as this session knows, once it has written.
    total: Option<u64>,
    /// Why it has stopped writing.
    failure: Option<Error>,
}

impl Opening {
    pub fn new(cache: &WeightCache, executor: &Executor) -> Result<Self> {
        Ok(Self {
            root: cache.folder.clone(),
            limit: cache.limit()?,
            executor: executor.clone(),
            files: Arc::default(),
        })
    }

    /// `options`, with files known by their contents.
    pub fn watching(&self, options: LoadOptions) -> LoadOptions {
        let (root, executor, files) = (self.root.clone(), self.executor.clone(), self.files.clone());
        options.identify_with(move |path, stamp, contents| {
            let id = identity::identify(&root, &executor, path, stamp, contents);
            files.lock().push(id);
            id
        })
    }

    /// The store of the model that has been read, from `path` if it has one.
    pub fn finish(self, model: &Model, path: Option<&Path>, scope: &Scope) -> Arc<Store> {
        let files = std::mem::take(&mut *self.files.lock());
        // A model that was read earlier is known only by its weights.
        let weights = model.graph.initializers.iter().map(|initializer| initializer.value.id());
        let weights = Vec::from_iter(weights.filter(|id| files.is_empty() && id.is_lasting()));
        let key = ConstantId::of(&(env!("SARDONYX_BUILD"), scope.target().identity(), files, weights));
        let name = match path.map(std::path::absolute) {
            Some(Ok(path)) => path.display().to_string(),
            _ => model.graph.name.chars().take(200).collect(),
        };
        let Self { root, limit, executor, .. } = self;
        let folder = path_of(&root, key, MODEL);
        // Only this small file records the use: a container would copy a whole entry out of its image to change its time.
        if folder.join(NAME).is_file() {
            let _ = File::open(folder.join(NAME)).and_then(|file| file.set_modified(SystemTime::now()));
        }
        let (state, ready, ahead) = Default::default();
        Arc::new(Store { root, folder, name, limit, executor, state, ready, ahead })
    }
}

impl Store {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Why some weights could not be kept.
    pub fn failure(&self) -> Option<Error> {
        self.state.lock().failure.clone()
    }

    /// Calls `load`, which makes the model's first plan.
    ///
    /// Inferring and rewriting a graph leave the other cores idle, so meanwhile one of them checks the entries.
    pub fn during<T>(&self, load: impl FnOnce() -> T) -> T {
        let loaded = thread::scope(|scope| {
            let entries = (self.executor.threads() > 1).then(|| fs::read_dir(&self.folder).ok()).flatten();
            let checker = entries.and_then(|entries| {
                thread::Builder::new()
                    .name("sardonyx-check".into())
                    .spawn_scoped(scope, || self.check_ahead(entries))
                    .ok()
            });
            let loaded = load();
            self.ahead.cancel();
            checker.into_iter().for_each(|checker| _ = checker.join());
            loaded
        });
        self.ready.lock().clear();
        if self.state.lock().total.is_some() {
            // Writers in several processes may together have passed the limit.
            let _ = trim(&self.root, self.limit, &self.folder);
        }
        loaded
    }

    fn check_ahead(&self, entries: fs::ReadDir) {
        let _until_wanted = self.ahead.install();
        for file in entries.flatten().take_while(|_| !Cancel::requested()) {
            let Some(key) = file.file_name().to_str().and_then(|name| key_of(name, PACKED)) else { continue };
            let record = entry::read(&file.path(), key, Executor::serial());
            self.ready.lock().extend(record.map(|record| (key, record)));
        }
    }

    /// An entry is tied to its model and build by its key, so it is no use in another folder.
    fn place(&self, key: ConstantId) -> (PathBuf, ConstantId) {
        let key = ConstantId::of(&(self.folder.file_name(), key));
        (path_of(&self.folder, key, PACKED), key)
    }

    fn cannot_write(&self, cause: io::Error) -> Error {
        error!(Io, "cannot write to the cache `{}`: {cause}", self.root.display())
    }

    /// Makes room for a file of `len` bytes, and the model's folder for the first.
    fn reserve(&self, len: u64) -> Result<()> {
        let mut state = self.state.lock();
        state.failure.clone().map_or(Ok(()), Err)?;
        let needed =
            footprint(len) + if state.total.is_none() { footprint(self.name.len() as u64) } else { 0 };
        let total = match (state.total, self.limit.checked_sub(needed)) {
            (Some(total), Some(target)) if total <= target => Some(total),
            (_, Some(target)) => {
                Some(trim(&self.root, target, &self.folder).map_err(|cause| self.cannot_write(cause))?)
            }
            (_, None) => None,
        };
        let total =
            total.map(|total| total + needed).filter(|&total| total <= self.limit).ok_or_else(|| {
                let (root, limit) = (self.root.display(), bytes(self.limit));
                error!(Limit, "the model does not fit in the cache `{root}`, whose limit is {limit}")
            })?;
        state.total = Some(total);
        let name = self.folder.join(NAME);
        if !name.exists() {
            let made =
                fs::create_dir_all(&self.folder).and_then(|()| entry::create(&name, &[self.name.as_bytes()]));
            made.map_err(|cause| self.cannot_write(cause))?;
        }
        Ok(())
    }
}

impl WeightStore for Store {
    fn find(&self, key: ConstantId) -> Option<Reader> {
        let (path, key) = self.place(key);
        self.ahead.cancel();
        let ready = self.ready.lock().remove(&key);
        ready.or_else(|| entry::read(&path, key, &self.executor))
    }

    fn keep(&self, key: ConstantId, record: &Writer<'_>) {
        let (path, key) = self.place(key);
        // Workers that start together pack the same weights, and one copy is enough.
        if path.exists() {
            return;
        }
        let write = |()| entry::write(&path, key, record).map_err(|cause| self.cannot_write(cause));
        if let Err(failure) = self.reserve(entry::size(record)).and_then(write) {
            self.state.lock().failure.get_or_insert(failure);
        }
    }
}
