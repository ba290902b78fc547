//! ReduceSum, ReduceMean, ReduceSumSquare, ReduceProd, ReduceMin and ReduceMax.

use super::derived::reduce_like;
use super::reduced_shape;
use crate::support::axes::{axes_operand, resolve_axis_set};
use crate::support::broadcast::Spread;
use crate::support::formulas::fits;
use crate::support::number::is_number;
use crate::support::prelude::*;

/// How a [`Reduce`] combines elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are named after the operators")]
pub enum Reduction {
    Sum,
    Mean,
    SumSquare,
    Prod,
    Min,
    Max,
}
use Reduction::*;

pub(super) fn register(dialect: &mut Dialect) {
    let operators = [
        ("ReduceSum", Sum),
        ("ReduceMean", Mean),
        ("ReduceSumSquare", SumSquare),
        ("ReduceProd", Prod),
        ("ReduceMin", Min),
        ("ReduceMax", Max),
    ];
    for (name, reduction) in operators {
        dialect.op(Schema::new(name).inputs(1..=2).widens(), move |attrs| {
            Ok(Reduce {
                reduction,
                keep_dims: attrs.or("keepdims", true)?,
                axes: attrs.get("axes")?,
                all_by_default: !attrs.or("noop_with_empty_axes", false)?,
            })
        });
    }
}

/// Combines the elements along some axes. Its geometry is those axes, in order.
pub struct Reduce {
    /// How they are combined.
    pub reduction: Reduction,
    /// Whether the axes stay, with size 1.
    pub keep_dims: bool,
    axes: Option<Vec<i64>>,
    all_by_default: bool,
}

impl Reduce {
    /// The output's elements as formulas, if the input's are known well enough.
    fn formulas(&self, cx: &Infer, axes: &[usize]) -> Option<Vec<Dim>> {
        let (shape, input) = (cx.shape(0).ok()?, cx.tensor(0).ok()?);
        let Some(values) = cx.values(0) else {
            let (min, max) = cx
                .extremes(0)
                .filter(|_| matches!(self.reduction, Min | Max) && axes.len() == shape.len())?;
            return cx
                .prove(&Dim::product(shape).gt(0))?
                .then(|| vec![if self.reduction == Min { min } else { max }]);
        };
        let combine: fn(Dim, Dim) -> Dim = match self.reduction {
            Sum => |a, b| a + b,
            Prod => |a, b| a * b,
            Min => |a, b| a.min(b),
            Max => |a, b| a.max(b),
            Mean | SumSquare => return None,
        };
        let kept = TensorDescriptor::new(DType::I64, reduced_shape(shape, axes, true));
        let spread = Spread::new(&kept.fixed_shape()?, &input.fixed_shape()?);
        let identity =
            [(Sum, Dim::ZERO), (Prod, Dim::ONE)].into_iter().find(|(own, _)| *own == self.reduction);
        let mut totals = vec![identity.map(|(_, identity)| identity); kept.trackable_len()?];
        for (index, value) in values.into_iter().enumerate() {
            let total = &mut totals[spread.offset(index)];
            *total = Some(total.take().into_iter().fold(value, combine));
        }
        totals
            .into_iter()
            .map(|total| total.filter(|total| input.dtype.is_some_and(|dtype| fits(total, dtype))))
            .collect()
    }
}

impl Op for Reduce {
    type Geometry = Vec<usize>;

    /// The mean of narrow integers is taken in 64 bits, so that their sum does not overflow.
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        if let (Mean, Ok(dtype)) =
            (self.reduction, inputs.dtype_in(0, |dtype| dtype.is_integer() && dtype.bits() < 64))
        {
            let mean =
                reduce_like(inputs, builder, "ReduceMean", &builder.cast(&inputs.name(0), DType::I64)).out();
            builder.define(0, &builder.cast(&mean, dtype));
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<Vec<usize>> {
        let dtype = cx.dtype_in(0, |dtype| {
            is_number(dtype) || dtype == DType::Bool && matches!(self.reduction, Min | Max)
        })?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        let shape = cx.shape(0)?;
        let mut axes = resolve_axis_set(&axes_operand(cx, 1, self.axes.as_deref())?, shape.len())?;
        if axes.is_empty() && self.all_by_default {
            axes.extend(0..shape.len());
        }
        cx.output(0, dtype, reduced_shape(shape, &axes, self.keep_dims));
        cx.work(Dim::product(shape));
        if let Some(values) = self.formulas(cx, &axes) {
            cx.set_values(0, values);
        }
        Ok(axes)
    }

    fn lower(&self, axes: &Vec<usize>, cx: &mut Lower) -> Result<Lowered> {
        super::fold_kernels::lower(self.reduction, axes, cx)
    }
}
