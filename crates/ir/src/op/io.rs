//! What a kernel is run with.

use sardonyx_cpu::Executor;
use sardonyx_tensor::{
    Budget, BufferPool, DType, Element, TensorBuf, TensorView, TensorViewMut, Value, ValueRef,
};

use super::{Kernel, Param, Params, Scratch};
use crate::{Result, bail, ensure};

/// The place for one output of a kernel.
#[derive(Debug, Default)]
pub enum Output<'a> {
    /// The output is not asked for, or the kernel has taken its memory.
    #[default]
    Absent,
    /// Memory of the inferred shape.
    Shaped(TensorViewMut<'a>),
    /// The kernel must supply the value.
    Open,
    /// The value that the kernel supplied.
    Set(Value),
}

impl Output<'_> {
    /// The value that the kernel supplied for output `index`, where it had to supply one.
    fn into_supplied((index, output): (usize, Self)) -> Result<Option<Value>> {
        match output {
            Self::Set(value) => Ok(Some(value)),
            Self::Open => bail!(Internal, "the kernel did not set output {index}"),
            Self::Absent | Self::Shaped(_) => Ok(None),
        }
    }
}

/// Fails if the run on this thread has been cancelled. What a kernel wrote is then incomplete.
#[inline]
pub fn check_cancelled() -> Result<()> {
    ensure!(!sardonyx_cpu::Cancel::requested(), Cancelled, "the run was cancelled or passed its deadline");
    Ok(())
}

/// Runs the subgraphs of a control-flow node.
pub trait Bodies {
    /// Runs the graph in `attribute` on its own inputs; the values that it captures are supplied.
    fn run(&mut self, attribute: &str, inputs: &[ValueRef<'_>]) -> Result<Vec<Value>>;

    /// [`run`](Self::run), with some inputs and outputs in `updated` rather than in the lists.
    fn run_updating(
        &mut self,
        attribute: &str,
        inputs: &[ValueRef<'_>],
        updated: &mut [Updated],
    ) -> Result<Vec<Value>> {
        let mut inputs = inputs.to_vec();
        updated.iter().for_each(|own| inputs[own.input] = own.buffer.view().into());
        let mut outputs = self.run(attribute, &inputs)?;
        for own in updated {
            own.buffer.view_mut().copy_from(std::mem::take(&mut outputs[own.output]).tensor()?.view())?;
        }
        Ok(outputs)
    }
}

/// A numeric tensor that a subgraph takes as an input, and replaces with an output of the same type and shape.
#[doc(hidden)]
pub struct Updated {
    pub input: usize,
    pub output: usize,
    pub buffer: TensorBuf,
}

/// A kernel's inputs and outputs. What it hands out lives as long as the call, so that several inputs and
/// outputs can be held at once.
pub struct Io<'a> {
    #[doc(hidden)]
    pub inputs: &'a [ValueRef<'a>],
    #[doc(hidden)]
    pub outputs: Vec<Output<'a>>,
    #[doc(hidden)]
    pub params: &'a [i64],
    #[doc(hidden)]
    pub overwritten: Option<usize>,
    #[doc(hidden)]
    pub executor: &'a Executor,
    #[doc(hidden)]
    pub bodies: &'a mut dyn Bodies,
    #[doc(hidden)]
    pub pool: Option<&'a BufferPool>,
}

impl<'a> Io<'a> {
    /// Runs `kernel`, unless all of the node's own `count` outputs that are wanted are empty. Each output's place is
    /// then taken out, and `supplied` gets the value of any that the kernel had to supply.
    #[doc(hidden)]
    #[inline]
    pub fn call(&mut self, kernel: &Kernel, count: usize, supplied: &mut Vec<Option<Value>>) -> Result<()> {
        let needs_work = |output: &Output<'_>| match output {
            Output::Shaped(tensor) => !tensor.is_empty(),
            other => matches!(other, Output::Open),
        };
        if self.outputs.iter().take(count).any(needs_work) {
            kernel(self)?;
        }
        supplied.clear();
        for output in self.outputs.drain(..).enumerate() {
            supplied.push(Output::into_supplied(output)?);
        }
        Ok(())
    }

    /// Memory with unspecified contents for an output that the kernel supplies. The session reuses it once it is dropped.
    #[doc(hidden)]
    pub fn buffer(&self, dtype: DType, shape: &[usize]) -> Result<TensorBuf> {
        Ok(self.pool.map_or_else(
            || TensorBuf::zeros(dtype, shape),
            |pool| TensorBuf::from_pool(pool, dtype, shape),
        )?)
    }

    /// An input as a value that outlives the call. A copy, if one is needed, is in memory that the session reuses.
    #[doc(hidden)]
    pub fn kept(&self, index: usize) -> Result<Value> {
        Ok(match (self.value(index), self.pool) {
            (ValueRef::Tensor(tensor), Some(pool)) => tensor.to_pooled_tensor(pool)?.into(),
            (value, _) => value.to_value()?,
        })
    }

