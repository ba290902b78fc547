//! SVMClassifier and SVMRegressor.

mod supports;

use std::ops::Range;
use std::sync::Arc;

use sardonyx_kernels::{Elementwise, Gemm};

use super::scoring::{LABELS, Scoring, first_largest};
use super::{is_feature, required_list, samples};
use crate::support::broadcast::GRAIN;
use crate::support::prelude::*;
use supports::{BLOCK, Comparer, Supports, sum_pairs};

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("SVMRegressor"), |attrs| {
        Machine::regressor(attrs).map(|machine| Svm(machine.into()))
    });
    dialect.op(Schema::new("SVMClassifier").outputs(2..=2), |attrs| {
        Machine::classifier(attrs).map(|machine| Svm(machine.into()))
    });
}

/// How similarities become decisions.
enum Decision {
    /// Each is one.
    Direct,
    /// Their weighted sum is one.
    Weighted,
    /// There is one for each pair of classes, from the support vectors in those classes' ranges.
    Pairwise(Vec<Range<usize>>),
}

struct Machine {
    supports: Supports,
    decision: Decision,
    /// The number of decisions.
    width: usize,
    coefficients: Vec<f32>,
    offsets: Vec<f32>,
    /// For each pair of classes, the slope and offset that turn its decision into a probability.
    calibration: Vec<(f32, f32)>,
    /// Whether only the sign of the decision is given.
    one_class: bool,
    scoring: Scoring,
}

fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| (first, second)))
}

/// A list of floats with at least `len` of them.
fn floats(attrs: &Attrs, name: &str, len: usize) -> Result<Vec<f32>> {
    let values: Vec<f32> = attrs.require(name)?;
    ensure!(values.len() >= len, InvalidModel, "`{name}` has {} values but needs {len}", values.len());
    Ok(values)
}

impl Machine {
    fn regressor(attrs: &Attrs) -> Result<Self> {
        let count = attrs.or("n_supports", 0)?;
        Ok(Self {
            supports: Supports::parse(attrs, count, 1)?,
            decision: if count == 0 { Decision::Direct } else { Decision::Weighted },
            width: 1,
            coefficients: floats(attrs, "coefficients", count)?,
            offsets: floats(attrs, "rho", 1)?,
            calibration: Vec::new(),
            one_class: attrs.or("one_class", false)?,
            scoring: Scoring::regressor(attrs, 1)?,
        })
    }

    fn classifier(attrs: &Attrs) -> Result<Self> {
        let (classes, mut count) = (required_list(attrs, &LABELS)?.len(), 0usize);
        let next_range = |own: usize| {
            let start = count;
            count = count.saturating_add(own);
            start..count
        };
        let ranges: Vec<_> =
            attrs.or("vectors_per_class", Vec::<usize>::new())?.into_iter().map(next_range).collect();
        ensure!(
            count == 0 || ranges.len() == classes,
            InvalidModel,
            "`vectors_per_class` needs a count for each class"
        );
        let width = if count == 0 { classes } else { classes * (classes - 1) / 2 };
        let calibration = match count > 0 && !attrs.or("prob_a", Vec::<f32>::new())?.is_empty() {
            true => {
                floats(attrs, "prob_a", width)?.into_iter().zip(floats(attrs, "prob_b", width)?).collect()
            }
            false => Vec::new(),
        };
        Ok(Self {
            supports: Supports::parse(attrs, count, classes)?,
            decision: if count == 0 { Decision::Direct } else { Decision::Pairwise(ranges) },
            width,
            coefficients: floats(attrs, "coefficients", count.saturating_mul(classes - 1))?,
            offsets: floats(attrs, "rho", if count == 0 { 1 } else { width })?,
            one_class: false,
            scoring: Scoring::classifier(attrs, if calibration.is_empty() { width } else { classes }, false)?,
            calibration,
        })
    }

    fn decide(&self, similarities: &[f32], decisions: &mut [f32]) {
        let weigh = |row: usize, range: &Range<usize>| -> f64 {
            let weights = &self.coefficients[row * similarities.len()..][range.clone()];
            let stretches = weights.chunks(256).zip(similarities[range.clone()].chunks(256));
            stretches.map(|(a, b)| f64::from(sum_pairs(a, b, |a, b| a * b))).sum()
        };
        match &self.decision {
            Decision::Direct => {
                decisions.iter_mut().zip(similarities).for_each(|(y, x)| *y = x + self.offsets[0])
            }
            Decision::Weighted => {
                decisions[0] = (weigh(0, &(0..similarities.len())) + f64::from(self.offsets[0])) as f32
            }
            Decision::Pairwise(ranges) => {
                for ((y, &offset), (a, b)) in decisions.iter_mut().zip(&self.offsets).zip(pairs(ranges.len()))
                {
                    *y = (weigh(b - 1, &ranges[a]) + weigh(a, &ranges[b]) + f64::from(offset)) as f32;
                }
            }
        }
        if self.one_class {
            decisions[0] = if decisions[0] > 0.0 { 1.0 } else { -1.0 };
        }
    }

