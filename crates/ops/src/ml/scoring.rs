//! From a model's raw scores to its outputs: the winning label, and the transformed scores.

use std::f64::consts::{SQRT_2, TAU};
use std::fmt;

use sardonyx_ir::ConstantId;

use super::{pick, required_list};
use crate::support::broadcast::GRAIN;
use crate::support::prelude::*;

pub(super) const LABELS: [&str; 3] = ["classlabels_strings", "classlabels_ints", "classlabels_int64s"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax among the scores that are not zero.
    SoftmaxZero,
    Probit,
}

impl Transform {
    /// In the order of their codes.
    pub(super) const ALL: [(&str, Self); 5] = [
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    fn apply<T: Real>(self, scores: &mut [T]) {
        match self {
            Self::None => {}
            Self::Logistic => scores.iter_mut().for_each(|x| *x = (T::one() + (-*x).exp()).recip()),
            Self::Probit => scores.iter_mut().for_each(|x| *x = T::from_f64(probit(x.as_f64()))),
            Self::Softmax | Self::SoftmaxZero => {
                let counts = |x: T| self == Self::Softmax || x.abs() > T::from_f64(1e-7) || x.is_nan();
                let peak = scores.iter().copied().filter(|&x| counts(x)).fold(T::neg_infinity(), T::max);
                scores.iter_mut().for_each(|x| *x = if counts(*x) { (*x - peak).exp() } else { T::zero() });
                let sum = scores.iter().copied().fold(T::zero(), T::plus);
                scores.iter_mut().for_each(|x| *x /= sum);
            }
        }
    }
}

/// The quantile of the normal distribution, by Newton's method on the logarithm of its tail.
fn probit(chance: f64) -> f64 {
    let tail = chance.smaller(1.0 - chance);
    let mut x = (-2.0 * (2.0 * tail).ln()).sqrt();
    for _ in 0..if x.is_finite() { 6 } else { 0 } {
        let reached = 0.5 * libm::erfc(x / SQRT_2);
        x += (reached / tail).ln() * reached * TAU.sqrt() * (0.5 * x * x).exp();
    }
    x.copysign(chance - 0.5)
}

/// What becomes of each sample's raw scores. A classifier's outputs are labels and scores; a regressor's, scores.
#[derive(Clone)]
pub(super) struct Scoring {
    pub transform: Transform,
    pub labels: Option<Tensor>,
    /// The number of raw scores.
    pub width: usize,
    /// For one raw score between two classes, the value at which they tie. The first class's score mirrors it.
    pub tie: Option<f64>,
}

impl Scoring {
    pub(super) fn regressor(attrs: &Attrs, width: usize) -> Result<Self> {
        ensure!(width > 0, InvalidModel, "there must be at least one score");
        Ok(Self {
            transform: attrs.choice("post_transform", &Transform::ALL)?,
            labels: None,
            width,
            tie: None,
        })
    }

    /// `is_chance` says whether a lone score that is not transformed is a probability, rather than a margin.
    pub(super) fn classifier(attrs: &Attrs, width: usize, is_chance: bool) -> Result<Self> {
        let (plain, labels) = (Self::regressor(attrs, width)?, required_list(attrs, &LABELS)?);
        let tie = if is_chance && matches!(plain.transform, Transform::None | Transform::Probit) {
            0.5
        } else {
            0.0
        };
        Ok(Self { tie: (width == 1 && labels.len() == 2).then_some(tie), labels: Some(labels), ..plain })
    }

    pub(super) fn with_score_per_class(self) -> Result<Self> {
        let (classes, scores) = (self.labels.as_ref().map_or(0, Tensor::len), self.output_width());
        ensure!(classes == scores, InvalidModel, "there are {classes} labels for {scores} scores");
        Ok(self)
    }

    fn output_width(&self) -> usize {
        if self.tie.is_some() { 2 } else { self.width }
    }