    /// Has `write` fill an output that need not have an inferred shape: in its planned memory if it has any.
    #[doc(hidden)]
    pub fn fill(
        &mut self,
        index: usize,
        (dtype, shape): (DType, &[usize]),
        write: &mut dyn FnMut(TensorViewMut<'_>) -> Result<()>,
    ) -> Result<()> {
        match self.outputs.get_mut(index) {
            Some(Output::Shaped(place)) if (place.dtype(), place.shape()) == (dtype, shape) => {
                write(place.reborrow())
            }
            _ => {
                let mut buffer = self.buffer(dtype, shape)?;
                write(buffer.view_mut())?;
                self.set(index, buffer)
            }
        }
    }

    /// The number of inputs, counting any that are skipped or released.
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// An input of any kind; nothing if it is skipped or released.
    #[inline]
    pub fn value(&self, index: usize) -> ValueRef<'a> {
        self.inputs.get(index).copied().unwrap_or_default()
    }

    /// A tensor input.
    #[inline]
    pub fn input(&self, index: usize) -> Result<TensorView<'a>> {
        Ok(self.value(index).tensor()?)
    }

    /// A tensor input that may be skipped.
    #[inline]
    pub fn optional(&self, index: usize) -> Option<TensorView<'a>> {
        if let ValueRef::Tensor(tensor) = self.value(index) { Some(tensor) } else { None }
    }

    /// The elements of a tensor input.
    #[inline]
    pub fn read<T: Element>(&self, index: usize) -> Result<&'a [T]> {
        Ok(self.input(index)?.as_slice()?)
    }

    /// The elements of a tensor input that may be skipped.
    #[inline]
    pub fn read_optional<T: Element>(&self, index: usize) -> Result<Option<&'a [T]>> {
        Ok(self.optional(index).map(|tensor| tensor.as_slice()).transpose()?)
    }

    /// Whether an output is asked for and not yet taken.
    pub fn wants(&self, index: usize) -> bool {
        !matches!(self.outputs.get(index), None | Some(Output::Absent))
    }

    /// Takes the memory of an output. Its contents are unspecified, so every element must be written.
    #[inline]
    pub fn output(&mut self, index: usize) -> Result<TensorViewMut<'a>> {
        match self.outputs.get_mut(index).map(std::mem::take) {
            Some(Output::Shaped(tensor)) if tensor.dtype() == DType::String && Budget::is_installed() => {
                // Text is counted once it is written, which is too late if the kernel repeats a long one.
                let texts = (0..self.inputs.len())
                    .filter_map(|input| self.optional(input)?.as_slice::<String>().ok());
                let longest = texts.flatten().map(String::len).max().unwrap_or(0);
                Budget::admit(tensor.len().saturating_mul(longest))?;
                Ok(tensor)
            }
            Some(Output::Shaped(tensor)) => Ok(tensor),
            Some(Output::Open) => bail!(Internal, "output {index} has no inferred shape, so it must be set"),
            _ => bail!(InvalidModel, "output {index} is required"),
        }
    }

    /// Takes the elements of an output; see [`output`](Self::output).
    #[inline]
    pub fn write<T: Element>(&mut self, index: usize) -> Result<&'a mut [T]> {
        Ok(self.output(index)?.into_slice()?)
    }

    /// Takes the elements of an output that may not be asked for.
    #[inline]
    pub fn write_optional<T: Element>(&mut self, index: usize) -> Result<Option<&'a mut [T]>> {
        self.wants(index).then(|| self.write(index)).transpose()
    }

    /// Supplies an output whole: the only way for one whose shape depends on the data, or that is no tensor.
    /// An output that is not asked for is ignored.
    pub fn set(&mut self, index: usize, value: impl Into<Value>) -> Result<()> {
        match self.outputs.get_mut(index) {
            Some(Output::Shaped(place)) => {
                let tensor = value.into().into_tensor()?;
                let (inferred, real) = (place.shape(), tensor.shape());
                ensure!(
                    inferred == real,
                    Internal,
                    "output {index} was inferred as {inferred:?} but is {real:?}"
                );
                place.copy_from(tensor.view())?;
            }
            None | Some(Output::Absent) => {}
            Some(place) => *place = Output::Set(value.into()),
        }
        Ok(())
    }

    /// Takes working memory.
    #[inline]
    pub fn scratch<T: Element>(&mut self, scratch: Scratch) -> Result<&'a mut [T]> {
        self.write(scratch.0)
    }

    /// The value of a formula in this run.
    #[inline]
    pub fn param(&self, param: Param) -> i64 {
        self.params[param.0]
    }

    /// The values of a list of formulas in this run.
    #[inline]
    pub fn params(&self, params: Params) -> &'a [i64] {
        &self.params[params.0..params.1]
    }

    /// The input whose elements the first output holds on entry. That input is not passed.
    pub fn overwritten(&self) -> Option<usize> {
        self.overwritten
    }

    /// The threads to work with.
    pub fn executor(&self) -> &'a Executor {
        self.executor
    }

    /// Runs the graph in an attribute, which the shape rule [inferred](super::Infer::subgraph).
    pub fn run_body(&mut self, attribute: &str, inputs: &[ValueRef<'_>]) -> Result<Vec<Value>> {
        self.bodies.run(attribute, inputs)
    }
}
