//! What Loop and Scan share: values carried from one run of the body to the next, and outputs stacked over
//! the runs.

use std::ops::Range;

use sardonyx_ir::Params;
use sardonyx_ir::model::{DeclaredDim, Type, ValueInfo};
use sardonyx_tensor::{Charge, Value, ValueRef};

use super::join::join;
use crate::support::prelude::*;
use crate::support::strided::Mover;

pub const BODY: &str = "body";

/// Infers the body for inputs that fit every run, and describes the node's first outputs, the carried values.
///
/// `inputs` has the initial values at `carried`; the next ones are the body's outputs from `first_next` on. The
/// result is all of the body's outputs, unless it cannot run.
pub fn solve(
    cx: &mut Infer,
    mut inputs: Vec<Descriptor>,
    carried: Range<usize>,
    first_next: usize,
) -> Result<Option<Vec<Descriptor>>> {
    for input in &mut inputs[carried.clone()] {
        if let Descriptor::Tensor(tensor) = input {
            *tensor = tensor.without_content();
        }
    }
    let hint = format!("{}_n", cx.node().op_type);
    let outputs = loop {
        inputs[carried.clone()].iter_mut().for_each(|input| *input = cx.loosened(input, &hint));
        let Some(outputs) = cx.subgraph(BODY, inputs.clone())? else { break None };
        let mut is_stable = true;
        for (input, next) in inputs[carried.clone()].iter_mut().zip(&outputs[first_next..]) {
            let widened = join(input, next, &mut |old, _| {
                if cx.is_fresh(old) { old.clone() } else { cx.fresh(&hint, None) }
            });
            is_stable &= widened == *input;
            *input = widened;
        }
        if is_stable {
            break Some(outputs);
        }
    };
    for (index, input) in inputs[carried].iter().enumerate() {
        // A symbol that varies between runs of the body is not also the size at the end.
        let last = input
            .map_dims(&mut |dim| Some(if cx.is_fresh(dim) { cx.fresh(&hint, None) } else { dim.clone() }));
        cx.set(index, last);
    }
    Ok(outputs)
}

/// An output that stacks one tensor from each run of the body.
#[derive(Clone)]
pub struct Stacked {
    output: usize,
    axis: i64,
    /// The type and shape of one tensor, for when there are no runs.
    dtype: Option<DType>,
    sizes: Vec<Dim>,
}

impl Stacked {
    /// Describes `output` as `runs` tensors like `item` along a new `axis`.
    pub fn infer(
        cx: &mut Infer,
        output: usize,
        axis: i64,
        runs: &Dim,
        item: Option<&Descriptor>,
        declared: &ValueInfo,
    ) -> Result<Self> {
        let declared = if let Some(Type::Tensor(tensor)) = &declared.r#type {
            tensor.clone()
        } else {
            Default::default()
        };
        let dtype = item.and_then(Descriptor::dtype);
        let Some((dtype, shape)) = dtype.zip(item.and_then(Descriptor::shape)) else {
            cx.set(output, TensorDescriptor::unranked(dtype));
            let size = |dim: &DeclaredDim| {
                if let DeclaredDim::Size(size @ 0..) = dim { (*size).into() } else { Dim::ZERO }
            };
            return Ok(Self {
                output,
                axis,
                dtype: dtype.or(declared.dtype),
                sizes: declared.shape.iter().flatten().map(size).collect(),
            });
        };
        // What the body requires need not hold if it never runs, so a size may then come out negative.
        let has_run = cx.prove(&runs.gt(0)) == Some(true);
        let size =
            |dim: &Dim| if has_run || cx.is_fresh(dim) { dim.clone() } else { cx.simplify(&dim.max(0)) };
        let mut shape: Vec<Dim> = shape.iter().map(size).collect();
        let sizes = shape.iter().map(|dim| if cx.is_fresh(dim) { Dim::ZERO } else { dim.clone() }).collect();
        shape.insert(resolve_axis(axis, shape.len() + 1)?, runs.clone());
        cx.output(output, dtype, shape);
        Ok(Self { output, axis, dtype: Some(dtype), sizes })
    }

    pub fn lower(&self, cx: &mut Lower) -> Stacker {
        let Self { output, axis, dtype, .. } = *self;
        Stacker { output, axis, dtype, sizes: cx.params(&self.sizes), mover: Mover::auxiliary(cx) }
    }
}

