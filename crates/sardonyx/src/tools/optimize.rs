//! Making a smaller, equivalent, standard model.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use sardonyx_ir::claims::try_copy;
use sardonyx_ir::model::{DeclaredDim, Model, Type};
use sardonyx_ir::{Action, ActionHandler, ActionKind, Assume, Context, Inference, Result, Scope};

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
pub fn optimize(model: &Model, options: &OptimizeOptions) -> Result<Optimized> {
    let (mut model, mut scope) = (try_copy(model)?, options.session.scope());
    require_opsets(&model)?;
    scope.import(&model);
    if !scope.context().allows_unregistered() {
        scope.check_supported(&model.graph.nodes)?;
    }
    sardonyx_onnx::verify_external_data(&model)?;
    fix_dims(&mut model, &options.dims, &scope)?;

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
    let model = contained(|| sardonyx_passes::simplify::simplify(model, scope.with_actions(counter)))?;
    let rewrites = std::mem::take(&mut *counts.lock().unwrap_or_else(PoisonError::into_inner));
    Ok(Optimized { model, rewrites })
}

fn fix_dims(model: &mut Model, dims: &[(String, usize)], scope: &Scope) -> Result<()> {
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
