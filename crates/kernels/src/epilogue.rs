//! What is done to the sums of a product or a convolution while they are in cache.

use crate::binary::{Binary, Side, zip_rows};
use crate::cpu::Cpu;
use crate::simd::{Vector, each_vector, live_lanes, vectorized};
use crate::unary::{Unary, map_rows};
use crate::view::{Grid, Rows};

/// Turns each sum into `activation(alpha·sum + bias + residual)·gate + addend`.
///
/// The matrices have the output's rows and columns. For a convolution, a row is a pixel.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<'a> {
    /// The factor of the sum.
    pub alpha: f32,
    /// A value for each column.
    pub bias: Option<&'a [f32]>,
    /// Added before the activation.
    pub residual: Option<Rows<'a>>,
    /// Any element-wise function.
    pub activation: Unary,
    /// Multiplied in after the activation.
    pub gate: Option<Rows<'a>>,
    /// Added last.
    pub addend: Option<Rows<'a>>,
}

impl Default for Epilogue<'_> {
    /// Leaves the sums as they are.
    fn default() -> Self {
        Self { alpha: 1.0, bias: None, residual: None, activation: Unary::Identity, gate: None, addend: None }
    }
}

impl Epilogue<'_> {
    #[track_caller]
    pub(crate) fn checked(&self, rows: usize, columns: usize) -> CheckedEpilogue {
        let grid = |matrix: Option<Rows>| matrix.map_or(Grid::ABSENT, |matrix| matrix.checked(rows, columns));
        let clip = self.activation.as_clip();
        CheckedEpilogue {
            alpha: self.alpha,
            bias: Grid::optional_row(self.bias, columns),
            residual: grid(self.residual),
            clip: clip.filter(|_| self.activation != Unary::Identity),
            activation: clip.is_none().then_some(self.activation),
            gate: grid(self.gate),
            addend: grid(self.addend),
        }
    }
}

/// A checked [`Epilogue`]. Its head, up to the clip, is cheap enough to do in a tile's registers; its
/// tail is a pass over what the tiles stored.
#[derive(Clone, Copy)]
pub(crate) struct CheckedEpilogue {
    pub alpha: f32,
    pub bias: Grid,
    pub residual: Grid,
    pub clip: Option<(f32, f32)>,
    activation: Option<Unary>,
    gate: Grid,
    addend: Grid,
}

impl CheckedEpilogue {
    pub const NOTHING: Self = Self {
        alpha: 1.0,
        bias: Grid::ABSENT,
        residual: Grid::ABSENT,
        clip: None,
        activation: None,
        gate: Grid::ABSENT,
        addend: Grid::ABSENT,
    };

    pub fn scaling(alpha: f32) -> Self {
        Self { alpha, ..Self::NOTHING }
    }

    /// The epilogue of the block whose origin is the given element.
    #[inline(always)]
    pub fn from(&self, row: usize, column: usize) -> Self {
        Self {
            bias: self.bias.from(0, column),
            residual: self.residual.from(row, column),
            gate: self.gate.from(row, column),
            addend: self.addend.from(row, column),
            ..*self
        }
    }

    /// This epilogue with another gate.
    pub fn gated_by(self, gate: Grid) -> Self {
        Self { gate, ..self }
    }

    /// The epilogue of every `step`th row.
    pub fn every(mut self, step: usize) -> Self {
        for grid in [&mut self.residual, &mut self.gate, &mut self.addend] {
            grid.stride = grid.stride.wrapping_mul(step);
        }
        self
    }

    /// Applies the head to a tile of sums at the given element, which has `columns` [live](live_lanes) columns.
    ///
    /// # Safety
    /// The live columns must be within the checked extent, and so must all `R` rows if there is a residual.
    #[inline(always)]
    pub unsafe fn head<V: Vector, const R: usize, const W: usize>(
        &self,
        sums: &mut [[V; W]; R],
        top: usize,
        first: usize,
        columns: usize,
    ) {
        let count = |vector: usize| live_lanes::<V, W>(columns, vector);
        for vector in 0..W {
            let mut bias = V::splat(-0.0);
            if self.bias.present() {
                // SAFETY: the operands that are present cover the checked extent.
                bias = unsafe { V::load_some(self.bias.at(0, first + vector * V::LANES), count(vector)) };
            }
            for row in 0..R {
                sums[row][vector] = sums[row][vector].mul_add(V::splat(self.alpha), bias);
            }
        }
        if self.residual.present() {
            for row in 0..R {
                for vector in 0..W {
                    let residual = self.residual.at(top + row, first + vector * V::LANES);
                    // SAFETY: as above.
                    sums[row][vector] = sums[row][vector] + unsafe { V::load_some(residual, count(vector)) };
                }
            }
        }
        if let Some((low, high)) = self.clip {
            for row in 0..R {
                for vector in 0..W {
                    sums[row][vector] = sums[row][vector].clamp(low, high);
                }
            }
        }
    }

