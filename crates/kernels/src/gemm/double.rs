//! Matrix products in `f64`. The driver counts in 32-bit words, so it is told of twice the depth and twice the columns.

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_tensor::{Buffer, OutOfMemory, Packed};

use super::division::Work;
use super::driver::{Block, RightOperand};
use super::microkernel::Sums;
use super::operands::{Format, Panels};
use super::pack::PanelView;
use super::{BatchAxis, batch_offsets};
use crate::cpu::Cpu;
use crate::family::{Members, kernel, probe_values};
use crate::scratch::Temporary;
use crate::view::{Grid, Matrix, RowsMut, volume};

kernel! {
    /// Matrix products in `f64`.
    DoubleGemm: "f64_gemm", ["f64"], Members::Microkernels(Sums::F64), scratch: true
}

/// A right-hand side laid out for one [`DoubleGemm`].
#[derive(Debug)]
pub struct PackedDoubles {
    cpu: Cpu,
    buffer: Buffer,
    rows: usize,
    columns: usize,
}

sardonyx_tensor::stored!(struct PackedDoubles { cpu, buffer, rows, columns });

impl PackedDoubles {
    /// The number of rows and of columns.
    pub fn size(&self) -> [usize; 2] {
        [self.rows, self.columns]
    }
}

impl Packed for PackedDoubles {
    fn packed_bytes(&self) -> Option<usize> {
        Some(self.buffer.len())
    }

    fn codec() -> Option<sardonyx_tensor::Codec<Self>> {
        sardonyx_tensor::Codec::STORED
    }
}

/// Fills `to`, in rows of `width`, from the element of `matrix` at `[top, first]` on. Columns past its last are zeros.
fn copy_block(matrix: &Matrix<f64>, [top, first]: [usize; 2], width: usize, to: &mut [f64]) {
    let columns = width.min(matrix.columns - first);
    for (row, line) in (top..).zip(to.chunks_exact_mut(width)) {
        let (from, (live, padding)) = (
            &matrix.data[row * matrix.row_stride + first * matrix.column_stride..],
            line.split_at_mut(columns),
        );
        match matrix.column_stride {
            1 => live.copy_from_slice(&from[..columns]),
            stride => live.iter_mut().enumerate().for_each(|(column, to)| *to = from[column * stride]),
        }
        padding.fill(0.0);
    }
}

/// A matrix is packed a tile's width at a time. The driver cuts the depth at multiples of 16, so never within an `f64`.
impl RightOperand for Matrix<'_, f64> {
    fn depth(&self) -> usize {
        2 * self.rows
    }

    unsafe fn panels(
        &self,
        cpu: Cpu,
        depth: Range<usize>,
        columns: Range<usize>,
        _: usize,
        spare: *mut f32,
    ) -> Panels {
        let width = cpu.panel_width() / 2;
        Panels::build(cpu, Format::F64, depth.len(), columns, spare, |column, to| {
            // SAFETY: `spare` has room for the panels, and scratch memory is aligned for any type.
            let panel = unsafe { std::slice::from_raw_parts_mut(to.cast(), depth.len() / 2 * width) };
            copy_block(self, [depth.start / 2, column / 2], width, panel)
        })
    }
}

impl DoubleGemm {
    /// Packs a right-hand side that will be used many times.
    pub fn pack(self, executor: &Executor, b: Matrix<f64>) -> Result<PackedDoubles, OutOfMemory> {
        b.check([]);
        let (cpu, width) = (self.cpu, self.cpu.panel_width() / 2);
        let mut buffer = Buffer::long_lived(volume([b.columns.div_ceil(width), b.rows, width, 8]))?;
        let size = b.rows * width;
        executor.parallel_chunks(
            "pack",
            buffer.as_mut_slice(),
            size,
            cpu.element_grain(size),
            |first, panels| {
                for (index, panel) in (first..).zip(panels.chunks_exact_mut(size)) {
                    copy_block(&b, [0, index * width], width, panel);
                }
            },
        );
        Ok(PackedDoubles { cpu, buffer, rows: b.rows, columns: b.columns })
    }

    /// Computes `c = a·b`, where `b` was packed by this kernel.
    pub fn multiply_packed(self, executor: &Executor, a: Matrix<f64>, b: &PackedDoubles, c: &mut [f64]) {
        assert_eq!((b.cpu, b.rows), (self.cpu, a.columns), "the matrix was packed for another product");
        a.check([]);
        let right = PanelView::dense(self.cpu, b.buffer.as_bytes().as_ptr(), Format::F64, 2 * b.rows);
        // SAFETY: the panels were packed for this kernel, and have these columns.
        unsafe { self.run(executor, [1, a.rows, b.columns], c, |_| (a, right)) }
    }

    /// Computes `c = a·b` for each index of `batch`, which may be empty for a single product.
    pub fn multiply(
        self,
        executor: &Executor,
        batch: &[BatchAxis],
        a: Matrix<f64>,
        b: Matrix<f64>,
        c: &mut [f64],
    ) {
        assert_eq!(a.columns, b.rows, "the inner dimensions differ");
        a.check(batch.iter().map(|axis| (axis.size, axis.a_stride)));
        b.check(batch.iter().map(|axis| (axis.size, axis.b_stride)));
        let operands = |index| {
            let (a_offset, b_offset) = batch_offsets(batch, index);
            (a.skip(a_offset), b.skip(b_offset))
        };
        // SAFETY: both were checked at every index.
        unsafe {
            self.run(executor, [volume(batch.iter().map(|axis| axis.size)), a.rows, b.columns], c, operands)
        }
    }

    /// # Safety
    /// For each index below `batches`, `operands` must give a checked matrix of `rows` rows, and a right-hand side of
    /// that matrix's depth and `columns` columns that is checked or packed for this kernel.
    unsafe fn run<'a, B: RightOperand>(
        self,
        executor: &Executor,
        [batches, rows, columns]: [usize; 3],
        c: &mut [f64],
        operands: impl Fn(usize) -> (Matrix<'a, f64>, B) + Sync,
    ) {
        let output = RowsMut::new(c, columns).checked(volume([batches, rows]), columns);
        let (output, first) = (Grid::<f32>::new(output.ptr.cast(), 2 * columns), operands(0).1);
        let work =
            Work { batches, rows, columns: 2 * columns, depth: first.depth(), prepacked: first.is_packed() };
        work.divide(executor, "gemm", self.cpu, &|index, own, columns| {
            let (a, right) = &operands(index);
            let is_dense = a.column_stride == 1 || a.columns <= 1;
            let mut copy = Temporary::zeros(if is_dense { 0 } else { own.len() * a.columns });
            let left = if is_dense {
                Grid::new(a.data.as_ptr().cast(), 2 * a.row_stride).from(own.start, 0)
            } else {
                copy_block(a, [own.start, 0], a.columns, &mut copy);
                Grid::new(copy.as_ptr().cast(), 2 * a.columns)
            };
            let output = output.from(index * rows + own.start, 0);
            // SAFETY: the caller's contract; the output was checked, and blocks are disjoint.
            unsafe {
                Block { cpu: self.cpu, right, columns, output, epilogue: None }.multiply_rows(left, own.len())
            }
        });
    }

    fn probe(self) -> Vec<f32> {
        let (values, mut output) =
            (Vec::from_iter(probe_values(19 * 75).into_iter().map(f64::from)), vec![0.0; 7 * 75]);
        self.multiply(
            Executor::serial(),
            &[],
            Matrix::new(&values, 7, 19),
            Matrix::new(&values, 19, 75),
            &mut output,
        );
        output.into_iter().map(|sum| sum as f32).collect()
    }
}
