//! Scan.

use std::sync::Arc;

use sardonyx_cpu::Executor;
use sardonyx_ir::LATEST_OPSET;
use sardonyx_ir::model::{AttributeValue, Graph, Initializer, Node, ValueInfo};
use smallvec::SmallVec;

use super::body;
use super::iteration::{BODY, Progress, Stacked, solve};
use crate::support::prelude::*;
use crate::support::strided::Mover;

/// Runs a subgraph on each slice of some tensors, carrying a state.
pub struct Scan {
    body: Arc<Graph>,
    /// Whether this is the form of opset 8, with a batch axis and a length for each sample.
    batched: bool,
    states: usize,
    /// The axis of each scanned input and of each stacked output, and whether it goes backwards.
    inputs: Vec<(i64, bool)>,
    outputs: Vec<(i64, bool)>,
}

/// What a [`Scan`] works out before it runs.
pub struct ScanGeometry {
    axes: Vec<usize>,
    stacked: Vec<Stacked>,
}

impl Scan {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let (body, batched, scanned) =
            (body(attrs, BODY, 0)?, attrs.opset() < 9, attrs.require::<usize>("num_scan_inputs")?);
        let states =
            (attrs.node().inputs.len() - usize::from(batched)).checked_sub(scanned).filter(|_| scanned > 0);
        let states = states.ok_or_else(|| error!(InvalidModel, "num_scan_inputs cannot be {scanned}"))?;
        ensure!(body.outputs.len() >= states, InvalidModel, "the body must return {states} states");
        let list = |name: &str, count: usize| {
            let values = attrs.or(name, vec![0i64; count])?;
            ensure!(values.len() == count, InvalidModel, "`{name}` must have {count} entries");
            Ok(values)
        };
        let walks = |axes, directions, count| -> Result<_> {
            Ok(list(axes, count)?
                .into_iter()
                .zip(list(directions, count)?)
                .map(|(axis, back)| (axis, back != 0))
                .collect())
        };
        let inputs =
            walks("scan_input_axes", if batched { "directions" } else { "scan_input_directions" }, scanned)?;
        let outputs = walks("scan_output_axes", "scan_output_directions", body.outputs.len() - states)?;
        Ok(Self { body, batched, states, inputs, outputs })
    }

    /// The graph that scans one sample of a batch. With `limited`, its first input is the sample's length, and
    /// its stacked outputs are padded with zeros.
    fn sample_graph(&self, limited: bool) -> Graph {
        let name = |part: &str| Name::from(format!("sardonyx.scan.{part}"));
        let names =
            |part: &str, count| (0..count).map(|index| name(&format!("{part}{index}"))).collect::<Vec<_>>();
        let (inputs, outputs) =
            (names("input", self.states + self.inputs.len()), names("output", self.body.outputs.len()));
        let [length, zero, end, steps, rest, pads] =
            ["length", "zero", "end", "steps", "rest", "pads"].map(name);
        let (mut graph, mut scanned, mut results) = (Graph::default(), inputs.clone(), outputs.clone());
        if limited {
            graph.initializers.push(Initializer::new(&zero, Tensor::vector(vec![0i64])));
            graph.nodes.extend([
                Node::new("Unsqueeze", [&length, &zero], [&end]),
                Node::new("Shape", [&inputs[self.states]], [&steps]).with("end", 1),
                Node::new("Sub", [&steps, &end], [&rest]),
                Node::new("Concat", [&zero, &rest], [&pads]).with("axis", 0),
            ]);
            for input in &mut scanned[self.states..] {
                let whole = std::mem::replace(input, format!("{input}.used").into());
                graph.nodes.push(Node::new("Slice", [&whole, &zero, &end], [&*input]));
            }
            for result in &mut results[self.states..] {
                let padded = std::mem::replace(result, format!("{result}.used").into());
                graph.nodes.push(Node::new("Pad", [result, &pads, &Name::default(), &zero], [padded]));
            }
        }
        let directions: Vec<i64> = self.inputs.iter().map(|&(_, backwards)| backwards.into()).collect();
        let scan = Node::new("Scan", scanned, results).with(BODY, AttributeValue::Graph(self.body.clone()));
        graph
            .nodes
            .push(scan.with("num_scan_inputs", self.inputs.len()).with("scan_input_directions", directions));
        graph.nodes.iter_mut().for_each(|node| node.opset = Some(LATEST_OPSET));
        graph.inputs = limited
            .then_some(length)
            .into_iter()
            .chain(inputs)
            .map(|name| ValueInfo::new(name, None))
            .collect();
        graph.outputs = outputs.into_iter().map(|name| ValueInfo::new(name, None)).collect();
        graph
    }
}