    /// Class probabilities from pairwise ones, by the second method of Wu, Lin and Weng (2004) with the
    /// stopping rule of LIBSVM. `matrix` is working memory for a square of the classes.
    fn couple(&self, decisions: &[f32], matrix: &mut [f32], chances: &mut [f32]) {
        let classes = chances.len();
        matrix.fill(0.0);
        for ((a, b), (decision, (slope, offset))) in
            pairs(classes).zip(decisions.iter().zip(&self.calibration))
        {
            let wins = (1.0 + (decision * slope + offset).exp()).recip().clamp(1e-7, 1.0 - 1e-7);
            matrix[a * classes + a] += (1.0 - wins) * (1.0 - wins);
            matrix[b * classes + b] += wins * wins;
            [matrix[a * classes + b], matrix[b * classes + a]] = [wins * (wins - 1.0); 2];
        }
        let gradient = |class: usize, chances: &[f32]| {
            sum_pairs(&matrix[class * classes..][..classes], chances, |a, b| a * b)
        };
        chances.fill(1.0 / classes as f32);
        for _ in 0..100 {
            let mut energy: f32 = (0..classes).map(|class| chances[class] * gradient(class, chances)).sum();
            if (0..classes).all(|class| (gradient(class, chances) - energy).abs() < 0.005 / classes as f32) {
                break;
            }
            for class in 0..classes {
                let (slope, curvature) = (gradient(class, chances), matrix[class * classes + class]);
                let step = (energy - slope) / curvature;
                chances[class] += step;
                chances.iter_mut().for_each(|chance| *chance /= 1.0 + step);
                energy = (energy + step * (step * curvature + 2.0 * slope)) / (1.0 + step).powi(2);
            }
        }
    }

    fn run(
        &self,
        comparer: &Comparer,
        io: &mut Io,
        decisions: &mut [f32],
        chances: &mut [f32],
    ) -> Result<()> {
        let (x, features, executor) = (io.read::<f32>(0)?, self.supports.features(), io.executor());
        let (count, block) = (self.supports.count, BLOCK * self.width);
        executor.parallel_chunks(
            "svm",
            decisions,
            block,
            8 * GRAIN / (BLOCK * count * features),
            |first, chunk| {
                let mut memory = try_filled(0.0, BLOCK.min(chunk.len() / self.width) * (count + features))
                    .unwrap_or_else(refuse);
                for (x, decisions) in
                    x[first * BLOCK * features..].chunks(BLOCK * features).zip(chunk.chunks_mut(block))
                {
                    let (spare, rest) = memory.split_at_mut(x.len());
                    let similarities = &mut rest[..x.len() / features * count];
                    self.supports.compare(comparer, executor, x, spare, similarities);
                    let samples =
                        similarities.chunks_exact(count).zip(decisions.chunks_exact_mut(self.width));
                    samples.for_each(|(similarities, decisions)| self.decide(similarities, decisions));
                }
            },
        );
        let Decision::Pairwise(ranges) = &self.decision else {
            self.scoring.write_labels(io, decisions)?;
            return self.scoring.write_scores(io, decisions);
        };
        let (classes, mut votes) = (ranges.len(), vec![0usize; ranges.len()]);
        self.scoring.write_winners(
            io,
            &mut decisions.chunks_exact(self.width).map(|decisions| {
                votes.fill(0);
                pairs(classes)
                    .zip(decisions)
                    .for_each(|((a, b), &decision)| votes[if decision > 0.0 { a } else { b }] += 1);
                first_largest(&votes)
            }),
        )?;
        executor.parallel_chunks("couple", chances, classes, GRAIN / 32 / self.width, |first, chunk| {
            let mut matrix = try_filled(0.0, classes * classes).unwrap_or_else(refuse);
            for (decisions, chances) in
                decisions[first * self.width..].chunks_exact(self.width).zip(chunk.chunks_exact_mut(classes))
            {
                self.couple(decisions, &mut matrix, chances);
            }
        });
        self.scoring.write_scores(io, if self.calibration.is_empty() { decisions } else { chances })
    }
}

/// Its geometry is the number of samples.
struct Svm(Arc<Machine>);

impl Op for Svm {
    type Geometry = Dim;

    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        if inputs.dtype_in(0, is_feature)? != DType::F32 {
            let outputs = builder
                .like(inputs.node(), &[&builder.cast(&inputs.name(0), DType::F32)])
                .outs(inputs.output_count());
            builder.define_all(&outputs);
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<Dim> {
        let [samples, features] = samples(cx)?;
        cx.require_equal(
            features,
            self.0.supports.features(),
            "a sample must have the model's number of features",
        )?;
        self.0.scoring.describe(cx, &samples, DType::F32);
        cx.work(&samples * Dim::from(2 * self.0.supports.count * self.0.supports.features()));
        Ok(samples)
    }

    fn lower(&self, samples: &Dim, cx: &mut Lower) -> Result<Lowered> {
        let (machine, gemm) = (self.0.clone(), Gemm::select(cx.target()));
        cx.uses(gemm.id());
        let Some(packed) = cx.pack(&[], (), |packing| machine.supports.pack(gemm, packing.executor()))?
        else {
            bail!(Internal, "the support vectors were not packed")
        };
        let comparer = Comparer { gemm, elementwise: Elementwise::select(cx.target()), packed };
        let widths = [machine.width, if machine.calibration.is_empty() { 0 } else { machine.scoring.width }];
        let [decisions, chances] = widths.map(|width| cx.scratch(DType::F32, samples * Dim::from(width)));
        cx.kernel(move |io| {
            let (decisions, chances) = (io.scratch(decisions)?, io.scratch(chances)?);
            machine.run(&comparer, io, decisions, chances)
        })
    }
}
