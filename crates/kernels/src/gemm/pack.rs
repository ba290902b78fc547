//! Right-hand sides in `f32`: packed beforehand, or as they are needed.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sardonyx_cpu::Executor;
use sardonyx_tensor::{Buffer, OutOfMemory};

use super::driver::{MANY_ROWS, RightOperand};
use super::operands::{Format, Panels, Stream};
use crate::blocking::blocks;
use crate::cpu::Cpu;
use crate::elementwise::{narrow, widen};
use crate::scratch::Scratch;
use crate::simd::{MAX_LANES, each_vector, vectorized};
use crate::transpose::copy_matrix;
use crate::view::{Grid, Matrix, volume};

/// Panels in memory, each holding the whole depth.
#[derive(Clone, Copy)]
pub(crate) struct PanelView {
    pub start: Grid<u8>,
    pub format: Format,
    pub depth: usize,
}

impl PanelView {
    /// Views panels that follow each other without gaps.
    pub fn dense(cpu: Cpu, start: *const u8, format: Format, depth: usize) -> Self {
        Self { start: Grid::new(start, depth * cpu.panel_width() * format.bytes()), format, depth }
    }
}

impl RightOperand for PanelView {
    fn depth(&self) -> usize {
        self.depth
    }

    fn is_packed(&self) -> bool {
        true
    }

    unsafe fn panels(
        &self,
        cpu: Cpu,
        depth: Range<usize>,
        columns: Range<usize>,
        rows: usize,
        spare: *mut f32,
    ) -> Panels {
        let (Self { format, start: Grid { stride, .. }, .. }, width) = (*self, cpu.panel_width());
        let step = width * format.bytes();
        let panel = |column: usize| self.start.at(column / width, depth.start * step).cast_const();
        // In a tile of several panels widening competes with multiplying, so for many rows it is done once.
        if cpu.tile_width() == width || rows < MANY_ROWS || !matches!(format, Format::F16 | Format::Bf16) {
            return Panels {
                start: panel(columns.start),
                format,
                step,
                stride,
                columns: columns.len(),
                next_source: None,
            };
        }
        let next_source = Some(Stream { start: panel(columns.start + cpu.tile_width()), step, stride });
        // SAFETY: the caller's contract.
        let panels = Panels::build(cpu, Format::F32, depth.len(), columns, spare, |column, to| unsafe {
            widen(
                cpu,
                format == Format::Bf16,
                panel(column).cast(),
                std::slice::from_raw_parts_mut(to, depth.len() * width),
            )
        });
        Panels { next_source, ..panels }
    }
}

/// A checked matrix is packed a tile's width at a time, or read in place if only one tile will read it.
impl RightOperand for Matrix<'_> {
    fn depth(&self) -> usize {
        self.rows
    }

    unsafe fn panels(
        &self,
        cpu: Cpu,
        depth: Range<usize>,
        columns: Range<usize>,
        rows: usize,
        spare: *mut f32,
    ) -> Panels {
        let (width, format) = (cpu.panel_width(), Format::F32);
        if self.column_stride == 1 && rows <= cpu.tile_rows() && columns.len() >= width {
            let start = Grid::new(self.data.as_ptr(), self.row_stride).at(depth.start, columns.start).cast();
            let columns = columns.len() / width * width;
            return Panels {
                start,
                format,
                step: 4 * self.row_stride,
                stride: 4 * width,
                columns,
                next_source: None,
            };
        }
        // SAFETY: the caller's contract.
        Panels::build(cpu, format, depth.len(), columns, spare, |column, to| unsafe {
            pack_panel(cpu, self, depth.clone(), column, to)
        })
    }
}

/// Copies a range of depth of the panel at `column` of a checked matrix to `to`, padded with zeros.
///
/// # Safety
/// The matrix must have been checked, and contain `depth` and `column`. `to` must be writable for `depth.len()` rows of
/// the panel width of `cpu`, and must not overlap the matrix.
pub(crate) unsafe fn pack_panel(cpu: Cpu, matrix: &Matrix, depth: Range<usize>, column: usize, to: *mut f32) {
    let width = cpu.panel_width();
    let columns = width.min(matrix.columns - column);
    let from =
        Grid::new(matrix.data.as_ptr(), matrix.row_stride).from(depth.start, column * matrix.column_stride);
    // SAFETY: the caller vouches for the range and for `to`.
    unsafe {
        if columns < width {
            to.write_bytes(0, depth.len() * width);
        }
        copy_matrix(cpu, from, matrix.column_stride, Grid::new(to, width), depth.len(), columns);
    }
}

/// A right-hand side laid out for one kernel, in 16 bits if that loses nothing. Subnormal values become zero.
#[derive(Debug)]
pub struct PackedMatrix {
    pub(crate) cpu: Cpu,
    buffer: Buffer,
    format: Format,
    /// The columns of a panel.
    width: usize,
    matrices: usize,
    rows: usize,
    columns: usize,
}