    /// Applies the head to the first `rows` rows of a tile one vector wide, and stores them from the origin of `to`.
    ///
    /// # Safety
    /// `rows` must be at most `R`, and `count` at most a vector. That block must be writable at the origin of `to`, and
    /// be within the checked extent when placed at row `top` and column `first`.
    #[inline(always)]
    pub unsafe fn store_line<V: Vector, const R: usize>(
        &self,
        mut sums: [[V; 1]; R],
        rows: usize,
        top: usize,
        first: usize,
        count: usize,
        to: Grid,
    ) {
        // SAFETY: the caller vouches for those rows, here and in `to`.
        unsafe {
            if rows == R {
                self.head(&mut sums, top, first, count);
                for row in 0..R {
                    sums[row][0].store_some(to.at(row, 0), count);
                }
            } else {
                for row in 0..rows {
                    let mut sum = [sums[row]];
                    self.head(&mut sum, top + row, first, count);
                    sum[0][0].store_some(to.at(row, 0), count);
                }
            }
        }
    }

    /// Applies the whole epilogue to a block of sums, into the output.
    ///
    /// # Safety
    /// That of [`head_rows`].
    pub unsafe fn apply(&self, cpu: Cpu, sums: Grid, to: Grid, rows: usize, columns: usize) {
        // SAFETY: the caller vouches for both blocks.
        unsafe {
            head_rows(cpu, self, sums, to, rows, columns);
            self.tail(cpu, to, rows, columns);
        }
    }

    #[inline(always)]
    pub fn has_tail(&self) -> bool {
        self.activation.is_some() || self.gate.present() || self.addend.present()
    }

    /// Applies the tail in place to a block of the output, whose origin is that of `self`.
    ///
    /// # Safety
    /// `block` must be readable and writable for `rows` by `columns` elements, which must be within the checked extent.
    /// No other thread may touch them, and they must not overlap the epilogue's operands.
    #[inline(always)]
    pub unsafe fn tail(&self, cpu: Cpu, block: Grid, rows: usize, columns: usize) {
        // SAFETY: the caller's contract.
        unsafe { self.tail_at(cpu, 0, 0, block, rows, columns) }
    }

    /// Like [`Self::tail`], for the block at the given element of `output`.
    ///
    /// # Safety
    /// That of [`Self::tail`], for the block at row `top` and column `first` of both `output` and the epilogue.
    #[inline(always)]
    pub unsafe fn tail_at(
        &self,
        cpu: Cpu,
        top: usize,
        first: usize,
        output: Grid,
        rows: usize,
        columns: usize,
    ) {
        if self.has_tail() {
            // SAFETY: the caller's contract.
            unsafe { self.run_tail(cpu, [top, first], output.from(top, first), rows, columns) }
        }
    }

    /// # Safety
    /// That of [`Self::tail_at`], but the origin of `block` is already at row `top` and column `first`.
    unsafe fn run_tail(&self, cpu: Cpu, [top, first]: [usize; 2], block: Grid, rows: usize, columns: usize) {
        // SAFETY: the caller vouches for the block, and the operands cover it.
        unsafe {
            if let Some(activation) = self.activation {
                map_rows(cpu, activation, block, block, rows, columns);
            }
            for (function, operand) in [(Binary::Mul, self.gate), (Binary::Add, self.addend)] {
                if operand.present() {
                    zip_rows(
                        cpu,
                        function,
                        &Side::rows(block),
                        &Side::rows(operand.from(top, first)),
                        block,
                        rows,
                        columns,
                    );
                }
            }
        }
    }
}

vectorized! {
    /// Applies the head to a block of sums.
    ///
    /// # Safety
    /// Both grids must hold `rows` by `columns` elements, within the epilogue's checked extent, and be the same or
    /// disjoint. No other thread may touch the block of `to`.
    pub(crate) unsafe fn head_rows<V>(epilogue: &CheckedEpilogue, sums: Grid, to: Grid, rows: usize, columns: usize) {
        let epilogue = *epilogue;
        let whole = columns / (4 * V::LANES) * (4 * V::LANES);
        for row in 0..rows {
            let (from, to) = (sums.at(row, 0), to.at(row, 0));
            // SAFETY: the caller vouches for the block.
            unsafe {
                for at in (0..whole).step_by(4 * V::LANES) {
                    let mut tile = [[V::zero(); 4]];
                    for vector in 0..4 {
                        tile[0][vector] = V::load(from.add(at + vector * V::LANES));
                    }
                    epilogue.head(&mut tile, row, at, 4 * V::LANES);
                    for vector in 0..4 {
                        tile[0][vector].store(to.add(at + vector * V::LANES));
                    }
                }
                each_vector!(V, columns - whole, |at, count| {
                    let mut tile = [[V::load_some(from.add(whole + at), count)]];
                    epilogue.head(&mut tile, row, whole + at, count);
                    tile[0][0].store_some(to.add(whole + at), count)
                });
            }
        }
    }
}
