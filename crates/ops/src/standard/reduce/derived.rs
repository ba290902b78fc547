//! ReduceL1, ReduceL2, ReduceLogSum and ReduceLogSumExp: sums between element-wise functions.

use sardonyx_ir::PendingNode;

use crate::support::number::{convert, is_number, working_type};
use crate::support::prelude::*;

#[derive(Clone, Copy, PartialEq)]
enum Derived {
    L1,
    L2,
    LogSum,
    LogSumExp,
}

pub(super) fn register(dialect: &mut Dialect) {
    use Derived::*;
    for (name, derived) in
        [("ReduceL1", L1), ("ReduceL2", L2), ("ReduceLogSum", LogSum), ("ReduceLogSumExp", LogSumExp)]
    {
        dialect.composite(Schema::new(name).inputs(1..=2), move |_| Ok(derived));
    }
}

/// Starts the reduction `operator` of `x`, over the axes of the reduction that has these `inputs`.
pub(super) fn reduce_like<'a>(
    inputs: &Operands,
    builder: &'a Builder,
    operator: &str,
    x: &Name,
) -> PendingNode<'a> {
    builder
        .op(operator, &[x, &inputs.name(1)])
        .attrs_of(inputs.node(), &["axes", "keepdims", "noop_with_empty_axes"])
}

impl Composite for Derived {
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let dtype = inputs.dtype_in(0, is_number)?;
        let working = if dtype.is_integer() && *self != Self::L1 { DType::F64 } else { working_type(dtype) };
        let x = convert(builder, &inputs.name(0), dtype, working);
        let reduce = |operator, x: &Name| reduce_like(inputs, builder, operator, x).out();
        let y = match self {
            Self::L1 => reduce("ReduceSum", &builder.apply("Abs", &[&x])),
            Self::L2 => builder.apply("Sqrt", &[&reduce("ReduceSumSquare", &x)]),
            Self::LogSum => builder.apply("Log", &[&reduce("ReduceSum", &x)]),
            Self::LogSumExp => {
                let peak = builder
                    .op("ReduceMax", &[&x, &inputs.name(1)])
                    .attrs_of(inputs.node(), &["axes", "noop_with_empty_axes"])
                    .out();
                let shift = builder.apply(
                    "Where",
                    &[&builder.apply("IsInf", &[&peak]), &builder.scalar(0.0, working), &peak],
                );
                let sum = reduce("ReduceSum", &builder.apply("Exp", &[&builder.apply("Sub", &[&x, &shift])]));
                builder.apply("Add", &[&builder.apply("Log", &[&sum]), &reduce("ReduceMax", &shift)])
            }
        };
        builder.define(0, &convert(builder, &y, working, dtype));
        Ok(())
    }
}
