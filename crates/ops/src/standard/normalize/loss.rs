//! NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss.

use sardonyx_ir::elements::to_ints;

use crate::support::number::is_real;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("NegativeLogLikelihoodLoss").since(12).inputs(2..=3).widens(), |attrs| {
        let choices = [("mean", Total::Mean), ("sum", Total::Sum), ("none", Total::None)];
        Ok(Likelihood { total: attrs.choice("reduction", &choices)?, ignored: attrs.get("ignore_index")? })
    });
    dialect.composite(Schema::new("SoftmaxCrossEntropyLoss").since(12).inputs(2..=3).outputs(1..=2), |_| {
        Ok(CrossEntropy)
    });
}

#[derive(Clone, Copy, PartialEq)]
enum Total {
    Mean,
    Sum,
    None,
}

#[derive(Clone, Copy)]
struct Likelihood {
    total: Total,
    ignored: Option<i64>,
}

impl Likelihood {
    fn run<T: Real>(self, io: &mut Io) -> Result<()> {
        let ((_, classes, inner), x) = (around_axis(io.input(0)?.shape(), 1), io.read::<T>(0)?);
        let (weights, y) = (io.read_optional::<T>(2)?, io.write::<T>(0)?);
        let (mut sum, mut total_weight) = (0.0, 0.0);
        y.fill(T::zero());
        for (index, label) in
            to_ints(io.input(1)?)?.into_iter().enumerate().filter(|&(_, label)| Some(label) != self.ignored)
        {
            ensure!(
                (0..classes as i64).contains(&label),
                InvalidInput,
                "label {label} is not one of {classes} classes"
            );
            let weight = weights.map_or(T::one(), |weights| weights[label as usize]);
            let loss = -x[(index / inner * classes + label as usize) * inner + index % inner] * weight;
            (sum, total_weight) = (sum + loss.as_f64(), total_weight + weight.as_f64());
            if self.total == Total::None {
                y[index] = loss;
            }
        }
        if self.total != Total::None {
            y[0] = T::from_f64(if self.total == Total::Mean { sum / total_weight } else { sum });
        }
        Ok(())
    }
}

impl Op for Likelihood {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(0, is_real)?;
        cx.dtype_in(1, |dtype| matches!(dtype, DType::I32 | DType::I64))?;
        let (dtype, scores, labels) = (cx.same_dtype(0, [2])?, cx.shape(0)?, cx.shape(1)?);
        ensure!(
            scores.len() >= 2 && scores.len() == labels.len() + 1,
            InvalidModel,
            "the labels must have the scores' axes but the second"
        );
        for (a, b) in scores[..1].iter().chain(&scores[2..]).zip(labels) {
            cx.require_equal(a, b, "the labels must match the scores")?;
        }
        if cx.has(2) {
            cx.require_equal(&cx.shape_of_rank::<1>(2)?[0], &scores[1], "each class needs a weight")?;
        }
        cx.output(0, dtype, if self.total == Total::None { labels } else { &[] });
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let op = *self;
        by_real!(cx.dtype(0)?, T => cx.kernel(move |io| op.run::<T>(io)))
    }
}

struct CrossEntropy;

impl Composite for CrossEntropy {
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let logarithms = builder.op("LogSoftmax", &[&inputs.name(0)]).attr("axis", 1).out();
        let loss = builder.op("NegativeLogLikelihoodLoss", &[&logarithms, &inputs.name(1), &inputs.name(2)]);
        builder.define(0, &loss.attrs_of(inputs.node(), &["reduction", "ignore_index"]).out());
        builder.define(1, &logarithms);
        Ok(())
    }
}
