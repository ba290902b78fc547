//! LinearClassifier and LinearRegressor.

use super::scoring::{LABELS, Scores, Scoring};
use super::{list, required_list, samples};
use crate::support::number::convert;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.composite(Schema::new("LinearRegressor"), |attrs| {
        Linear::parse(attrs, Scoring::regressor(attrs, attrs.or("targets", 1)?)?)
    });
    dialect.composite(Schema::new("LinearClassifier").outputs(2..=2), |attrs| {
        let width = required_list(attrs, &["intercepts", LABELS[0], LABELS[1]])?.len();
        Linear::parse(attrs, Scoring::classifier(attrs, width, false)?)
    });
}

struct Linear {
    /// A row for each score.
    coefficients: Tensor,
    intercepts: Option<Tensor>,
    scores: Scores,
}

impl Linear {
    fn parse(attrs: &Attrs, scoring: Scoring) -> Result<Self> {
        let scores = scoring.width;
        let (coefficients, intercepts) =
            (required_list(attrs, &["coefficients"])?, list(attrs, &["intercepts"])?);
        let len = coefficients.len();
        ensure!(
            len.is_multiple_of(scores),
            InvalidModel,
            "{len} coefficients do not divide among {scores} scores"
        );
        ensure!(
            intercepts.as_ref().is_none_or(|all| all.len() == scores),
            InvalidModel,
            "each score needs one intercept"
        );
        let scoring = if scoring.labels.is_some() { scoring.with_score_per_class()? } else { scoring };
        Ok(Self {
            coefficients: coefficients.reshaped(&[scores, len / scores])?,
            intercepts,
            scores: scoring.into(),
        })
    }
}

impl Composite for Linear {
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let x = builder
            .reshape(&convert(builder, &inputs.name(0), inputs.dtype(0)?, DType::F32), &samples(inputs)?);
        let intercepts =
            self.intercepts.clone().map(|intercepts| builder.constant(intercepts)).unwrap_or_default();
        let raw = builder
            .op("Gemm", &[&x, &builder.constant(self.coefficients.clone()), &intercepts])
            .attr("transB", true)
            .out();
        let count = inputs.output_count().min(2);
        // The standard operators have vector kernels.
        let vectorised = self.scores.transform_operator().map(|operator| builder.apply(operator, &[&raw]));
        let own = builder.emit(self.scores.clone(), raw).outs(count - usize::from(vectorised.is_some()));
        builder.define_all(&Vec::from_iter(own.into_iter().chain(vectorised)));
        Ok(())
    }
}
