//! Options for loading.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sardonyx_cpu::{Cancel, Executor};
use sardonyx_ir::model::Model;
use sardonyx_ir::{Action, ActionHandler, Context, Diagnostic, Error, Name, Result, Scope, Severity};
use sardonyx_onnx::LoadOptions;
use sardonyx_tensor::Bytes;

use super::Session;
use crate::WeightCache;
use crate::cache::{Opening, Store};

/// How far a model is rewritten before it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optimization {
    /// Constants and shape arithmetic are worked out, and every other node runs as it is written.
    None,
    /// Nodes are also fused and layouts changed.
    #[default]
    All,
}

/// How to make a [`Session`].
///
/// ```no_run
/// let session = sardonyx::SessionOptions::new().threads(2).load("model.onnx")?;
/// # Ok::<(), sardonyx::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct SessionOptions {
    threads: usize,
    executor: Option<Executor>,
    context: Option<Context>,
    file: LoadOptions,
    actions: Option<ActionHandler>,
    cancel: Option<Cancel>,
    cache: Option<PathBuf>,
    cache_limit: Option<u64>,
    pub(super) fetched: Vec<Name>,
    pub(super) last_token_outputs: Vec<Name>,
    skip_padding: Option<bool>,
    pub(super) halves_caches: bool,
    pub(super) optimization: Optimization,
    pub(super) strict_names: bool,
}

/// A session, and its part of the cache if it has one.
type Loaded = (Session, Option<Arc<Store>>);

/// A cache that cannot be written costs only time, but the user who asked for one wants to know.
fn warn_of_cache((session, store): Loaded) -> Session {
    if let Some(failure) = store.and_then(|store| store.failure()) {
        session
            .plans
            .scope
            .context()
            .diagnostics()
            .emit(&Diagnostic::from_error(Severity::Warning, &failure));
    }
    session
}

