//! The context of a shape rule.

use std::fmt::Display;
use std::ops::Deref;

use sardonyx_dim::{Cond, Dim, Symbol};
use sardonyx_tensor::{DType, try_collect};

use super::{Operands, check_cancelled};
use crate::model::AttributeValue;
use crate::shapes::{Body, Precision, Requirement};
use crate::{
    Content, Descriptor, ErrorKind, Inference, Name, Result, SequenceDescriptor, TensorDescriptor, bail,
    ensure, mentions,
};

/// What a shape rule reads its inputs from and writes its outputs to.
pub struct Infer<'a> {
    operands: Operands<'a>,
    captures: &'a [Name],
    shapes: &'a mut Inference,
    result: Inferred,
}

/// Everything that a shape rule has said.
#[derive(Default)]
pub(crate) struct Inferred {
    pub outputs: Vec<Descriptor>,
    /// Symbols for sizes that depend on the data, each with its upper bound.
    pub fresh: Vec<(Symbol, Option<Dim>)>,
    pub released: Vec<usize>,
    pub bodies: Vec<Body>,
    pub work: Option<Dim>,
}

impl<'a> Deref for Infer<'a> {
    type Target = Operands<'a>;

    fn deref(&self) -> &Operands<'a> {
        &self.operands
    }
}

impl<'a> Infer<'a> {
    pub(crate) fn new(operands: Operands<'a>, captures: &'a [Name], shapes: &'a mut Inference) -> Self {
        let outputs = vec![Descriptor::Unknown; operands.output_count()];
        Self { operands, captures, shapes, result: Inferred { outputs, ..Inferred::default() } }
    }

    pub(crate) fn finish(self) -> Inferred {
        self.result
    }

    /// The elements of an integer input that gives sizes, positions or counts. Those that depend on the data
    /// become symbols, read from the tensor during the run. The kernel is not passed this input.
    pub fn dims(&mut self, index: usize) -> Result<Vec<Dim>> {
        let hint = self.name(index);
        self.dims_named(index, &hint)
    }

    /// [`dims`](Self::dims), with any new symbols named after `hint`.
    pub fn dims_named(&mut self, index: usize, hint: &str) -> Result<Vec<Dim>> {
        let tensor = self.tensor(index)?;
        let dims = match &tensor.content {
            Content::Dims(dims) => dims.to_vec(),
            _ if tensor.constant().is_some() || !self.runtime.is_empty() => {
                try_collect(self.ints(index)?.into_iter().map(Dim::from))?
            }
            _ => self
                .shapes
                .read_at_run_time(&self.name(index), hint)
                .ok_or_else(|| self.unknown("value", index))?,
        };
        self.release(index);
        Ok(dims)
    }

    /// [`dims`](Self::dims) of an input that must hold exactly one element.
    pub fn dim(&mut self, index: usize) -> Result<Dim> {
        match <[Dim; 1]>::try_from(self.dims(index)?) {
            Ok([dim]) => Ok(dim),
            Err(all) => {
                bail!(InvalidModel, "input `{}` must hold one element, not {}", self.name(index), all.len())
            }
        }
    }

    /// Says that the kernel does not read an input, so that it need not be computed or kept for it.
    pub fn release(&mut self, index: usize) {
        self.result.released.push(index);
    }

    /// States what the model needs, with the reason as a phrase such as "the inner sizes must match". What
    /// cannot be proved is checked before each run, and is reported as a limit on the inputs.
    pub fn require(&mut self, condition: Cond, reason: impl Display) -> Result<()> {
        self.shapes.require(&condition, self.operands.node, &reason)
    }

    /// Requires two sizes to be equal, and gives their common value.
    pub fn require_equal(
        &mut self,
        a: impl Into<Dim>,
        b: impl Into<Dim>,
        reason: impl Display,
    ) -> Result<Dim> {
        let (a, b) = (a.into(), b.into());
        if a != b {
            self.require(a.equals(&b), format_args!("{reason} ({a} and {b})"))?;
        }
        Ok(self.simplify(if b.as_const().is_some() { &b } else { &a }))
    }

    /// Whether the rule may rely on `condition`, which only makes the plan simpler. If it may, inputs that
    /// break the condition get another plan. The rule must be right for either answer.
    pub fn assume(&mut self, condition: Cond) -> bool {
        self.shapes.assume(&condition)
    }

    /// Whether `condition` always holds, never holds, or (`None`) cannot be decided yet.
    pub fn prove(&self, condition: &Cond) -> Option<bool> {
        self.shapes.facts().prove(condition)
    }

    /// The simplest form of `dim` under all that is known.
    pub fn simplify(&self, dim: &Dim) -> Dim {
        self.shapes.facts().simplify(dim)
    }

