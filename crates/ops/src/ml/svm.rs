//! SVMClassifier and SVMRegressor.

use std::ops::Range;
use std::sync::Arc;

use super::scoring::{LABELS, Scoring, first_largest};
use super::{is_feature, required_list, samples};
use crate::support::broadcast::GRAIN;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("SVMRegressor"), |attrs| {
        Machine::regressor(attrs).map(|machine| Svm(machine.into()))
    });
    dialect.op(Schema::new("SVMClassifier").outputs(2..=2), |attrs| {
        Machine::classifier(attrs).map(|machine| Svm(machine.into()))
    });
}

#[derive(Clone, Copy)]
enum Kernel {
    Linear,
    Polynomial,
    Radial,
    Sigmoid,
}

/// The vectors that a sample is compared with, and how.
struct Supports {
    vectors: Vec<f32>,
    count: usize,
    kernel: Kernel,
    /// Gamma, the constant term and the degree.
    parameters: [f32; 3],
}

/// The sum of `term` over matching elements, in lanes that vectorise.
fn sum_pairs(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let ((a, a_rest), (b, b_rest), mut lanes) = (a.as_chunks::<8>(), b.as_chunks::<8>(), [0.0; 8]);
    for (a, b) in a.iter().zip(b) {
        lanes = std::array::from_fn(|lane| lanes[lane] + term(a[lane], b[lane]));
    }
    lanes.into_iter().chain(a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b))).sum()
}

impl Supports {
    /// Without any support vectors, the coefficients are `rows` vectors of a linear kernel.
    fn parse(attrs: &Attrs, count: usize, rows: usize) -> Result<Self> {
        use Kernel::*;
        let given: Vec<f32> = attrs.or("kernel_params", Vec::new())?;
        let parameters = std::array::from_fn(|index| given.get(index).copied().unwrap_or_default());
        let kernel = attrs.choice(
            "kernel_type",
            &[("LINEAR", Linear), ("POLY", Polynomial), ("RBF", Radial), ("SIGMOID", Sigmoid)],
        )?;
        let (name, count, kernel) =
            if count == 0 { ("coefficients", rows, Linear) } else { ("support_vectors", count, kernel) };
        let vectors: Vec<f32> = attrs.require(name)?;
        ensure!(
            !vectors.is_empty() && vectors.len().is_multiple_of(count),
            InvalidModel,
            "`{name}` must hold {count} vectors of one length"
        );
        Ok(Self { vectors, count, kernel, parameters })
    }

    fn features(&self) -> usize {
        self.vectors.len() / self.count
    }

    fn compare(&self, x: &[f32], similarities: &mut [f32]) {
        let [gamma, constant, degree] = self.parameters;
        for (similarity, vector) in similarities.iter_mut().zip(self.vectors.chunks_exact(x.len())) {
            let dot = || sum_pairs(x, vector, |a, b| a * b);
            *similarity = match self.kernel {
                Kernel::Linear => dot(),
                Kernel::Polynomial => (gamma * dot() + constant).powf(degree),
                Kernel::Radial => (-gamma * sum_pairs(x, vector, |a, b| (a - b) * (a - b))).exp(),
                Kernel::Sigmoid => (gamma * dot() + constant).tanh(),
            };
        }
    }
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
            weights.iter().zip(&similarities[range.clone()]).map(|(&a, &b)| f64::from(a * b)).sum()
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

    fn run(&self, io: &mut Io, decisions: &mut [f32], chances: &mut [f32]) -> Result<()> {
        let (x, features, executor) = (io.read::<f32>(0)?, self.supports.features(), io.executor());
        executor.parallel_chunks(
            "svm",
            decisions,
            self.width,
            GRAIN / self.supports.vectors.len(),
            |first, chunk| {
                let mut similarities = vec![0.0; self.supports.count];
                for (x, decisions) in
                    x[first * features..].chunks_exact(features).zip(chunk.chunks_exact_mut(self.width))
                {
                    self.supports.compare(x, &mut similarities);
                    self.decide(&similarities, decisions);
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
            let mut matrix = vec![0.0; classes * classes];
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
            outputs.iter().enumerate().for_each(|(index, output)| builder.define(index, output));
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
        cx.work(&samples * Dim::from(2 * self.0.supports.vectors.len()));
        Ok(samples)
    }

    fn lower(&self, samples: &Dim, cx: &mut Lower) -> Result<Lowered> {
        let machine = self.0.clone();
        let widths = [machine.width, if machine.calibration.is_empty() { 0 } else { machine.scoring.width }];
        let [decisions, chances] = widths.map(|width| cx.scratch(DType::F32, samples * Dim::from(width)));
        cx.kernel(move |io| {
            let (decisions, chances) = (io.scratch(decisions)?, io.scratch(chances)?);
            machine.run(io, decisions, chances)
        })
    }
}