/// What makes a [`Stacked`] output in a run.
pub struct Stacker {
    output: usize,
    axis: i64,
    dtype: Option<DType>,
    sizes: Params,
    mover: Mover,
}

impl Stacker {
    /// Sets the output.
    pub fn finish(&self, io: &mut Io, items: &[Value]) -> Result<()> {
        if !io.wants(self.output) {
            return Ok(());
        }
        if items.is_empty() {
            return io.set(self.output, self.empty(io)?);
        }
        self.mover.join_into(io, self.output, items, self.axis, true)
    }

    fn empty(&self, io: &Io) -> Result<Tensor> {
        let unknown =
            || error!(InvalidModel, "the body never runs and declares no type for output {}", self.output);
        let mut shape: Shape = io.params(self.sizes).iter().map(|&size| size as usize).collect();
        shape.insert(resolve_axis(self.axis, shape.len() + 1)?, 0);
        Ok(TensorBuf::zeros(self.dtype.ok_or_else(unknown)?, &shape)?.into())
    }
}

/// The values that have come out of the body so far.
pub struct Progress {
    /// The latest carried values; none before the first run.
    latest: Vec<Value>,
    /// The node's inputs that hold the initial ones.
    initial: Range<usize>,
    /// The carried sequences that the body only appends to, by position, with all that it has appended. The body is
    /// given `empty` for them, so that no run copies the earlier items.
    appended: Vec<(usize, Vec<Value>)>,
    empty: Value,
    /// For each stacked output, its tensors.
    pub items: Vec<Vec<Value>>,
    /// The lists' own memory, which grows even if the body returns the same constant each time.
    listed: Charge,
}

impl Progress {
    pub fn new(initial: Range<usize>, stacked: usize) -> Self {
        let (latest, appended, listed) = Default::default();
        Self { latest, initial, appended, empty: Value::None, items: vec![Vec::new(); stacked], listed }
    }

    /// Says at which positions the carried values are sequences that the body only appends to.
    pub fn appending_to(self, positions: &[usize]) -> Self {
        let empty = if positions.is_empty() { Value::None } else { Vec::<Value>::new().into() };
        Self { appended: positions.iter().map(|&position| (position, Vec::new())).collect(), empty, ..self }
    }

    /// The carried values for the next run.
    pub fn carried<'a, 'b: 'a>(&'a self, io: &Io<'b>) -> impl Iterator<Item = ValueRef<'a>> + use<'a, 'b> {
        let initial = if self.latest.is_empty() { &io.inputs[self.initial.clone()] } else { &[] };
        let values = initial.iter().copied().chain(self.latest.iter().map(Value::view)).enumerate();
        values.map(
            |(index, value)| {
                if self.appended.iter().any(|own| own.0 == index) { self.empty.view() } else { value }
            },
        )
    }

    /// Takes the carried values and then the items of one run.
    pub fn advance(&mut self, mut outputs: impl Iterator<Item = Value>) {
        self.latest.clear();
        self.latest.extend(outputs.by_ref().take(self.initial.len()));
        for (position, all) in &mut self.appended {
            if let Value::Sequence(new) = &self.latest[*position] {
                new.iter().for_each(|item| try_push(all, item.clone()).unwrap_or_else(refuse));
                self.listed.add(size_of_val(&new[..]));
            }
        }
        self.items
            .iter_mut()
            .zip(outputs)
            .for_each(|(items, item)| try_push(items, item).unwrap_or_else(refuse));
        self.listed.add(self.items.len() * size_of::<Value>());
    }

    /// Replaces a carried value that the last run left, if there has been one.
    pub fn replace(&mut self, position: usize, value: Value) {
        if let Some(latest) = self.latest.get_mut(position) {
            *latest = value;
        }
    }

    /// Sets all of the node's outputs.
    pub fn finish(mut self, io: &mut Io, stacked: &[Stacker]) -> Result<()> {
        for (position, new) in self.appended.into_iter().filter(|(_, new)| !new.is_empty()) {
            let initial = io.value(self.initial.start + position).sequence()?;
            self.latest[position] = try_collect(initial.iter().cloned().chain(new))?.into();
        }
        let mut latest = self.latest.into_iter();
        for (index, input) in self.initial.enumerate() {
            io.set(index, latest.next().map_or_else(|| io.kept(input), Ok)?)?;
        }
        stacked.iter().zip(&self.items).try_for_each(|(output, items)| output.finish(io, items))
    }
}
