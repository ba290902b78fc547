//! Loading a model once and running it many times.

pub(crate) mod inputs;
mod options;
mod outputs;
pub(crate) mod plans;
pub(crate) mod run;
mod run_options;
mod selection;
mod state;
#[cfg(test)]
mod tests;
mod workspaces;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use inputs::Inputs;
pub use options::{Optimization, SessionOptions};
pub use outputs::Outputs;
use plans::{Plans, Signature};
pub use run_options::RunOptions;
use sardonyx_cpu::{Executor, Lock};
use sardonyx_ir::claims::{try_claim_model, try_copy};
use sardonyx_ir::model::{Model, Node, ValueInfo};
use sardonyx_ir::{Name, Result, Scope, ensure, error, unknown_name};
use sardonyx_target::Tuning;
use sardonyx_tensor::{BufferPool, catch_refusal};
pub use state::State;
use workspaces::Workspaces;

/// A model that is ready to run on inputs of any size.
///
/// It is `Send + Sync` and runs through `&self`, so threads can share one. Each concurrent run has an arena
/// of its own, which is kept for the next; a warm run allocates only its outputs.
pub struct Session {
    pub(crate) plans: Plans,
    pub(crate) inputs: Inputs,
    output_names: Arc<[Name]>,
    strict_names: bool,
    halves_caches: bool,
    has_warned_of_name: AtomicBool,
    /// The subsets of the outputs that have plans of their own.
    output_subsets: Lock<Vec<Arc<[usize]>>>,
    workspaces: Workspaces,
    output_pool: BufferPool,
}

/// Turns refused memory into an error, and so a panic, which is a fault of ours or of a custom operator.
pub(crate) fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(|| catch_refusal(work))).unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(error!(Internal, "internal error: {}", message.unwrap_or("a panic")))
    })
}

pub(crate) fn require_opsets(model: &Model) -> Result<()> {
    ensure!(
        !model.opsets.is_empty(),
        InvalidModel,
        "the model imports no opset, so its operators have no meaning"
    );
    Ok(())
}

impl Session {
    /// Loads the model at `path` with the default [`SessionOptions`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        SessionOptions::new().load(path)
    }

    fn new(mut model: Model, mut scope: Scope, options: &SessionOptions) -> Result<Self> {
        require_opsets(&model)?;
        try_claim_model(&model)?;
        for name in &options.fetched {
            crate::tools::require_value(&model.graph, name)?;
            if model.graph.outputs.iter().all(|output| output.name != *name) {
                model.graph.outputs.push(ValueInfo::new(name, None));
            }
        }
        for name in &options.last_token_outputs {
            selection::keep_last_token(&mut model.graph, name)?;
        }
        scope.import(&model);
        scope.check_supported(&model.graph.nodes)?;
        sardonyx_onnx::verify_external_data(&model)?;
        let unknown =
            crate::tools::unknown_attributes(&model, scope.context(), crate::tools::Scrutiny::Brief);
        unknown
            .iter()
            .chain(scope.warnings())
            .for_each(|warning| scope.context().diagnostics().emit(warning));
        let inputs = Inputs::of(&model.graph);
        Ok(Self {
            output_names: model.graph.outputs.iter().map(|output| output.name.clone()).collect(),
            plans: contained(|| Plans::new(model, scope, options, &inputs))?,
            inputs,
            strict_names: options.strict_names,
            halves_caches: options.halves_caches,
            has_warned_of_name: AtomicBool::new(false),
            output_subsets: Lock::default(),
            workspaces: Workspaces::default(),
            output_pool: BufferPool::default(),
        })
    }

    /// A session of `model` with this one's weights and options, in `scope`.
    fn sibling(&self, model: Model, scope: Scope) -> Result<Self> {
        let options = SessionOptions::new()
            .optimization(self.plans.optimization)
            .skip_padding(self.plans.skips_padding)
            .half_precision_cache(self.halves_caches)
            .strict_dim_names(self.strict_names);
        Self::new(model, scope, &options)
    }

    /// This session planned again for another tuning. It shares the weights and the threads.
    pub(crate) fn retuned(&self, tuning: Tuning) -> Result<Self> {
        self.sibling(try_copy(self.model())?, self.plans.scope.clone().with_tuning(tuning))
    }

    /// This session planned again for other threads. It shares the weights.
    pub(crate) fn moved_to(&self, executor: Executor) -> Result<Self> {
        self.sibling(try_copy(self.model())?, self.plans.scope.clone().with_executor(executor))
    }

    /// The model as it was loaded.
    pub fn model(&self) -> &Model {
        &self.plans.model
    }

    /// The inputs that a run needs.
    pub fn inputs(&self) -> &[ValueInfo] {
        &self.inputs.declared[..self.inputs.required]
    }

    /// The inputs that have a default, which a run may replace.
    pub fn overridable_inputs(&self) -> &[ValueInfo] {
        &self.inputs.declared[self.inputs.required..]
    }

    /// The input called `name`, of either kind.
    pub fn input(&self, name: &str) -> Result<&ValueInfo> {
        Ok(&self.inputs.declared[self.inputs.position(name)?])
    }

    /// The outputs.
    pub fn outputs(&self) -> &[ValueInfo] {
        &self.model().graph.outputs
    }

    /// The position of the output called `name`.
    pub fn output_index(&self, name: &str) -> Result<usize> {
        let position = self.output_names.iter().position(|own| own == name);
        position.ok_or_else(|| unknown_name("output", name, self.output_names.iter().map(Name::as_str)))
    }

    /// The most threads that one run uses.
    pub fn threads(&self) -> usize {
        self.plans.scope.executor().threads()
    }

    /// The nodes that a run on typical inputs executes, after folding and fusion. It is for inspection: the
    /// internal operators among them change between releases. It is empty until the inputs' ranks are known.
    pub fn planned_nodes(&self) -> Vec<Node> {
        let plan = self.plans.find(&Signature::default(), &|_| false);
        plan.iter().flat_map(|plan| plan.steps()).map(|step| step.node().clone()).collect()
    }

    /// Gives the memory of past runs back to the system. The next run takes what it needs again.
    pub fn release_memory(&self) {
        self.workspaces.release();
        self.output_pool.clear();
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let inputs: Vec<&Name> = self.inputs().iter().map(|input| &input.name).collect();
        f.debug_struct("Session")
            .field("inputs", &inputs)
            .field("outputs", &self.output_names)
            .finish_non_exhaustive()
    }
}
