//! Products with a single row or column of results, where a tile would be nearly empty.

use sardonyx_cpu::Executor;

use super::Gemm;
use crate::epilogue::Epilogue;
use crate::simd::{Vector, each_vector, unrolled, vectorized};
use crate::view::{Grid, Matrix, RowsMut};

/// The shortest sums that repay adding up the lanes of each.
const LEAST_DEPTH: usize = 16;

impl Gemm {
    /// Whether sums of this length are worth computing by [`Self::multiply_by_dots`].
    pub fn suits_dots(depth: usize) -> bool {
        depth >= LEAST_DEPTH
    }

    /// Computes the dense `c = epilogue(a·b)`, where `a` has one row or `b` one column, and both are contiguous along
    /// the sums. Each sum is taken in vector lanes, so it rounds differently from [`Self::multiply`].
    pub fn multiply_by_dots(
        self,
        executor: &Executor,
        a: Matrix,
        b: Matrix,
        c: &mut [f32],
        epilogue: &Epilogue,
    ) {
        assert_eq!((a.columns, a.column_stride, b.row_stride), (b.rows, 1, 1), "the sums are not contiguous");
        assert!(a.rows == 1 || b.columns == 1, "the result is no vector");
        assert_eq!(c.len(), a.rows * b.columns, "the output has another size");
        let (lines, vector) =
            if b.columns == 1 { (a, &b.data[..b.rows]) } else { (b.transposed(), &a.data[..a.columns]) };
        lines.check([]);
        executor.parallel_chunks("dots", c, 1, self.cpu.element_grain(vector.len() / 2), |first, sums| {
            // SAFETY: the lines were checked, and there is one for each element of `c`.
            unsafe {
                dots(self.cpu, Grid::new(lines.data.as_ptr(), lines.row_stride).from(first, 0), vector, sums)
            }
        });
        let (output, epilogue) =
            (RowsMut::new(c, b.columns).checked(a.rows, b.columns), epilogue.checked(a.rows, b.columns));
        // SAFETY: both were checked for this extent.
        unsafe { epilogue.apply(self.cpu, output, output, a.rows, b.columns) }
    }
}

vectorized! {
    /// Writes the product of each line with `vector`.
    ///
    /// # Safety
    /// `lines` must hold a row of the vector's length for each of `sums`.
    unsafe fn dots<V>(lines: Grid, vector: &[f32], sums: &mut [f32]) {
        let (fours, rest) = sums.as_chunks_mut::<4>();
        // SAFETY: the caller's contract.
        unsafe {
            for (index, sums) in fours.iter_mut().enumerate() {
                *sums = dots_of::<V, 4>(lines.from(4 * index, 0), vector);
            }
            for (index, sum) in rest.iter_mut().enumerate() {
                [*sum] = dots_of::<V, 1>(lines.from(4 * fours.len() + index, 0), vector);
            }
        }
    }
}

/// # Safety
/// `lines` must hold `R` rows of the vector's length.
#[inline(always)]
unsafe fn dots_of<V: Vector, const R: usize>(lines: Grid, vector: &[f32]) -> [f32; R] {
    let (mut lanes, mut sums) = ([V::zero(); R], [0.0; R]);
    // SAFETY: the caller's contract.
    each_vector!(V, vector.len(), |at, count| unsafe {
        let factors = V::load_some(vector.as_ptr().add(at), count);
        unrolled!(row in 0..R => lanes[row] = V::load_some(lines.at(row, at), count).mul_add(factors, lanes[row]));
    });
    unrolled!(row in 0..R => sums[row] = lanes[row].sum());
    sums
}
