//! Loop.

use std::sync::Arc;

use sardonyx_ir::model::{Graph, Type};
use sardonyx_ir::{Updated, reads};
use sardonyx_tensor::ValueRef;
use smallvec::SmallVec;

use super::iteration::{BODY, Progress, Stacked, solve};
use super::{body, is_true};
use crate::support::formulas::scalar_value;
use crate::support::prelude::*;

/// The most nodes that are followed from a carried value. Longer chains are rare, and each link costs a pass over the body.
const LONGEST_CHAIN: usize = 8;

/// Runs a subgraph up to a number of times, while a condition holds.
pub struct Loop {
    body: Arc<Graph>,
}

/// What a [`Loop`] works out before it runs.
pub struct LoopGeometry {
    most_runs: Option<Dim>,
    stacked: Vec<Stacked>,
}

impl Loop {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let (body, carried) = (body(attrs, BODY, 1)?, attrs.node().inputs.len().saturating_sub(2));
        ensure!(
            body.outputs.len() > carried,
            InvalidModel,
            "the body must return a condition and {carried} carried values"
        );
        Ok(Self { body })
    }

    /// The shape of the counter or the condition: a scalar, unless the body declares a vector.
    fn control_shape(&self, input: usize) -> &'static [usize] {
        match self.body.inputs.get(input).and_then(|input| input.r#type.as_ref()) {
            Some(Type::Tensor(tensor)) if tensor.shape.as_ref().is_some_and(|shape| shape.len() == 1) => &[1],
            _ => &[],
        }
    }

    /// Whether all that the body does with a carried value is to append to it as a sequence, and return it.
    fn only_appends(&self, carried: usize) -> bool {
        let (Some(input), result) = (self.body.inputs.get(2 + carried), &self.body.outputs[1 + carried].name)
        else {
            return false;
        };
        let mut name = &input.name;
        for link in 0..LONGEST_CHAIN {
            let mut readers = self.body.nodes.iter().filter(|node| reads(node).any(|read| read == *name));
            let returns = self.body.outputs.iter().filter(|output| output.name == *name).count();
            let Some(node) = readers.next() else { return link > 0 && returns == 1 && name == result };
            let given = Vec::from_iter(node.inputs.iter().filter(|input| !input.is_empty()));
            let passes_on = match (node.qualified_op_type().as_str(), &given[..]) {
                ("SequenceInsert", [sequence, item]) => *sequence == name && item != sequence,
                ("Identity", [_]) => link > 0,
                _ => false,
            };
            match node.outputs.first() {
                Some(next) if passes_on && returns == 0 && readers.next().is_none() => name = next,
                _ => return false,
            }
        }
        false
    }

    /// Whether the body returns a carried value with only some elements replaced, as when it fills a buffer.
    fn scatters_into(&self, carried: usize) -> bool {
        let maker = |name: &Name| self.body.nodes.iter().find(|node| node.outputs.first() == Some(name));
        let (mut name, mut scatters) = (&self.body.outputs[1 + carried].name, false);
        for _ in 0..LONGEST_CHAIN {
            let Some(node) = maker(name) else {
                return scatters
                    && self.body.inputs.get(2 + carried).is_some_and(|input| input.name == *name);
            };
            let Some(data) = node.inputs.first() else { break };
            match node.qualified_op_type().as_str() {
                "Scatter" | "ScatterElements" | "ScatterND" | "TensorScatter" => scatters = true,
                "Identity" => {}
                _ => break,
            }
            name = data;
        }
        false
    }

    /// The condition as the body sees it, which is true or it would not run.
    fn condition(&self) -> Result<Tensor> {
        Ok(Tensor::new(self.control_shape(1), vec![true])?)
    }
}

impl Op for Loop {
    type Geometry = LoopGeometry;