    /// The shape that `a` and `b` broadcast to, as in NumPy.
    pub fn broadcast(&mut self, a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let mut shape = long.to_vec();
        for (a, b) in shape.iter_mut().rev().zip(short.iter().rev()).filter(|(a, b)| **a != **b && **b != 1) {
            if *a == 1 {
                *a = b.clone();
                continue;
            }
            // One node can have any number of inputs.
            check_cancelled()?;
            // Where the requirement could not make two symbols equal, an assumption that they are stands for both.
            let may_be_one = |size: &Dim| size.as_symbol().is_some() && self.prove(&size.equals(1)).is_none();
            if may_be_one(a) && may_be_one(b) && self.assume(a.equals(b)) {
                *a = self.simplify(a);
                continue;
            }
            self.require(Cond::broadcastable(a, b), format_args!("sizes {a} and {b} must broadcast"))?;
            let joined = if self.assume(a.equals(b)) { a.clone() } else { a.broadcast(b) };
            *a = self.simplify(&joined);
        }
        Ok(shape)
    }

    /// Requires that `from` broadcasts to exactly `to`.
    pub fn broadcast_to(&mut self, from: &[Dim], to: &[Dim]) -> Result<()> {
        ensure!(
            from.len() <= to.len(),
            InvalidModel,
            "rank {} does not broadcast to rank {}",
            from.len(),
            to.len()
        );
        from.iter().rev().zip(to.iter().rev()).filter(|(a, b)| a != b).try_for_each(|(a, b)| {
            self.require(a.equals(b).or(a.equals(1)), format_args!("size {a} must broadcast to {b}"))
        })
    }

    /// A symbol for a size that depends on the data, at most `bound`. Give it as a whole axis of an output,
    /// and have the kernel [`set`](super::Io::set) that output.
    pub fn fresh(&mut self, hint: &str, bound: Option<Dim>) -> Dim {
        let symbol = self.shapes.fresh_size(hint);
        self.result.fresh.push((symbol.clone(), bound));
        symbol.into()
    }

    /// Whether `dim` depends on a symbol that this rule made with [`fresh`](Self::fresh).
    pub fn is_fresh(&self, dim: &Dim) -> bool {
        let fresh = &self.result.fresh;
        // Each symbol has a later epoch than the one before.
        mentions(dim, |symbol| {
            fresh
                .binary_search_by_key(&symbol.epoch(), |(own, _)| own.epoch())
                .is_ok_and(|at| fresh[at].0 == *symbol)
        })
    }

    /// Describes an output as a tensor. An output that the node does not have is ignored.
    pub fn output(&mut self, index: usize, dtype: DType, shape: impl IntoIterator<Item = impl Into<Dim>>) {
        self.set(index, TensorDescriptor::new(dtype, shape));
    }

    /// Describes an output in full. Unless that is a tensor of known type and shape, the kernel must
    /// [`set`](super::Io::set) it. What is described before deferring still holds.
    pub fn set(&mut self, index: usize, descriptor: impl Into<Descriptor>) {
        if let Some(output) = self.result.outputs.get_mut(index) {
            *output = descriptor.into();
        }
    }

    /// Gives each element of an output already described, so that no kernel runs for it. This is ignored
    /// unless the output is small and of a tracked type.
    pub fn set_values(&mut self, index: usize, values: Vec<Dim>) {
        if let Some(Descriptor::Tensor(tensor)) = self.result.outputs.get_mut(index)
            && tensor.trackable_len() == Some(values.len())
        {
            tensor.content = Content::Dims(values.into());
        }
    }

    /// Gives the smallest and largest element of an output already described; both must really occur.
    pub fn set_extremes(&mut self, index: usize, min: Dim, max: Dim) {
        if let Some(Descriptor::Tensor(tensor @ TensorDescriptor { content: Content::Unknown, .. })) =
            self.result.outputs.get_mut(index)
        {
            tensor.content = Content::Extremes(min, max);
        }
    }

    /// Gives the node's arithmetic, counting a multiply-add as two operations.
    pub fn work(&mut self, operations: Dim) {
        self.result.work = Some(operations);
    }

