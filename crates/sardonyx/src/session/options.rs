//! Options for loading.

use std::path::Path;

use sardonyx_cpu::{Cancel, Executor};
use sardonyx_ir::model::Model;
use sardonyx_ir::{Action, ActionHandler, Context, Name, Result, Scope};
use sardonyx_onnx::LoadOptions;
use sardonyx_tensor::Bytes;

use super::Session;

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
    pub(super) fetched: Vec<Name>,
    pub(super) last_token_outputs: Vec<Name>,
    skip_padding: Option<bool>,
    pub(super) optimization: Optimization,
    pub(super) strict_names: bool,
}

impl SessionOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the threads that one run uses. The default, 0, is those of the context if it has a pool, and
    /// otherwise as many as the process may use.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, executor: None, ..self }
    }

    /// Runs on a pool that other sessions may share, rather than on threads of the session's own.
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

    /// Sends this session's passes, rewrites and executions through `handler` rather than the context's.
    pub fn action_handler(self, handler: impl Fn(Action<'_>) + Send + Sync + 'static) -> Self {
        Self { actions: Some(ActionHandler::new(handler)), ..self }
    }

    /// Loads the model at `path`, with any external data beside it.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Session> {
        let path = path.as_ref();
        self.load_model(self.file.load(path)?).map_err(|error| error.in_file(path))
    }

    /// Loads a model from the bytes of its file, which are kept rather than copied.
    pub fn load_bytes(&self, bytes: impl Into<Bytes>) -> Result<Session> {
        self.load_model(self.file.load_bytes(bytes.into(), None)?)
    }

    /// Prepares a model that is already in memory.
    pub fn load_model(&self, model: Model) -> Result<Session> {
        let _scope = self.cancel.as_ref().map(Cancel::install);
        Session::new(model, self.scope(), self)
    }

    pub(super) fn skips_padding(&self) -> bool {
        self.skip_padding
            .unwrap_or_else(|| std::env::var_os("SARDONYX_SKIP_PADDING").is_some_and(|value| value == "1"))
    }

    /// The context, threads and handler that these options ask for.
    pub(crate) fn scope(&self) -> Scope {
        let context = self.context.as_ref().unwrap_or_else(|| crate::built_in());
        let shared = self.executor.as_ref().or(context.executor().filter(|_| self.threads == 0));
        let scope = Scope::new(context, &shared.cloned().unwrap_or_else(|| Executor::new(self.threads)));
        let stored = crate::profile::tuning::stored(scope.executor().threads());
        let scope = stored.into_iter().fold(scope, Scope::with_tuning);
        self.actions.iter().cloned().fold(scope, Scope::with_actions)
    }
}