sardonyx_tensor::stored!(struct PackedMatrix { cpu, buffer, format, width, matrices, rows, columns });

/// Writes a range of depth of one panel, given its matrix and first column, as padded `f32`.
pub(crate) type PanelSource<'a> = &'a (dyn Fn(usize, usize, Range<usize>, *mut f32) + Sync);

impl PackedMatrix {
    /// The depth that is packed at a time, which stays in the first-level cache.
    const PIECE: usize = 256;

    /// Packs `matrices` matrices of one size in panels of `width` columns. Every value that `source` writes is among
    /// `values`, if those are given; without them the matrices stay in `f32`.
    pub(crate) fn build(
        executor: &Executor,
        cpu: Cpu,
        width: usize,
        [matrices, rows, columns]: [usize; 3],
        values: Option<&[f32]>,
        source: PanelSource,
    ) -> Result<Self, OutOfMemory> {
        let format = values.map_or(Format::F32, |values| narrowest_format(executor, cpu, values));
        let panels = columns.div_ceil(width);
        let mut buffer = Buffer::long_lived(volume([matrices, panels, rows, width, format.bytes()]))?;
        let step = width * format.bytes();
        let grain = cpu.element_grain(rows * width);
        executor.parallel_chunks("pack", buffer.as_mut_bytes(), rows * step, grain, |first, chunk| {
            let piece = Scratch::filled(Self::PIECE * width, 0f32);
            for (index, panel) in (first..).zip(chunk.chunks_exact_mut(rows * step)) {
                for depth in blocks(0..rows, Self::PIECE) {
                    let (to, len) = (panel[depth.start * step..].as_mut_ptr(), depth.len() * width);
                    let wide = if format == Format::F32 { to.cast() } else { piece.ptr() };
                    source(index / panels, index % panels * width, depth, wide);
                    // SAFETY: `source` wrote `len` values, and the panel has room for them.
                    unsafe {
                        let wide = std::slice::from_raw_parts_mut(wide, len);
                        flush_subnormals(cpu, wide);
                        if format != Format::F32 {
                            narrow(cpu, format == Format::Bf16, wide, to.cast());
                        }
                    }
                }
            }
        });
        Ok(Self { cpu, buffer, format, width, matrices, rows, columns })
    }

    /// The number of rows: the length of the sums.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.buffer.len()
    }

    /// The panels of the first matrix, which is in `f32`, as the rows of a grid.
    pub(crate) fn rows_of_panels(&self) -> Grid {
        assert_eq!(self.format, Format::F32);
        let panels = self.view(0).start;
        Grid::new(panels.ptr.cast(), panels.stride / 4)
    }

    pub(crate) fn view(&self, matrix: usize) -> PanelView {
        assert!(matrix < self.matrices);
        let panels = Grid::new(self.buffer.as_bytes().as_ptr(), self.rows * self.width * self.format.bytes());
        PanelView {
            start: panels.from(matrix * self.columns.div_ceil(self.width), 0),
            format: self.format,
            depth: self.rows,
        }
    }
}

/// The smallest format that holds every value exactly. True `f32` data is told within a few elements.
fn narrowest_format(executor: &Executor, cpu: Cpu, values: &[f32]) -> Format {
    let fits = |format: Format| {
        let (head, rest) = values.split_at(values.len().min(256));
        let exact = AtomicBool::new(round_trips(cpu, format, head));
        if exact.load(Relaxed) {
            executor.parallel_for("scan", rest.len(), cpu.element_grain(1), |range| {
                if exact.load(Relaxed) && !round_trips(cpu, format, &rest[range]) {
                    exact.store(false, Relaxed);
                }
            });
        }
        exact.into_inner()
    };
    let is_read = |format: &Format| cpu.microkernel().tiles(*format).is_some();
    [Format::Bf16, Format::F16]
        .into_iter()
        .filter(is_read)
        .find(|&format| fits(format))
        .unwrap_or(Format::F32)
}

vectorized! {
    fn round_trips<V>(format: Format, values: &[f32]) -> bool {
        let (mut halves, mut exact) = ([0; MAX_LANES], V::splat_bits(!0));
        // SAFETY: the loads stay within `values`, and `halves` holds a vector.
        each_vector!(V, values.len(), |at, count| unsafe {
            let value = V::load_some(values.as_ptr().add(at), count);
            let narrowed = if format == Format::F16 {
                value.store_f16(halves.as_mut_ptr());
                V::load_f16(halves.as_ptr())
            } else {
                value & V::splat_bits(0xffff_0000)
            };
            exact = exact & value.equal(narrowed)
        });
        !(exact ^ V::splat_bits(!0)).any()
    }
}

vectorized! {
    /// Zeroes what is below the normal range. Training leaves such weights in dead channels, and Intel's
    /// processors take a hundred times as long to multiply by them.
    pub(crate) fn flush_subnormals<V>(values: &mut [f32]) {
        for value in values {
            *value = if value.to_bits() & f32::INFINITY.to_bits() == 0 { 0.0 } else { *value };
        }
    }
}