    fn infer(&self, cx: &mut Infer) -> Result<LoopGeometry> {
        let counter = TensorDescriptor::new(DType::I64, self.control_shape(0).iter().copied());
        let mut inputs = vec![counter.into(), Constant::from(self.condition()?).into()];
        for index in 2..cx.input_count() {
            inputs.push(cx.descriptor(index)?.clone());
        }
        let carried = inputs.len() - 2;
        let outputs = solve(cx, inputs, 2..2 + carried, 1)?;

        let most_runs = cx.has(0).then(|| cx.dim(0)).transpose()?.map(|most| cx.simplify(&most.max(0)));
        let starts = if cx.has(1) { scalar_value(cx, 1) } else { Some(Dim::ONE) };
        let has_count = most_runs.as_ref().map_or(Cond::TRUE, |most| most.gt(0));
        cx.require_body(
            BODY,
            &starts.as_ref().map_or(Cond::FALSE, |starts| starts.differs(0).and(has_count)),
        )?;
        let goes_on = outputs.as_ref().and_then(|outputs| outputs[0].as_tensor()?.values());
        let never_stops = goes_on.is_some_and(|values| values == [Dim::ONE]) && starts == Some(Dim::ONE);
        let runs = match &most_runs {
            Some(most) if never_stops => most.clone(),
            // Exporters give a loop without a count the largest one, which is no useful bound.
            most => cx.fresh(
                "Loop_runs",
                most.clone().filter(|most| most.as_const().is_none_or(|most| most < i32::MAX.into())),
            ),
        };
        let stack = |output: usize| {
            let item = outputs.as_ref().map(|outputs| &outputs[1 + output]);
            Stacked::infer(cx, output, 0, &runs, item, &self.body.outputs[1 + output])
        };
        let stacked = (carried..self.body.outputs.len() - 1).map(stack).collect::<Result<_>>()?;
        Ok(LoopGeometry { most_runs, stacked })
    }

    fn lower(&self, geometry: &LoopGeometry, cx: &mut Lower) -> Result<Lowered> {
        let most_runs = geometry.most_runs.as_ref().map(|most| cx.param(most));
        let stacked: Vec<_> = geometry.stacked.iter().map(|output| output.lower(cx)).collect();
        let (counter_shape, condition) = (self.control_shape(0), self.condition()?);
        let is_sequence = |index: &usize| matches!(cx.descriptor(2 + index), Ok(Descriptor::Sequence(_)));
        let appended = Vec::from_iter(
            (0..cx.input_count().saturating_sub(2))
                .filter(is_sequence)
                .filter(|&index| self.only_appends(index)),
        );
        let is_numeric = |index: &usize| cx.dtype(2 + index).is_ok_and(|dtype| dtype != DType::String);
        let filled = Vec::from_iter(
            (0..cx.input_count().saturating_sub(2))
                .filter(is_numeric)
                .filter(|&index| self.scatters_into(index)),
        );
        cx.kernel(move |io| {
            let own_copy = |&index: &usize| -> Result<Updated> {
                let initial = io.input(2 + index)?;
                let mut buffer = TensorBuf::zeros(initial.dtype(), initial.shape())?;
                buffer.view_mut().copy_from(initial)?;
                Ok(Updated { input: 2 + index, output: 1 + index, buffer })
            };
            let mut buffers = try_collect_results(filled.iter().map(own_copy))?;
            let mut progress = Progress::new(io.input_count().min(2)..io.input_count(), stacked.len())
                .appending_to(&appended);
            let mut goes_on = io.optional(1).map_or(Ok(true), is_true)?;
            for run in 0..most_runs.map_or(i64::MAX, |most| io.param(most)) {
                if !goes_on {
                    break;
                }
                let counter = [run];
                let controls = [TensorView::new(counter_shape, &counter)?.into(), ValueRef::from(&condition)];
                let inputs: SmallVec<[_; 8]> = controls.into_iter().chain(progress.carried(io)).collect();
                let outputs = match &mut buffers[..] {
                    [] => io.run_body(BODY, &inputs)?,
                    buffers => io.bodies.run_updating(BODY, &inputs, buffers)?,
                };
                drop(inputs);
                goes_on = is_true(outputs[0].tensor()?.view())?;
                progress.advance(outputs.into_iter().skip(1));
            }
            buffers.into_iter().for_each(|own| progress.replace(own.output - 1, own.buffer.into()));
            progress.finish(io, &stacked)
        })
    }
}
