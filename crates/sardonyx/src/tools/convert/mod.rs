//! Changing a model's opset, dimensions and names.

mod dims;
mod formulas;
mod opset;
mod reshapes;
mod signatures;
mod steps;

use sardonyx_ir::claims::try_copy;
use sardonyx_ir::model::Model;
use sardonyx_ir::{Context, Name, NameSet, Result, Scope, ensure};

pub(super) use self::dims::redeclare_outputs;
pub(super) use self::opset::to_opset;
use super::optimize::fix_dims;
use super::require_value;
use crate::session::{contained, require_opsets};

/// What to [`convert`]. Dimensions are changed first, then the opset, then names, so all use the old names.
#[derive(Clone, Default)]
pub struct ConvertOptions {
    context: Option<Context>,
    opset: Option<u32>,
    fixed: Vec<(String, usize)>,
    dynamic: Vec<(String, usize, String)>,
    renames: Vec<(Name, Name)>,
}

impl ConvertOptions {
    /// No change.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes operators from this context rather than the built-in one.
    pub fn context(self, context: &Context) -> Self {
        Self { context: Some(context.clone()), ..self }
    }

    /// Moves to this opset of the standard domain, up or down.
    pub fn opset(self, opset: u32) -> Self {
        Self { opset: Some(opset), ..self }
    }

    /// Fixes the size of an input dimension. One with no name is `INPUT_AXIS`, such as `x_0`.
    pub fn dim(mut self, name: &str, size: usize) -> Self {
        self.fixed.push((name.to_owned(), size));
        self
    }

    /// Lets an axis of an input have any size, and calls it `name`.
    pub fn dynamic(mut self, input: &str, axis: usize, name: &str) -> Self {
        self.dynamic.push((input.to_owned(), axis, name.to_owned()));
        self
    }

    /// Renames an input, an output or any other value of the main graph.
    pub fn rename(mut self, old: &str, new: &str) -> Self {
        self.renames.push((old.into(), new.into()));
        self
    }
}

/// A model that computes the same with another opset, other dimensions or other names.
///
/// It fails with [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported), and names the nodes, where there is no equivalent.
pub fn convert(model: &Model, options: &ConvertOptions) -> Result<Model> {
    require_opsets(model)?;
    let (mut model, context) =
        (try_copy(model)?, options.context.as_ref().unwrap_or_else(|| crate::built_in()));
    contained(move || {
        if !options.fixed.is_empty() {
            fix_dims(&mut model, &options.fixed, &Scope::new(context, context.executor_or_serial()))?;
            dims::settle_fixed(&mut model, context)?;
        }
        if !options.dynamic.is_empty() {
            dims::open(&mut model, &options.dynamic, context)?;
        }
        if let Some(opset) = options.opset {
            model = to_opset(model, opset, context)?;
        }
        rename(&mut model, &options.renames)?;
        Ok(model)
    })
}

fn rename(model: &mut Model, renames: &[(Name, Name)]) -> Result<()> {
    let graphs = model.graph.with_subgraphs();
    let is_freed = |name: &&Name| renames.iter().any(|(old, _)| old == *name);
    let nested = graphs[1..].iter().flat_map(|graph| graph.defined_names());
    let mut taken: NameSet =
        model.graph.defined_names().filter(|name| !is_freed(name)).chain(nested).cloned().collect();
    let mut renamed = NameSet::default();
    for (old, new) in renames {
        require_value(&model.graph, old)?;
        ensure!(renamed.insert(old.clone()), InvalidInput, "`{old}` is renamed twice");
        ensure!(!new.is_empty(), InvalidInput, "the new name of `{old}` is empty");
        ensure!(
            taken.insert(new.clone()),
            InvalidInput,
            "`{old}` cannot be renamed, since there is a `{new}` already"
        );
    }
    model.graph.rename(renames.iter().cloned());
    Ok(())
}
