//! The similarities between samples and support vectors, as a matrix product.

use std::borrow::Cow;
use std::sync::Arc;

use sardonyx_cpu::Executor;
use sardonyx_ir::Packed;
use sardonyx_kernels::{Elementwise, Epilogue, Gemm, Matrix, PackedMatrix, RowsMut, Unary};

use crate::support::prelude::*;

/// The most samples that are compared at once.
pub(super) const BLOCK: usize = 24;

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Linear,
    Polynomial,
    Radial,
    Sigmoid,
}

/// The vectors that a sample is compared with, and how.
pub(super) struct Supports {
    vectors: Vec<f32>,
    pub count: usize,
    kernel: Kernel,
    /// Gamma, the constant term and the degree.
    parameters: [f32; 3],
}

/// The vectors as the right-hand side of a product.
pub(super) struct PackedSupports {
    matrix: PackedMatrix,
    /// For the radial kernel: the mean, which has been subtracted from the vectors; the exponent between each
    /// and the mean; and the largest magnitude among those.
    centre: Vec<f32>,
    norms: Vec<f32>,
    reach: f32,
}

sardonyx_tensor::stored!(struct PackedSupports { matrix, centre, norms, reach });

/// The packed vectors, which sessions share, with one session's kernels.
pub(super) struct Comparer {
    pub gemm: Gemm,
    pub elementwise: Elementwise,
    pub packed: Arc<PackedSupports>,
}

impl Packed for PackedSupports {
    fn packed_bytes(&self) -> Option<usize> {
        Some(self.matrix.bytes() + size_of_val(&self.centre[..]) + size_of_val(&self.norms[..]))
    }

    fn codec() -> Option<sardonyx_tensor::Codec<Self>> {
        sardonyx_tensor::Codec::STORED
    }
}

/// The sum of `term` over matching elements, in lanes that vectorise.
pub(super) fn sum_pairs(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let ((a, a_rest), (b, b_rest), mut lanes) = (a.as_chunks::<8>(), b.as_chunks::<8>(), [0.0; 8]);
    for (a, b) in a.iter().zip(b) {
        lanes = std::array::from_fn(|lane| lanes[lane] + term(a[lane], b[lane]));
    }
    lanes.into_iter().chain(a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b))).sum()
}

impl Supports {
    /// Without any support vectors, the coefficients are `rows` vectors of a linear kernel.
    pub(super) fn parse(attrs: &Attrs, count: usize, rows: usize) -> Result<Self> {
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

    pub(super) fn features(&self) -> usize {
        self.vectors.len() / self.count
    }

    pub(super) fn pack(&self, gemm: Gemm, executor: &Executor) -> Result<PackedSupports> {
        let (features, mut centre, mut norms) = (self.features(), Vec::new(), Vec::new());
        let mut vectors = Cow::from(&self.vectors);
        if self.kernel == Kernel::Radial {
            centre.resize(features, 0.0);
            for vector in self.vectors.chunks_exact(features) {
                centre.iter_mut().zip(vector).for_each(|(mean, x)| *mean += x / self.count as f32);
            }
            norms.extend(
                vectors.to_mut().chunks_exact_mut(features).map(|vector| self.recentre(vector, &centre)),
            );
        }
        let matrix = gemm.pack(executor, Matrix::new(&vectors, self.count, features).transposed())?;
        let reach = norms.iter().fold(0.0, |most: f32, norm| most.larger(norm.abs()));
        Ok(PackedSupports { matrix, centre, norms, reach })
    }

    /// Subtracts `centre`, and gives the exponent of the radial kernel between the two.
    fn recentre(&self, vector: &mut [f32], centre: &[f32]) -> f32 {
        vector.iter_mut().zip(centre).for_each(|(x, mean)| *x -= mean);
        -self.parameters[0] * sum_pairs(vector, vector, |a, b| a * b)
    }

    /// Writes a row of similarities for each sample in `x`. `spare` is working memory of the length of `x`.
    pub(super) fn compare(
        &self,
        Comparer { gemm, elementwise, packed }: &Comparer,
        executor: &Executor,
        x: &[f32],
        spare: &mut [f32],
        y: &mut [f32],
    ) {
        let ([gamma, constant, degree], features) = (self.parameters, self.features());
        let multiply = |x: &[f32], y: &mut [f32], epilogue| {
            let samples = Matrix::new(x, x.len() / features, features);
            gemm.multiply_packed(executor, samples, &packed.matrix, RowsMut::new(y, self.count), &epilogue);
        };
        let affine =
            Epilogue { activation: Unary::Affine { scale: gamma, offset: constant }, ..Epilogue::default() };
        match self.kernel {
            Kernel::Linear => multiply(x, y, Epilogue::default()),
            Kernel::Polynomial => {
                multiply(x, y, affine);
                match degree {
                    2.0 => y.iter_mut().for_each(|y| *y = y.powi(2)),
                    3.0 => y.iter_mut().for_each(|y| *y = y.powi(3)),
                    _ => y.iter_mut().for_each(|y| *y = y.powf(degree)),
                }
            }
            Kernel::Sigmoid => {
                multiply(x, y, affine);
                elementwise.unary_serial(Unary::Tanh, None, y);
            }
            Kernel::Radial => {
                spare.copy_from_slice(x);
                let mut norms = [0.0; BLOCK];
                for (norm, sample) in norms.iter_mut().zip(spare.chunks_exact_mut(features)) {
                    *norm = self.recentre(sample, &packed.centre);
                }
                multiply(
                    spare,
                    y,
                    Epilogue { alpha: 2.0 * gamma, bias: Some(&packed.norms), ..Epilogue::default() },
                );
                for ((exponents, sample), norm) in
                    y.chunks_exact_mut(self.count).zip(x.chunks_exact(features)).zip(norms)
                {
                    exponents.iter_mut().for_each(|exponent| *exponent += norm);
                    self.correct(exponents, sample, norm.abs() + packed.reach);
                }
                elementwise.unary_serial(Unary::Exp, None, y);
            }
        }
    }

    /// The product gives a squared distance as a difference between terms of about the given `size`. If those
    /// are large, it has lost digits, and the exponents that matter are worked out again from the vectors.
    fn correct(&self, exponents: &mut [f32], sample: &[f32], size: f32) {
        const SAFE_SIZE: f32 = 16.0;
        const NEGLIGIBLE: f32 = -30.0;
        if size <= SAFE_SIZE {
            return;
        }
        for (exponent, vector) in exponents.iter_mut().zip(self.vectors.chunks_exact(sample.len())) {
            let is_negligible = *exponent + size * 1e-4 < NEGLIGIBLE;
            if !is_negligible {
                *exponent = -self.parameters[0] * sum_pairs(sample, vector, |a, b| (a - b) * (a - b));
            }
        }
    }
}