impl Op for Scan {
    type Geometry = ScanGeometry;

    /// The form of opset 8 is a scan over the batch, of a scan over the steps.
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        if self.batched {
            let given: Vec<&Name> = inputs.node().inputs[usize::from(!inputs.has(0))..].iter().collect();
            let scan = builder.op("Scan", &given).attr(BODY, self.sample_graph(inputs.has(0)));
            let outputs = scan.attr("num_scan_inputs", given.len()).outs(self.body.outputs.len());
            builder.define_all(&outputs);
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<ScanGeometry> {
        let mut inputs =
            (0..self.states).map(|index| cx.descriptor(index).cloned()).collect::<Result<Vec<_>>>()?;
        let (mut axes, mut runs) = (Vec::new(), None::<Dim>);
        for (index, &(axis, _)) in (self.states..).zip(&self.inputs) {
            let mut shape = cx.shape(index)?.to_vec();
            let axis = resolve_axis(axis, shape.len())?;
            let length = shape.remove(axis);
            runs = Some(cx.require_equal(
                runs.as_ref().unwrap_or(&length),
                &length,
                "the scanned axes must have one length",
            )?);
            inputs.push(TensorDescriptor::new(cx.dtype(index)?, shape).into());
            axes.push(axis);
        }
        let (outputs, runs) = (solve(cx, inputs, 0..self.states, 0)?, runs.unwrap_or_default());
        cx.require_body(BODY, &runs.gt(0))?;
        let stack = |(output, &(axis, _)): (usize, _)| {
            let item = outputs.as_ref().map(|outputs| &outputs[output]);
            Stacked::infer(cx, output, axis, &runs, item, &self.body.outputs[output])
        };
        Ok(ScanGeometry {
            axes,
            stacked: (self.states..).zip(&self.outputs).map(stack).collect::<Result<_>>()?,
        })
    }

    fn lower(&self, geometry: &ScanGeometry, cx: &mut Lower) -> Result<Lowered> {
        let stacked: Vec<_> = geometry.stacked.iter().map(|output| output.lower(cx)).collect();
        let walks: Vec<_> = geometry
            .axes
            .iter()
            .zip(&self.inputs)
            .map(|(&axis, &(_, backwards))| (axis, backwards))
            .collect();
        let (states, outputs, mover) = (self.states, self.outputs.clone(), Mover::auxiliary(cx));
        cx.kernel(move |io| {
            let (runs, mut progress) =
                (io.input(states)?.shape()[walks[0].0], Progress::new(0..states, stacked.len()));
            let mut slicers = (states..)
                .zip(&walks)
                .map(|(index, &(axis, _))| Ok(Slicer::new(io.input(index)?, axis)))
                .collect::<Result<Vec<_>>>()?;
            for run in 0..runs {
                let mut inputs: SmallVec<[_; 8]> = progress.carried(io).collect();
                for (slicer, &(_, backwards)) in slicers.iter_mut().zip(&walks) {
                    inputs.push(
                        slicer.at(if backwards { runs - 1 - run } else { run }, mover, io.executor())?.into(),
                    );
                }
                let outputs = io.run_body(BODY, &inputs)?;
                drop(inputs);
                progress.advance(outputs.into_iter());
            }
            progress
                .items
                .iter_mut()
                .zip(&outputs)
                .filter(|(_, (_, backwards))| *backwards)
                .for_each(|(items, _)| items.reverse());
            progress.finish(io, &stacked)
        })
    }
}

/// Gives the slices of a tensor along an axis: where they lie if they are contiguous, and otherwise as a copy.
struct Slicer<'a> {
    whole: TensorView<'a>,
    axis: usize,
    shape: Shape,
    copy: Option<Tensor>,
}

impl<'a> Slicer<'a> {
    fn new(whole: TensorView<'a>, axis: usize) -> Self {
        let mut shape = Shape::from(whole.shape());
        shape.remove(axis);
        Self { whole, axis, shape, copy: None }
    }

    fn at(&mut self, position: usize, mover: Mover, executor: &Executor) -> Result<TensorView<'_>> {
        let ((outer, _, inner), dtype) = (around_axis(self.whole.shape(), self.axis), self.whole.dtype());
        if outer == 1 && dtype != DType::String {
            let bytes = &self.whole.as_bytes()[position * inner * dtype.size()..][..inner * dtype.size()];
            return Ok(TensorView::from_bytes(dtype, &self.shape, bytes)?);
        }
        Ok(self
            .copy
            .insert(mover.part(executor, self.whole, self.axis, position..position + 1, false)?)
            .view())
    }
}
