//! Products with a single row or column of results, where a tile would be nearly empty.

use sardonyx_cpu::Executor;

use super::{BatchAxis, Gemm, batch_offsets};
use crate::epilogue::Epilogue;
use crate::simd::{Vector, each_vector, unrolled, vectorized};
use crate::view::{Grid, Matrix, RowsMut, volume};

/// The shortest sums that repay adding up the lanes of each.
const LEAST_DEPTH: usize = 16;

impl Gemm {
    /// Whether sums of this length are worth computing by [`Self::multiply_by_dots`].
    pub fn suits_dots(depth: usize) -> bool {
        depth >= LEAST_DEPTH
    }

    /// Computes the dense `c = epilogue(a·b)` for each index of `batch`, where `a` has one row or `b` one column, and
    /// both are contiguous along the sums. Each sum is taken in vector lanes, so it rounds differently from
    /// [`Self::multiply`].
    pub fn multiply_by_dots(
        self,
        executor: &Executor,
        batch: &[BatchAxis],
        a: Matrix,
        b: Matrix,
        c: &mut [f32],
        epilogue: &Epilogue,
    ) {
        assert_eq!((a.columns, a.column_stride, b.row_stride), (b.rows, 1, 1), "the sums are not contiguous");
        assert!(a.rows == 1 || b.columns == 1, "the result is no vector");
        a.check(batch.iter().map(|axis| (axis.size, axis.a_stride)));
        b.check(batch.iter().map(|axis| (axis.size, axis.b_stride)));
        let all_rows = volume(batch.iter().map(|axis| axis.size).chain([a.rows]));
        assert_eq!(c.len(), volume([all_rows, b.columns]), "the output has another size");
        let (depth, count) = (b.rows, a.rows * b.columns);
        executor.parallel_chunks("dots", c, 1, self.cpu.element_grain(depth / 2), |mut first, mut rest| {
            while !rest.is_empty() {
                let (line, (a_offset, b_offset)) = (first % count, batch_offsets(batch, first / count));
                let (a, b) = (a.skip(a_offset), b.skip(b_offset));
                let (lines, vector) = if b.columns == 1 { (a, b.data) } else { (b.transposed(), a.data) };
                let lines = Grid::new(lines.data.as_ptr(), lines.row_stride).from(line, 0);
                let sums;
                (sums, rest) = rest.split_at_mut(rest.len().min(count - line));
                // SAFETY: the matrices were checked, and this one has a line for each of `sums`.
                unsafe { dots(self.cpu, lines, &vector[..depth], sums) };
                first += sums.len();
            }
        });
        let (output, epilogue) =
            (RowsMut::new(c, b.columns).checked(all_rows, b.columns), epilogue.checked(all_rows, b.columns));
        // SAFETY: both were checked for this extent.
        unsafe { epilogue.apply(self.cpu, output, output, all_rows, b.columns) }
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
