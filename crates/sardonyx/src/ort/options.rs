//! The options of ONNX Runtime that have an effect here.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sardonyx_ir::{Error, Result};

use super::{Entries, Logger};
use crate::{Bytes, Cancel, Context, ContextBuilder, Executor, Tensor};

/// Adds operators to a context.
type Registration = Arc<dyn Fn(ContextBuilder) -> ContextBuilder + Send + Sync>;

/// How to make a [`Session`](super::Session).
#[derive(Clone, Default)]
pub struct Options {
    /// The threads that one run uses; 0 for the default.
    pub threads: usize,
    /// The environment's pool, for a session that has no threads of its own.
    pub executor: Option<Executor>,
    /// Whether the optimisation level is `ORT_DISABLE_ALL`. Every other turns on all rewrites.
    pub disables_rewrites: bool,
    /// Where to save an optimised, standard copy of the model.
    pub optimized_model_path: Option<PathBuf>,
    /// If runs are recorded, how the name of their file starts.
    pub profile_prefix: Option<PathBuf>,
    /// The configuration entries.
    pub entries: Entries,
    /// Sizes for the input axes of these names.
    pub sizes_by_name: Vec<(String, i64)>,
    /// Sizes for the input axes of these denotations.
    pub sizes_by_denotation: Vec<(String, i64)>,
    /// Values that replace the initializers of these names, where the model has them.
    pub shared_initializers: Vec<(String, Tensor)>,
    /// Values that replace the initializers of these names, which the model must have.
    pub external_initializers: Vec<(String, Tensor)>,
    /// The contents of external files, by the locations that the model gives.
    pub external_files: Vec<(String, Bytes)>,
    /// Seeds the random operators that have no seed of their own.
    pub seed: Option<i64>,
    /// The operators of custom libraries.
    pub custom_operators: Vec<Registration>,
    /// The caller's own context, which then decides where diagnostics go.
    pub context: Option<Context>,
    /// Where diagnostics go.
    pub logger: Logger,
    /// Ends loading.
    pub cancel: Option<Cancel>,
}

/// What ONNX Runtime's run options add to [ours](crate::RunOptions).
#[derive(Clone, Default)]
pub struct RunOptions {
    /// The configuration entries.
    pub entries: Entries,
    /// The active adapters.
    pub adapters: Vec<Adapter>,
    /// If each run is recorded in a file of its own, how its name starts.
    pub profile_prefix: Option<PathBuf>,
}

/// A LoRA adapter: tensors that a run gives to the model's inputs of their names. Clones share them.
#[derive(Clone)]
pub struct Adapter(pub(super) Arc<[(String, Tensor)]>);

impl Adapter {
    /// Reads an `.onnx_adapter` file.
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| Error::io(path, &error));
        bytes.and_then(|bytes| Self::from_bytes(&bytes.into())).map_err(|error| error.in_file(path))
    }

    /// Reads the contents of such a file.
    pub fn from_bytes(bytes: &Bytes) -> Result<Self> {
        Ok(Self(sardonyx_onnx::read_adapter(bytes)?.into()))
    }
}
