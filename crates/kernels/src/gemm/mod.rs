//! Matrix products in `f32`, and the driver that all products share.

pub(crate) mod division;
mod dots;
pub(crate) mod double;
pub(crate) mod driver;
#[cfg(target_arch = "aarch64")]
mod lane_tile;
pub(crate) mod long_sums;
#[cfg(target_arch = "aarch64")]
mod matrix_tile;
pub(crate) mod microkernel;
mod microkernels;
pub(crate) mod operands;
pub(crate) mod pack;
pub(crate) mod pass;
mod prefetch;
pub(crate) mod siblings;
pub(crate) mod strip;

use sardonyx_cpu::Executor;
use sardonyx_tensor::OutOfMemory;

use self::division::Work;
use self::driver::Block;
use self::long_sums::Cut;
use self::pack::{PackedMatrix, pack_panel};
use self::siblings::{Family, PackedWeights, Sibling};
use crate::cpu::Cpu;
use crate::epilogue::Epilogue;
use crate::family::{Members, kernel, probe_values};
use crate::gemm::microkernel::Sums;
use crate::view::{Grid, Matrix, RowsMut, volume};

kernel! {
    /// Matrix products in `f32`.
    Gemm: "f32_gemm", ["f32", "f16", "bf16"], Members::Microkernels(Sums::F32), scratch: true
}

/// An axis along which products are batched. A stride of zero broadcasts that side.
#[derive(Clone, Copy, Debug)]
pub struct BatchAxis {
    /// The number of products along it.
    pub size: usize,
    /// The elements from one left-hand matrix to the next.
    pub a_stride: usize,
    /// The elements from one right-hand matrix to the next.
    pub b_stride: usize,
}

/// The offsets of the two sides of the product at a flat index.
fn batch_offsets(batch: &[BatchAxis], mut index: usize) -> (usize, usize) {
    let mut offsets = (0, 0);
    for axis in batch.iter().rev() {
        offsets.0 += index % axis.size * axis.a_stride;
        offsets.1 += index % axis.size * axis.b_stride;
        index /= axis.size;
    }
    offsets
}

impl Gemm {
    /// Packs a right-hand side that will be used many times.
    pub fn pack(self, executor: &Executor, b: Matrix) -> Result<PackedMatrix, OutOfMemory> {
        b.check([]);
        PackedMatrix::build(
            executor,
            self.cpu,
            self.cpu.panel_width(),
            [1, b.rows, b.columns],
            Some(b.data),
            &|_, column, depth, to| {
                // SAFETY: `build` asks for parts of the matrix, and gives room for them.
                unsafe { pack_panel(self.cpu, &b, depth, column, to) }
            },
        )
    }

    /// Computes `c = epilogue(a·b)`, where `b` was packed by this kernel.
    pub fn multiply_packed(
        self,
        executor: &Executor,
        a: Matrix,
        b: &PackedMatrix,
        c: RowsMut,
        epilogue: &Epilogue,
    ) {
        let Some((cut, left)) = cut_of(&a, b.columns()) else {
            return self.multiply_siblings(executor, a, [Sibling::new(b, c, *epilogue)]);
        };
        assert!(
            b.extent() == (self.cpu, a.columns, b.columns()),
            "the weights were packed for another kernel or depth"
        );
        a.check([]);
        let (output, epilogue) = (c.checked(a.rows, b.columns()), epilogue.checked(a.rows, b.columns()));
        // SAFETY: the operands were checked.
        unsafe { cut.multiply((executor, "gemm"), self.cpu, left, &b.view(0), (output, &epilogue)) }
    }

    /// Computes several products of `a`, whose weights were packed by this kernel.
    pub fn multiply_siblings<'a>(
        self,
        executor: &Executor,
        a: Matrix,
        siblings: impl IntoIterator<Item = Sibling<'a, PackedMatrix>>,
    ) {
        a.check([]);
        let family = Family::checked(self.cpu, [a.rows, a.columns], siblings);
        // SAFETY: `a` was checked.
        unsafe { family.multiply(executor, &a, true, &|weights, body| body(&weights.view(0))) }
    }

    /// Computes `c = epilogue(a·b)` for each index of `batch`, which may be empty for a single product.
    ///
    /// The rows of `c`, and of the epilogue's matrices, are those of all the products in order.
    pub fn multiply(
        self,
        executor: &Executor,
        batch: &[BatchAxis],
        a: Matrix,
        b: Matrix,
        c: RowsMut,
        epilogue: &Epilogue,
    ) {
        assert_eq!(a.columns, b.rows, "the inner dimensions differ");
        a.check(batch.iter().map(|axis| (axis.size, axis.a_stride)));
        b.check(batch.iter().map(|axis| (axis.size, axis.b_stride)));
        let batches = volume(batch.iter().map(|axis| axis.size));
        let all_rows = volume([batches, a.rows]);
        let (output, epilogue) = (c.checked(all_rows, b.columns), epilogue.checked(all_rows, b.columns));
        if let Some((cut, left)) = cut_of(&a, b.columns).filter(|_| batches == 1) {
            // SAFETY: the operands were checked.
            return unsafe { cut.multiply((executor, "gemm"), self.cpu, left, &b, (output, &epilogue)) };
        }
        let work = Work { batches, rows: a.rows, columns: b.columns, depth: a.columns, prepacked: false };
        work.divide(executor, "gemm", self.cpu, &|index, rows, columns| {
            let ((a_offset, b_offset), top) = (batch_offsets(batch, index), index * a.rows + rows.start);
            let (output, epilogue) = (output.from(top, 0), Some(epilogue.from(top, 0)));
            let block = Block { cpu: self.cpu, right: &b.skip(b_offset), columns, output, epilogue };
            // SAFETY: the operands were checked, and blocks are disjoint.
            unsafe { block.multiply(&a.skip(a_offset), rows) }
        });
    }

    fn probe(self) -> Vec<f32> {
        let (values, mut output) = (probe_values(19 * 75), vec![0.0; 2 * 7 * 75]);
        let eighths: Vec<f32> = values.iter().map(|value| (value * 8.0).round() / 8.0).collect();
        let (a, b) = (Matrix::new(&values, 7, 19), Matrix::new(&values, 75, 19).transposed());
        let epilogue = Epilogue { bias: Some(&values[..75]), ..Epilogue::default() };
        let (first, second) = output.split_at_mut(7 * 75);
        self.multiply(Executor::serial(), &[], a, b, RowsMut::new(first, 75), &epilogue);
        if let Ok(b) = self.pack(Executor::serial(), Matrix::new(&eighths, 19, 75)) {
            self.multiply_packed(Executor::serial(), a, &b, RowsMut::new(second, 75), &epilogue);
        }
        output
    }
}

/// How the sums of `a` times so many columns are cut, if they are, and the rows of `a`.
fn cut_of(a: &Matrix, columns: usize) -> Option<(Cut, Grid)> {
    let cut = Cut::of([a.rows, a.columns, columns], 16).filter(|_| a.column_stride == 1)?;
    Some((cut, Grid::new(a.data.as_ptr(), a.row_stride)))
}

impl PackedWeights for PackedMatrix {
    fn extent(&self) -> (Cpu, usize, usize) {
        (self.cpu, self.rows(), self.columns())
    }
}
