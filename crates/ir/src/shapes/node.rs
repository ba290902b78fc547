//! Inferring nodes before the run.

use sardonyx_dim::Dim;
use sardonyx_tensor::catch_refusal;

use super::{Analysis, Form, Inference, ShapedNode};
use crate::builder::Patch;
use crate::model::Node;
use crate::{Descriptor, Name, Operands, Result, captures, error};

impl Inference {
    /// Describes the outputs of a node whose inputs are described.
    pub fn infer_node(&mut self, mut node: Node) -> Result<ShapedNode> {
        self.default_opset(&mut node);
        let captures = captures(&node);
        let proofs = self.proofs_for(1, node.inputs.len() + captures.len() + node.outputs.len());
        let (form, operator) = catch_refusal(|| proofs.during(|| self.infer_form(&node, &captures)))
            .map(|(form, rest)| (form, rest.operator))
            .map_err(|e| e.at(&node))?;
        if let Some((definition, _)) = &operator {
            node.op_type = definition.schema.name.clone();
        }
        Ok(ShapedNode { node, captures, form, operator })
    }

    fn infer_form(&mut self, node: &Node, captures: &[Name]) -> Result<(Form, Analysis)> {
        self.count_node()?;
        let mut inputs = self.operand_descriptors(node, captures)?;
        if self.read_moved_values(node, &inputs) {
            inputs = self.operand_descriptors(node, captures)?;
        }
        let operands = Operands { node, descriptors: &inputs, runtime: &[] };
        let mut analysis =
            match self.custom_outputs(node, &inputs)?.or_else(|| self.repeated_outputs(node, &inputs)) {
                Some(outputs) => Analysis { outputs, ..Analysis::default() },
                None => self
                    .analyse(operands, captures)
                    .or_else(|error| self.skip(node, error).map(|()| Analysis::default()))?,
            };
        if let Some(patch) = analysis.expansion.take() {
            let is_inlining = analysis.operator.is_none() || node.subgraphs().next().is_some();
            return Ok((Form::Expanded(self.infer_patch(patch, is_inlining)?), analysis));
        }
        let mut outputs = std::mem::take(&mut analysis.outputs);
        outputs.resize(node.outputs.len(), Descriptor::Unknown);
        if let Some((definition, _)) = &analysis.operator {
            self.propagate_values(&definition.schema, operands, &mut outputs);
        }
        self.set_with_origins(node.outputs.iter().cloned().zip(outputs).collect(), &analysis.fresh);
        if analysis.operator.as_ref().is_some_and(|(definition, _)| definition.schema.pure) {
            self.remember(node, &inputs, !analysis.fresh.is_empty());
        }
        Ok((analysis.direct.take().map_or(Form::Late, Form::Direct), analysis))
    }

    fn operand_descriptors(&self, node: &Node, captures: &[Name]) -> Result<Vec<Descriptor>> {
        let describe = |name: &Name| match self.get(name) {
            Some(descriptor) => Ok(self.simplified(descriptor)),
            None if name.is_empty() => Ok(Descriptor::Unknown),
            None => Err(error!(InvalidModel, "input `{name}` is not defined anywhere")),
        };
        node.inputs.iter().chain(captures).map(describe).collect()
    }

    /// Only nodes that are the model's own, and so are being inlined, have faults of their own.
    fn infer_patch(&mut self, patch: Patch, is_inlining: bool) -> Result<Vec<ShapedNode>> {
        for (name, descriptor) in patch.known {
            self.set(name, self.simplified(&descriptor));
        }
        self.depth += 1;
        let infer = |node: Node| match is_inlining && self.faults.is_some() {
            true => self.infer_node(node.clone()).or_else(|error| self.recover(&node, error)),
            false => self.infer_node(node),
        };
        let nodes = patch.nodes.into_iter().map(infer).collect();
        self.depth -= 1;
        nodes
    }

    /// Infers a rewrite's nodes. They may not require or assume anything new, and each value that they
    /// redefine must provably keep its type and shape; so a rewrite cannot narrow what a model accepts.
    pub(crate) fn try_patch(&mut self, patch: Patch) -> Result<Vec<ShapedNode>> {
        let before: Vec<(Name, Descriptor)> =
            patch.defined.iter().map(|name| (name.clone(), self.describe(name).clone())).collect();
        let origins: Vec<_> = patch.defined.iter().map(|name| self.origins.remove_entry(name)).collect();
        self.on_trial = true;
        let mut nodes = self.infer_patch(patch, false);
        self.on_trial = false;
        for ((name, old), origins) in before.into_iter().zip(origins) {
            let new = self.describe(&name);
            if nodes.is_ok() && !self.same_type_and_shape(&old, new) {
                nodes = Err(error!(InvalidModel, "`{name}` would change from {old} to {new}"));
            }
            self.origins.remove(&name);
            self.origins.extend(origins);
            self.set(name, old);
        }
        nodes
    }

    fn same_type_and_shape(&self, old: &Descriptor, new: &Descriptor) -> bool {
        let Some((a, b)) = old.shape().zip(new.shape()) else { return old == new };
        let equal = |(a, b): (&Dim, &Dim)| a == b || self.facts.prove(&a.equals(b)) == Some(true);
        old.dtype() == new.dtype() && a.len() == b.len() && a.iter().zip(b).all(equal)
    }
}