    /// Infers the graph in an attribute for these inputs, and describes its outputs. The kernel can then
    /// [run](super::Io::run_body) it on values that fit them; a later call replaces an earlier one.
    ///
    /// Give a [`fresh`](Self::fresh) symbol for an input size that changes between runs of the body. Output
    /// sizes that depend on one, or on anything else inside the body, come back as new fresh symbols.
    /// `None` means that the body fails whenever it is run, which is an error only if it is.
    pub fn subgraph(&mut self, attribute: &str, inputs: Vec<Descriptor>) -> Result<Option<Vec<Descriptor>>> {
        let Some(AttributeValue::Graph(graph)) = self.node.attribute(attribute) else {
            bail!(InvalidModel, "attribute `{attribute}` must be a graph")
        };
        let captured =
            self.captures.iter().cloned().zip(self.descriptors[self.input_count()..].iter().cloned());
        let varying: Vec<Symbol> = self.result.fresh.iter().map(|(symbol, _)| symbol.clone()).collect();
        let is_repeat = self.result.bodies.iter().any(|body| body.attribute == attribute);
        let body = self.shapes.infer_body(
            attribute.into(),
            graph,
            inputs,
            captured.collect(),
            &varying,
            is_repeat,
        )?;
        let outputs =
            body.graph.as_ref().ok().filter(|graph| graph.shapes.faults().is_empty()).map(|graph| {
                let inner = graph.shapes.own_symbols();
                let is_inner = |dim: &Dim| mentions(dim, |symbol| inner.contains(symbol));
                graph.outputs.iter().map(|name| self.export(graph.shapes.describe(name), &is_inner)).collect()
            });
        self.result.bodies.retain(|old| old.attribute != attribute);
        self.result.bodies.push(body);
        Ok(outputs)
    }

    /// What the next pass over a loop's [body](Self::subgraph) should take a `carried` value to be. That is `carried`
    /// itself, until passes have taken too much work for the size of the model. Then it says less, with
    /// [`fresh`](Self::fresh) symbols named after `hint`, so that nested loops do not multiply their passes.
    pub fn loosened(&mut self, carried: &Descriptor, hint: &str) -> Descriptor {
        match (self.shapes.loop_precision(), carried) {
            (Precision::Nothing, _) => Descriptor::Unknown,
            (Precision::Ranks, Descriptor::Tensor(tensor)) => {
                let open =
                    |size: &Dim| if self.is_fresh(size) { size.clone() } else { self.fresh(hint, None) };
                let shape = carried.shape().map(|shape| shape.iter().map(open).collect());
                TensorDescriptor { shape, ..TensorDescriptor::unranked(tensor.dtype) }.into()
            }
            (Precision::Ranks, Descriptor::Sequence(sequence)) => {
                let shape = sequence.shape.as_ref().map(|shape| vec![None; shape.len()]);
                SequenceDescriptor { dtype: sequence.dtype, shape, ..Default::default() }.into()
            }
            _ => carried.clone(),
        }
    }

    /// What an inferred subgraph requires of the sizes outside it. `FALSE` means that it never runs well.
    pub fn body_condition(&self, attribute: &str) -> Cond {
        self.body_requirements(attribute).iter().fold(Cond::TRUE, |all, own| all.and(&own.condition))
    }

    /// Requires what an inferred subgraph does, wherever `runs` holds. `runs` must imply that the node fails
    /// unless that subgraph runs well.
    pub fn require_body(&mut self, attribute: &str, runs: &Cond) -> Result<()> {
        let place = self.node.label().clone();
        for Requirement { condition, node, op_type, reason } in self.body_requirements(attribute) {
            let condition = self.shapes.facts().simplify_cond(&condition.or(!runs));
            // What is too intricate to state or can never hold is left to the subgraph, whose error says more.
            if condition.is_valid() && condition.as_const().is_none() {
                let reason = format_args!("{reason}, in `{attribute}` of `{place}`");
                self.shapes.require_for(&condition, (&node, &op_type), &reason)?;
            }
        }
        Ok(())
    }

    fn body_requirements(&self, attribute: &str) -> Vec<Requirement> {
        match self.result.bodies.iter().find(|body| body.attribute == attribute).map(|body| &body.graph) {
            Some(Ok(graph)) => {
                let inner = graph.shapes.own_symbols();
                let is_outer = |own: &&Requirement| {
                    let mut is_outer = true;
                    own.condition.for_each_symbol(&mut |symbol| {
                        is_outer &= !inner.contains(symbol) && !self.is_fresh(&symbol.into());
                    });
                    is_outer
                };
                graph.shapes.requirements().iter().filter(is_outer).cloned().collect()
            }
            Some(Err(error)) if error.kind() == ErrorKind::InvalidModel => {
                let own = || (self.node.label().clone(), self.node.op_type.clone());
                let (node, op_type) = error.location().node.clone().unwrap_or_else(own);
                vec![Requirement {
                    condition: Cond::FALSE,
                    node,
                    op_type,
                    reason: error.message().to_owned(),
                }]
            }
            _ => Vec::new(),
        }
    }

    fn export(&mut self, descriptor: &Descriptor, is_inner: &dyn Fn(&Dim) -> bool) -> Descriptor {
        let mut outer = descriptor.map_dims(&mut |dim| (!is_inner(dim)).then(|| dim.clone()));
        if let (Descriptor::Tensor(tensor), Some(shape)) = (&mut outer, descriptor.shape()) {
            let hint = self.node.op_type.clone();
            let axes =
                shape.iter().map(|dim| if is_inner(dim) { self.fresh(&hint, None) } else { dim.clone() });
            tensor.shape = Some(axes.collect());
        }
        outer
    }
}