impl SessionOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the most threads that one run uses, of the [pool that all sessions share](Executor::shared). The default,
    /// 0, is the context's pool if it has one, and otherwise one thread for each physical core that the process may use.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, executor: None, ..self }
    }

    /// Runs on this pool, rather than on the one that all sessions share.
    pub fn executor(self, executor: &Executor) -> Self {
        Self { executor: Some(executor.clone()), ..self }
    }

    /// Takes operators from, and sends diagnostics to, this context rather than the built-in one.
    pub fn context(self, context: &Context) -> Self {
        Self { context: Some(context.clone()), ..self }
    }

    /// Sets how far the model is rewritten.
    pub fn optimization(self, optimization: Optimization) -> Self {
        Self { optimization, ..self }
    }

    /// Makes it an error, not a warning, for input axes of one name to differ in size.
    pub fn strict_dim_names(self, strict_names: bool) -> Self {
        Self { strict_names, ..self }
    }

    /// Reads the model's files into memory instead of mapping them, so that they may change afterwards.
    pub fn copy_files(self, copy: bool) -> Self {
        Self { file: self.file.clone().copy(copy), ..self }
    }

    /// Keeps packed weights in `folder`, and maps them from there if they already are. A start then does no packing,
    /// and all processes share one copy in memory. The default is `SARDONYX_CACHE`; an empty path turns that off.
    ///
    /// Only those whom you trust with the program itself may be able to write to the folder; see [`WeightCache`].
    pub fn cache(self, folder: impl AsRef<Path>) -> Self {
        Self { cache: Some(folder.as_ref().to_owned()), ..self }
    }

    /// Sets the most bytes that the [cache](Self::cache) may hold. The models that were least recently loaded make
    /// room. The default is `SARDONYX_CACHE_LIMIT`, or else 16 GiB.
    pub fn cache_limit(self, bytes: u64) -> Self {
        Self { cache_limit: Some(bytes), ..self }
    }

    /// Ends loading with an error as soon as `cancel` is cancelled or passes its deadline. It has no effect on runs.
    pub fn cancel_loading(self, cancel: &Cancel) -> Self {
        Self { cancel: Some(cancel.clone()), ..self }
    }

    /// Makes values of the main graph outputs too, after the model's own.
    pub fn fetch(mut self, names: impl IntoIterator<Item = impl Into<Name>>) -> Self {
        self.fetched.extend(names.into_iter().map(Into::into));
        self
    }

    /// Cuts these outputs down to the last position on their last axis but one, and computes no more than that needs.
    /// A language model's logits of shape `[batch, tokens, vocabulary]` become `[batch, 1, vocabulary]`.
    pub fn last_token_only(mut self, outputs: impl IntoIterator<Item = impl Into<Name>>) -> Self {
        self.last_token_outputs.extend(outputs.into_iter().map(Into::into));
        self
    }

    /// Leaves out the tokens that the attention mask marks as padding even where an output shows them, which then has
    /// zeros there. The default is off, unless the environment has `SARDONYX_SKIP_PADDING=1`.
    pub fn skip_padding(self, skip: bool) -> Self {
        Self { skip_padding: Some(skip), ..self }
    }

    /// Makes a [`State`](super::State) keep as `float16` each `float32` value that the model appends to, such as its
    /// keys and values. That halves their memory and the time to read them, and rounds them to 11 bits.
    pub fn half_precision_cache(self, halves_caches: bool) -> Self {
        Self { halves_caches, ..self }
    }

    /// Sends this session's passes, rewrites and executions through `handler` rather than the context's.
    pub fn action_handler(self, handler: impl Fn(Action<'_>) + Send + Sync + 'static) -> Self {
        Self { actions: Some(ActionHandler::new(handler)), ..self }
    }

    /// Loads the model at `path`, with any external data beside it.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Session> {
        self.load_file(path.as_ref()).map(warn_of_cache)
    }

    /// Loads a model from the bytes of its file, which are kept rather than copied.
    pub fn load_bytes(&self, bytes: impl Into<Bytes>) -> Result<Session> {
        self.load_with(None, |file| file.load_bytes(bytes.into(), None))
    }

    /// Prepares a model that is already in memory.
    pub fn load_model(&self, model: Model) -> Result<Session> {
        self.load_with(None, |_| Ok(model))
    }

    /// Loads the model that `read` gives, from `path` if it has one.
    pub(crate) fn load_with(
        &self,
        path: Option<&Path>,
        read: impl FnOnce(&LoadOptions) -> Result<Model>,
    ) -> Result<Session> {
        self.load_from(path, read).map(warn_of_cache)
    }

    pub(crate) fn load_file(&self, path: &Path) -> Result<Loaded> {
        self.load_from(Some(path), |file| file.load(path))
    }

    /// Prepares the model that `read` gives, from `path` if it has one.
    fn load_from(
        &self,
        path: Option<&Path>,
        read: impl FnOnce(&LoadOptions) -> Result<Model>,
    ) -> Result<Loaded> {
        let (_cancel, scope) = (self.cancel.as_ref().map(Cancel::install), self.scope());
        let opening = self.weight_cache().map(|cache| Opening::new(&cache, scope.executor())).transpose()?;
        let model = read(&opening.iter().fold(self.file.clone(), |file, opening| opening.watching(file)))?;
        let store = opening.map(|opening| opening.finish(&model, path, &scope));
        let scope = store.iter().fold(scope, |scope, store| scope.with_store(store.clone()));
        let prepare = || Session::new(model, scope, self);
        let session = match &store {
            Some(store) => store.during(prepare),
            None => prepare(),
        };
        Ok((session.map_err(|error| path.into_iter().fold(error, Error::in_file))?, store))
    }

    fn weight_cache(&self) -> Option<WeightCache> {
        let chosen = |folder: &PathBuf| (!folder.as_os_str().is_empty()).then(|| WeightCache::new(folder));
        self.cache
            .as_ref()
            .map_or_else(WeightCache::from_env, chosen)
            .map(|cache| cache.with_limit(self.cache_limit))
    }

    pub(super) fn skips_padding(&self) -> bool {
        self.skip_padding
            .unwrap_or_else(|| std::env::var_os("SARDONYX_SKIP_PADDING").is_some_and(|value| value == "1"))
    }

    /// The context, threads and handler that these options ask for.
    pub(crate) fn scope(&self) -> Scope {
        let context = self.context.as_ref().unwrap_or_else(|| crate::built_in());
        let shared = self.executor.as_ref().or(context.executor().filter(|_| self.threads == 0));
        let scope = Scope::new(context, &shared.cloned().unwrap_or_else(|| Executor::shared(self.threads)));
        let stored = crate::profile::tuning::stored(scope.executor().threads());
        let scope = stored.into_iter().fold(scope, Scope::with_tuning);
        self.actions.iter().cloned().fold(scope, Scope::with_actions)
    }
}
