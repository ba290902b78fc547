//! Making a smaller, equivalent, standard model.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use sardonyx_ir::claims::try_copy;
use sardonyx_ir::model::{DeclaredDim, Graph, Model, Type};
use sardonyx_ir::{Action, ActionHandler, ActionKind, Assume, Context, Inference, Result, Scope};
use sardonyx_passes::simplify::{Growth, simplify};
use sardonyx_tensor::Tensor;

use super::emit::subgraphs_mut;
use crate::SessionOptions;
use crate::session::{contained, require_opsets};

/// How to [`optimize`].
#[derive(Clone, Default)]
pub struct OptimizeOptions {
    session: SessionOptions,
    dims: Vec<(String, usize)>,
}

impl OptimizeOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes operators, threads and handlers from this context rather than the built-in one.
    pub fn context(self, context: &Context) -> Self {
        Self { session: self.session.context(context), ..self }
    }

    /// Fixes the size of an input dimension. One with no name is `INPUT_AXIS`, such as `x_0`.
    pub fn dim(mut self, name: &str, size: usize) -> Self {
        self.dims.push((name.to_owned(), size));
        self
    }
}

/// The result of [`optimize`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Optimized {
    /// The new model. Its folded weights are computed when it is saved or run.
    pub model: Model,
    /// How often each rule was applied. The rules' names may change between releases.
    pub rewrites: BTreeMap<String, usize>,
}

/// Inlines functions, folds constants and shape arithmetic, removes repeated and dead nodes, and fuses
/// into the standard operators that the model's opset has. Inputs, outputs and metadata are kept.
///
/// The file never grows, but within its first KiB or by the context's own rewrites: folding is held back, or else
/// nothing is changed.
pub fn optimize(model: &Model, options: &OptimizeOptions) -> Result<Optimized> {
    let (mut model, mut scope) = (try_copy(model)?, options.session.scope());
    admit(&model, &mut scope)?;
    fix_dims(&mut model, &options.dims, &scope)?;
    let size = file_size(&model).ok().filter(|_| scope.context().rewrites().next().is_none());
    let size = size.map(|size| size.max(1024));
    for growth in [Growth::Modest, Growth::None] {
        let result = counting_rewrites(try_copy(&model)?, scope.clone(), growth)?;
        if size.is_none() || Some(file_size(&result.model)?) <= size {
            return Ok(result);
        }
    }
    Ok(Optimized { model, rewrites: BTreeMap::new() })
}

/// A model as [`optimize`] leaves it, but with its functions inlined even if that makes it larger.
pub(super) fn simplified(model: Model, mut scope: Scope) -> Result<Model> {
    admit(&model, &mut scope)?;
    contained(|| simplify(model, scope, Growth::None))
}

fn admit(model: &Model, scope: &mut Scope) -> Result<()> {
    require_opsets(model)?;
    scope.import(model);
    if !scope.context().allows_unregistered() {
        scope.check_supported(&model.graph.nodes)?;
    }
    sardonyx_onnx::verify_external_data(model)
}

/// The bytes that a model takes with its external data, found without computing or copying its large weights.
fn file_size(model: &Model) -> Result<u64> {
    const LARGE: usize = 1 << 16;
    fn take_weights(graph: &mut Graph) -> u64 {
        let mut total = 0;
        for own in graph
            .initializers
            .iter_mut()
            .filter(|own| own.value.len() >= LARGE && own.value.dtype().bits() > 0)
        {
            total += (own.value.len() as u64 * own.value.dtype().bits() as u64).div_ceil(8);
            own.value = Tensor::scalar(0u8).into();
        }
        total + graph.nodes.iter_mut().flat_map(subgraphs_mut).map(take_weights).sum::<u64>()
    }
    let mut rest = try_copy(model)?;
    Ok(take_weights(&mut rest.graph) + sardonyx_onnx::to_bytes_inline(&rest)?.len() as u64)
}

fn counting_rewrites(model: Model, scope: Scope, growth: Growth) -> Result<Optimized> {
    let counts = Arc::new(Mutex::new(BTreeMap::<String, usize>::new()));
    let (shared, outer) = (counts.clone(), scope.actions().cloned());
    let counter = ActionHandler::new(move |action: Action<'_>| {
        let (kind, name, node) = (action.kind(), action.name(), action.node());
        let is_done = match &outer {
            Some(outer) => {
                outer.dispatch(kind, name, node, |_| action.perform().then_some(()).ok_or(())) == Some(Ok(()))
            }
            None => action.perform(),
        };
        if is_done && kind == ActionKind::Rewrite {
            *shared.lock().unwrap_or_else(PoisonError::into_inner).entry(name.to_owned()).or_default() += 1;
        }
    });
    let model = contained(|| simplify(model, scope.with_actions(counter), growth))?;
    let rewrites = std::mem::take(&mut *counts.lock().unwrap_or_else(PoisonError::into_inner));
    Ok(Optimized { model, rewrites })
}

pub(super) fn fix_dims(model: &mut Model, dims: &[(String, usize)], scope: &Scope) -> Result<()> {
    let (graph, mut shapes) = (&mut model.graph, Inference::new(scope, Assume::Names));
    shapes.declare_inputs(&graph.inputs)?;
    shapes.require_dims(&graph.inputs, dims.iter().map(|(name, _)| name.as_str()))?;
    for info in graph.inputs.iter_mut().chain(&mut graph.outputs).chain(&mut graph.value_info) {
        let Some(Type::Tensor(tensor)) = &mut info.r#type else { continue };
        let symbols = shapes.describe(&info.name).shape().unwrap_or_default();
        for (axis, declared) in tensor.shape.iter_mut().flatten().enumerate() {
            let name = symbols.get(axis).and_then(|dim| Some(dim.as_symbol()?.name()));
            let name = name.or(declared.name().map(|name| name.as_str()));
            if let Some((_, size)) = dims.iter().rfind(|(own, _)| Some(own.as_str()) == name) {
                *declared = DeclaredDim::Size(i64::try_from(*size).unwrap_or(i64::MAX));
            }
        }
    }
    Ok(())
}
