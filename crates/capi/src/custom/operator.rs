//! A custom operator as one of Sardonyx's, with a shape rule and a kernel.

use std::sync::Arc;

use sardonyx::model::Node;
use sardonyx::ops::{Dialect, Infer, Io, Lower, Lowered, Op, Operands, Schema, TensorDescriptor};
use sardonyx::ort::{self, Entries, Logger};
use sardonyx::{DType, Result};
use sardonyx_cpu::Lock;
use sardonyx_ir::{bail, error};

use super::context::KernelContext;
use super::definition::{Definition, Kernel, formal};
use super::info::KernelInfo;
use super::shapes::ShapeContext;
use crate::boundary::Handle;

/// The operators of one name, for one session.
pub struct Operator {
    /// The newest first.
    overloads: Vec<Definition>,
    logger: Logger,
    entries: Entries,
    /// A node has one kernel, however often it is planned: making one may be slow, and it may keep state.
    kernels: Lock<Vec<(usize, Arc<Kernel>)>>,
}

impl Operator {
    pub fn new(mut overloads: Vec<Definition>, options: &ort::Options) -> Self {
        overloads.sort_by_key(|own| std::cmp::Reverse(own.first_opset));
        Self {
            overloads,
            logger: options.logger.clone(),
            entries: options.entries.clone(),
            kernels: Lock::default(),
        }
    }

    pub fn register(self: &Arc<Self>, dialect: &mut Dialect) {
        // Being impure keeps it from being folded or merged, so that it is called exactly once in each run.
        let (schema, operator) =
            (Schema::new(&self.overloads[0].name).inputs(0..).outputs(1..).impure(), self.clone());
        dialect.op(schema, move |attrs| Ok(Call { operator: operator.clone(), opset: attrs.opset().into() }));
    }
}

/// One node's use of an operator.
struct Call {
    operator: Arc<Operator>,
    opset: i64,
}

/// Which overload a node uses, and the types of its outputs.
struct Choice {
    overload: usize,
    dtypes: Vec<DType>,
}

fn input_types(operands: &Operands) -> Result<Vec<Option<DType>>> {
    (0..operands.input_count())
        .map(|index| operands.has(index).then(|| operands.dtype(index)).transpose())
        .collect()
}

fn takes(definition: &Definition, inputs: &[Option<DType>]) -> bool {
    (0..inputs.len().max(definition.inputs.len())).all(|index| {
        match (formal(&definition.inputs, index), inputs.get(index).copied().flatten()) {
            (Some(formal), Some(given)) => formal.dtype.is_none_or(|dtype| dtype == given),
            (formal, None) => formal.is_none_or(|own| own.is_optional || own.is_variadic),
            (None, Some(_)) => false,
        }
    })
}

fn is_same_node(a: &Node, b: &Node) -> bool {
    (&a.name, &a.inputs, &a.outputs, &a.attributes) == (&b.name, &b.inputs, &b.outputs, &b.attributes)
}

impl Op for Call {
    type Geometry = Choice;

    fn infer(&self, cx: &mut Infer) -> Result<Choice> {
        let (inputs, overloads) = (input_types(cx)?, &self.operator.overloads);
        let fits = |own: &Definition| own.first_opset <= self.opset && takes(own, &inputs);
        let Some(overload) = overloads.iter().position(fits) else {
            let types = Vec::from_iter(inputs.iter().map(|dtype| dtype.map_or("nothing", DType::name)));
            bail!(
                Unsupported,
                "the custom operator has no kernel for ({}) in opset {}",
                types.join(", "),
                self.opset
            )
        };
        let definition = &overloads[overload];
        let shapes = Handle::new(ShapeContext::new(cx));
        if shapes.knows_all_ranks() {
            definition.infer(&shapes)?;
        }
        // An output of any type has that of the first input of any type, unless the operator's own rule says otherwise.
        let is_generic =
            |index: &usize| formal(&definition.inputs, *index).is_some_and(|own| own.dtype.is_none());
        let generic = (0..inputs.len()).filter(is_generic).find_map(|index| inputs[index]);
        let mut dtypes = Vec::new();
        for index in 0..cx.output_count() {
            let declared = formal(&definition.outputs, index);
            let declared =
                declared.ok_or_else(|| error!(InvalidModel, "the custom operator has no output {index}"))?;
            let (inferred, shape) = shapes.output(index, cx);
            let Some(dtype) = declared.dtype.or(inferred).or(generic) else {
                return Err(match shapes.knows_all_ranks() {
                    true => {
                        error!(Unsupported, "the custom operator does not tell the type of output {index}")
                    }
                    false => sardonyx::Error::deferred("the rank of an input"),
                });
            };
            cx.set(
                index,
                shape.map_or(TensorDescriptor::unranked(dtype), |own| TensorDescriptor::new(dtype, own)),
            );
            dtypes.push(dtype);
        }
        Ok(Choice { overload, dtypes })
    }

    fn lower(&self, choice: &Choice, cx: &mut Lower) -> Result<Lowered> {
        let Operator { overloads, logger, entries, kernels } = &*self.operator;
        let mut kernels = kernels.lock();
        let is_own = |(overload, kernel): &(usize, Arc<Kernel>)| {
            *overload == choice.overload && is_same_node(&kernel.info.node, cx.node())
        };
        let position = kernels.iter().position(is_own).unwrap_or(kernels.len());
        if position == kernels.len() {
            let definition = &overloads[choice.overload];
            let info = KernelInfo::new(cx, definition.first_opset, logger, entries);
            kernels.push((choice.overload, Arc::new(definition.kernel(info)?)));
        }
        let (kernel, dtypes) = (kernels[position].1.clone(), choice.dtypes.clone());
        cx.kernel(move |io| compute(&kernel, &dtypes, io))
    }
}

fn compute(kernel: &Kernel, dtypes: &[DType], io: &mut Io) -> Result<()> {
    // SAFETY: the context is dropped before this function returns.
    let context = Handle::new(unsafe { KernelContext::new(io, dtypes, &kernel.info) }?);
    kernel.compute(&context)?;
    for index in (0..dtypes.len()).filter(|&index| context.wants(index)) {
        io.set(index, context.take_output(index)?)?;
    }
    Ok(())
}
