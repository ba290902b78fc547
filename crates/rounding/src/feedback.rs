//! Letting later weights of a row make up for the rounding of earlier ones, as GPTQ does.
//!
//! With inputs `X`, a row of rounding errors `e` costs `e·H·eᵀ`, where `H = XᵀX`. Write `H = U·D·Uᵀ`, with `U` upper
//! triangular and ones on its diagonal. The cost is then a sum of squares, of which number `j` is least if weight `j`
//! is rounded from `w[j] + Σ e[i]·U[i, j]` over `i < j`.

use sardonyx_kernels::{Epilogue, Matrix, RowsMut};
use sardonyx_tensor::{TensorError, try_collect, try_filled};

use crate::{Activations, Engine};

/// The columns that are handled one by one. All between such bands is matrix products.
pub(crate) const BAND: usize = 64;

/// The matrix `U` for one layer's inputs.
pub struct Feedback {
    upper: Vec<f32>,
    depth: usize,
}

/// Part of a row-major matrix whose rows are `stride` apart.
pub(crate) fn part(data: &[f32], stride: usize, rows: usize, columns: usize) -> Matrix<'_> {
    Matrix { data, rows, columns, row_stride: stride, column_stride: 1 }
}

impl Engine<'_> {
    /// Writes `a·b` into rows that are [`BAND`] apart.
    pub(crate) fn multiply(self, a: Matrix, b: Matrix, to: &mut [f32]) {
        match a.columns {
            0 => to.fill(0.0),
            _ => self.gemm.multiply(self.executor, &[], a, b, RowsMut::new(to, BAND), &Epilogue::default()),
        }
    }
}

impl Feedback {
    /// The feedback for `inputs` once they are divided by `divisors`; `None` if they tell too little.
    pub fn new(
        engine: Engine,
        inputs: &Activations,
        divisors: Option<&[f32]>,
    ) -> Result<Option<Self>, TensorError> {
        const DEEPEST: usize = 16_384;
        let (depth, count) = (inputs.channels(), inputs.rows().len());
        if depth > DEEPEST || count < 16 {
            return Ok(None);
        }
        let divided = |(at, x): (usize, &f32)| divisors.map_or(*x, |divisors| x / divisors[at]);
        let x = try_collect(inputs.rows().flat_map(|row| row.iter().enumerate().map(divided)))?;
        let mut diagonal = vec![0.0; depth];
        for row in x.chunks_exact(depth) {
            diagonal.iter_mut().zip(row).for_each(|(sum, x)| *sum += x * x);
        }
        // Few rows show correlations that other inputs will not have, so the diagonal counts for more.
        let distrust = 0.02 + 0.5 * depth as f32 / count as f32;
        let floor = 0.01 * diagonal.iter().sum::<f32>() / depth as f32;

        // This finds R with H = R·Rᵀ, from the last column to the first.
        let mut r = try_filled(0f32, depth * depth)?;
        let (mut products, mut known) = (vec![0.0; depth * BAND], vec![0.0; depth * BAND]);
        for start in (0..depth).step_by(BAND).rev() {
            let end = depth.min(start + BAND);
            let (width, later) = (end - start, depth - end);
            let band = part(&x[start..], depth, count, width);
            engine.multiply(part(&x, depth, count, end).transposed(), band, &mut products);
            let band = part(&r[start * depth + end..], depth, width, later).transposed();
            engine.multiply(part(&r[end..], depth, end, later), band, &mut known);
            for i in (0..end).rev() {
                for j in (start.max(i)..end).rev() {
                    let [a, b] = [i, j].map(|row| &r[row * depth..][j + 1..end]);
                    let within: f32 = a.iter().zip(b).map(|(a, b)| a * b).sum();
                    let rest = products[i * BAND + j - start] - known[i * BAND + j - start] - within;
                    r[i * depth + j] = match i == j {
                        true => (rest + distrust * diagonal[j] + floor).sqrt(),
                        false => rest / r[j * depth + j],
                    };
                }
            }
        }
        let pivots = Vec::from_iter((0..depth).map(|j| r[j * depth + j]));
        for row in r.chunks_exact_mut(depth) {
            row.iter_mut().zip(&pivots).for_each(|(entry, pivot)| *entry /= pivot);
        }
        Ok(crate::peak(&r).is_finite().then_some(Self { upper: r, depth }))
    }

    /// Row `row` of `U`, from the column `first` on.
    pub(crate) fn from(&self, row: usize, first: usize) -> &[f32] {
        &self.upper[row * self.depth + first..]
    }
}
