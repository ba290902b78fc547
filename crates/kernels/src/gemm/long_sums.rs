//! Products with too few outputs to share among threads. Their sums are cut into parts, which are added up in order.

use sardonyx_cpu::{Cancel, Executor};

use super::driver::{Block, RightOperand, Work};
use crate::binary::{Binary, Side, zip_rows};
use crate::cpu::Cpu;
use crate::epilogue::CheckedEpilogue;
use crate::scratch::Scratch;
use crate::view::{Grid, Matrix};

/// With more outputs than this, the tiles alone keep the threads busy.
const FEW_OUTPUTS: usize = 2048;
const LEAST_PART: usize = 2048;
const MOST_PARTS: usize = 64;

/// Whether the sums of `a` times a matrix of so many columns are cut. Only the shapes decide.
pub(super) fn are_cut(a: &Matrix, columns: usize) -> bool {
    let is_small = (1..=FEW_OUTPUTS).contains(&a.rows.saturating_mul(columns)) && columns <= FEW_OUTPUTS / 4;
    is_small && a.columns >= 2 * LEAST_PART && a.column_stride == 1
}

/// Computes a product whose sums [`are_cut`].
///
/// # Safety
/// `a` must have been checked. `right` must have been checked or packed for `cpu`, with the depth of `a` and `columns`
/// columns. The output and the epilogue must be valid for the product.
pub(super) unsafe fn multiply(
    executor: &Executor,
    cpu: Cpu,
    a: Matrix,
    (right, columns): (&(dyn RightOperand + Sync), usize),
    output: Grid,
    epilogue: &CheckedEpilogue,
) {
    let (rows, length) = (a.rows, a.columns.div_ceil(MOST_PARTS).max(LEAST_PART).next_multiple_of(16));
    let parts = a.columns.div_ceil(length);
    let memory = Scratch::new(parts * rows * columns);
    let sums = Grid::new(memory.ptr(), columns);
    let work = Work { batches: parts, rows, columns, depth: length, prepacked: right.is_packed() };
    work.divide(executor, "gemm", cpu, &|part, own, columns| {
        let block =
            Block { cpu, right, columns, output: sums.from(part * rows + own.start, 0), epilogue: None };
        let left = Grid::new(a.data.as_ptr(), a.row_stride).from(own.start, 0);
        // SAFETY: the caller's contract, and each part has sums of its own.
        unsafe { block.multiply_part(left, own.len(), part * length..a.columns.min((part + 1) * length)) }
    });
    // A cancelled region leaves sums unwritten.
    if Cancel::requested() {
        return;
    }
    // SAFETY: every part has written its sums, and the caller vouches for the output.
    unsafe {
        for later in (1..parts).map(|part| sums.from(part * rows, 0)) {
            zip_rows(cpu, Binary::Add, &Side::rows(sums), &Side::rows(later), sums, rows, columns);
        }
        epilogue.apply(cpu, sums, output, rows, columns);
    }
}
