//! Putting one node through its operator. Loading and the late path share this.

use std::sync::Arc;

use sardonyx_dim::{Dim, Symbol};
use sardonyx_tensor::DType;

use super::{Direct, Inference};
use crate::builder::Patch;
use crate::claims::claim_attributes;
use crate::context::Definition;
use crate::limits::{MAX_NESTING, MAX_RANK};
use crate::op::{Inferred, Instance};
use crate::scope::Meaning;
use crate::{
    Attrs, Builder, Descriptor, Error, ErrorKind, Infer, Mark, Name, Operands, Result, bail, ensure,
};

/// What an operator made of a node.
#[derive(Default)]
pub(crate) struct Analysis {
    pub operator: Option<(Arc<Definition>, Arc<dyn Instance>)>,
    pub outputs: Vec<Descriptor>,
    pub fresh: Vec<(Symbol, Option<Dim>)>,
    /// Exactly one of the next three is set.
    pub direct: Option<Direct>,
    pub expansion: Option<Patch>,
    pub deferral: Option<Error>,
}

impl Inference {
    pub(crate) fn analyse(&mut self, operands: Operands<'_>, captures: &[Name]) -> Result<Analysis> {
        ensure!(
            self.depth <= MAX_NESTING,
            Limit,
            "subgraphs and functions nest more than {MAX_NESTING} deep"
        );
        let mut analysis = Analysis::default();
        match self.run_rules(operands, captures, &mut analysis) {
            Err(error) if error.kind() == ErrorKind::Deferred => analysis.deferral = Some(error),
            Err(error) => return Err(with_inputs(error, operands)),
            Ok(()) => {}
        }
        if operands.runtime.is_empty() && analysis.expansion.is_none() && !self.on_trial {
            self.measure_unwieldy_sizes(operands, &mut analysis);
        }
        Ok(analysis)
    }

    fn run_rules(
        &mut self,
        operands: Operands<'_>,
        captures: &[Name],
        analysis: &mut Analysis,
    ) -> Result<()> {
        let node = operands.node;
        let builder = Builder::new(&self.scope, node);
        let (definition, instance) = match self.scope.resolve(node)? {
            Meaning::Function(function) => {
                builder.call(&function)?;
                analysis.expansion = Some(builder.finish().unwrap_or_default());
                return Ok(());
            }
            Meaning::Operator(definition, opset) => {
                definition.schema.check_arity(node)?;
                claim_attributes(node);
                let instance = (definition.parse)(&Attrs { node, opset, scope: &self.scope })?;
                (definition, instance)
            }
        };
        analysis.operator = Some((definition.clone(), instance.clone()));
        instance.expand(&operands, &builder)?;
        if let Some(patch) = builder.finish() {
            let missing = (0..node.outputs.len())
                .find(|&i| operands.wants(i) && !patch.defined.contains(&node.outputs[i]));
            if let Some(index) = missing {
                bail!(Unsupported, "output {index} is not available with these inputs and attributes");
            }
            analysis.expansion = Some(patch);
            return Ok(());
        }

        let mut cx = Infer::new(operands, captures, self);
        let geometry = instance.infer(&mut cx);
        let Inferred { outputs, fresh, released, bodies, work } = cx.finish();
        (analysis.outputs, analysis.fresh) = (outputs, fresh);
        let geometry = geometry?;
        check_outputs(&analysis.outputs)?;
        let has_half = operands.descriptors.iter().any(|input| input.dtype().is_some_and(DType::is_half));
        if definition.schema.widens && has_half {
            analysis.expansion = self.widened(operands, &analysis.outputs);
        } else {
            analysis.direct = Some(Direct { instance, geometry, released, bodies, work });
        }
        Ok(())
    }

    /// The node computed in `float32`, between casts.
    fn widened(&self, operands: Operands<'_>, outputs: &[Descriptor]) -> Option<Patch> {
        let (node, builder) = (operands.node, Builder::new(&self.scope, operands.node));
        let half = |descriptor: &Descriptor| descriptor.dtype().filter(|dtype| dtype.is_half());
        let widen = |(name, input): (&Name, _)| {
            half(input).map_or_else(|| name.clone(), |_| builder.cast(name, DType::F32))
        };
        let inputs: Vec<Name> = node.inputs.iter().zip(operands.descriptors).map(widen).collect();
        let wanted = (0..outputs.len()).map(|index| operands.wants(index));
        let results = builder.like(node, &Vec::from_iter(&inputs)).outs_where(wanted);
        for (index, wide) in results.iter().enumerate().filter(|&(index, _)| operands.wants(index)) {
            let narrow =
                |dtype| builder.op("Cast", &[wide]).attr("to", dtype).marked(Mark::NarrowsBack).out();
            builder.define(index, &half(&outputs[index]).map_or_else(|| wide.clone(), narrow));
        }
        Some(builder.finish().unwrap_or_default())
    }
}

fn check_outputs(outputs: &[Descriptor]) -> Result<()> {
    for (output, shape) in outputs.iter().filter_map(|output| Some((output, output.shape()?))) {
        ensure!(
            shape.len() <= MAX_RANK,
            Limit,
            "an output has rank {}, above the limit of {MAX_RANK}",
            shape.len()
        );
        if !shape.iter().all(Dim::is_valid) {
            return Err(Error::deferred("a size too large or intricate to follow"));
        }
        let is_negative = |dim: &Dim| dim.as_const().is_some_and(|size| size < 0);
        ensure!(
            !shape.iter().any(is_negative),
            InvalidModel,
            "an output would be {output}, with a negative size"
        );
    }
    Ok(())
}

/// Adds the node's inputs to an error that may be about them.
fn with_inputs(error: Error, operands: Operands<'_>) -> Error {
    const MOST_LISTED: usize = 8;
    if error.kind() != ErrorKind::InvalidModel || error.location().node.is_some() || !operands.has(0) {
        return error;
    }
    let given = operands.node.inputs.iter().zip(operands.descriptors).filter(|(name, _)| !name.is_empty());
    let listed: Vec<String> =
        given.take(MOST_LISTED).map(|(name, input)| format!("`{name}`: {input}")).collect();
    error.with_note(format!("its inputs are {}", listed.join(", ")))
}