    pub(super) fn describe(&self, cx: &mut Infer, samples: &Dim, dtype: DType) {
        if let Some(labels) = &self.labels {
            cx.output(0, labels.dtype(), [samples]);
        }
        cx.output(self.labels.is_some().into(), dtype, [samples.clone(), self.output_width().into()]);
    }

    /// Writes the label of each sample's highest score.
    pub(super) fn write_labels<T: Real>(&self, io: &mut Io, raw: &[T]) -> Result<()> {
        self.write_winners(
            io,
            &mut raw.chunks_exact(self.width).map(|scores| match self.tie {
                Some(tie) => usize::from(scores[0].as_f64() > tie),
                None => first_largest(scores),
            }),
        )
    }

    pub(super) fn write_winners(&self, io: &mut Io, classes: &mut dyn Iterator<Item = usize>) -> Result<()> {
        match &self.labels {
            Some(labels) if io.wants(0) => {
                pick(labels.view(), labels.view(), &mut classes.map(Some), io.output(0)?)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn write_scores<T: Real>(&self, io: &mut Io, raw: &[T]) -> Result<()> {
        let Some(y) = io.write_optional::<T>(self.labels.is_some().into())? else { return Ok(()) };
        let width = self.output_width();
        let cost = if self.transform == Transform::None { 1 } else { 16 };
        io.executor().parallel_chunks("scores", y, width, GRAIN / cost / width, |first, chunk| {
            for (y, raw) in
                chunk.chunks_exact_mut(width).zip(raw[first * self.width..].chunks_exact(self.width))
            {
                match self.tie {
                    Some(tie) => y.copy_from_slice(&[T::from_f64(2.0 * tie) - raw[0], raw[0]]),
                    None => y.copy_from_slice(raw),
                }
                self.transform.apply(y);
            }
        });
        Ok(())
    }
}

pub(super) fn first_largest<T: PartialOrd + Copy>(values: &[T]) -> usize {
    let step = |(at, best), (index, value): (usize, &T)| {
        std::hint::select_unpredictable(*value > best, (index, *value), (at, best))
    };
    values.first().map_or(0, |&first| values.iter().enumerate().fold((0, first), step).0)
}

/// The last step of a linear model.
#[derive(Clone)]
pub(super) struct Scores {
    scoring: Scoring,
    /// Tells sets of labels apart, however many there are.
    labels: Option<ConstantId>,
}

impl Scores {
    /// The standard operator that turns a classifier's raw scores into its second output, if there is one.
    pub(super) fn transform_operator(&self) -> Option<&'static str> {
        match self.scoring.transform {
            _ if self.scoring.labels.is_none() || self.scoring.tie.is_some() => None,
            Transform::Softmax => Some("Softmax"),
            Transform::Logistic => Some("Sigmoid"),
            _ => None,
        }
    }
}

impl From<Scoring> for Scores {
    fn from(scoring: Scoring) -> Self {
        Self { labels: scoring.labels.clone().map(|labels| Constant::from(labels).id()), scoring }
    }
}

impl fmt::Debug for Scores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Scoring { transform, width, tie, labels: _ } = &self.scoring;
        (transform, width, tie, self.labels).fmt(f)
    }
}

impl Internal for Scores {
    type Inputs = Name;

    fn schema() -> Schema {
        Schema::new("Scores")
            .stands_for("a classical model's raw scores, turned into its labels and probabilities")
    }
}

impl Op for Scores {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let [samples, width] = cx.shape_of_rank(0)?;
        cx.require_equal(width, self.scoring.width, "each sample needs all its scores")?;
        self.scoring.describe(cx, samples, cx.dtype_in(0, |dtype| dtype == DType::F32)?);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let scoring = self.scoring.clone();
        cx.kernel(move |io| {
            scoring.write_labels::<f32>(io, io.read(0)?)?;
            scoring.write_scores::<f32>(io, io.read(0)?)
        })
    }
}
