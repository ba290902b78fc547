//! Intel's AMX, whose one instruction adds the product of 16×64 and 64×16 bytes to 16×16 sums.
//!
//! It reads the panels of AVX-512 VNNI as they are, and leaves short or shallow passes to those tiles.

use std::arch::asm;
use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch, _mm512_mask_storeu_ps, _mm512_maskz_loadu_ps};

use sardonyx_target::InstructionSet;

use crate::gemm::microkernel::{Declared, MatrixUnit, Microkernel};
use crate::gemm::operands::{Format, RowTable};
use crate::gemm::pass::Pass;
use crate::scratch::Scratch;
use crate::view::Grid;

/// The rows of a tile register, and the words in each.
const SIDE: usize = 16;
/// The rows and the columns of the sums that four registers hold. A panel is as wide.
const BAND: usize = 2 * SIDE;
/// Fewer rows fit one tile of vectors.
const LEAST_ROWS: usize = 7;

static MICROKERNEL: Microkernel = Microkernel {
    set: InstructionSet::Amx,
    unit: Some(MatrixUnit { rows: BAND, try_pass }),
    ..super::avx512::vnni::MICROKERNEL
};

inventory::submit!(Declared(&MICROKERNEL));

/// What `ldtilecfg` reads.
#[repr(C, align(64))]
struct Configuration {
    palette: [u8; 16],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

static EIGHT_FULL_TILES: Configuration = {
    let mut all = Configuration { palette: [0; 16], row_bytes: [0; 16], rows: [0; 16] };
    all.palette[0] = 1;
    let mut tile = 0;
    while tile < 8 {
        (all.row_bytes[tile], all.rows[tile]) = (4 * SIDE as u16, SIDE as u8);
        tile += 1;
    }
    all
};

/// # Safety
/// That of [`MatrixUnit::try_pass`].
unsafe fn try_pass(pass: &Pass) -> bool {
    let Pass { left, right, output, resume, .. } = *pass;
    let depth = left.segments * left.run;
    if right.format != Format::I8Quads || left.rows < LEAST_ROWS || depth < SIDE || pass.epilogue.is_some() {
        return false;
    }
    // SAFETY: the caller vouches for the pass. Each band is whole tiles of rows, in place or in the copy, and sums that
    // would overhang the output go by way of `spare`.
    unsafe {
        let (in_place, rows_in_place) = evenly_spaced(left).unwrap_or((Grid::ABSENT, 0));
        let padded = depth.next_multiple_of(SIDE);
        let memory = Scratch::<f32>::new((left.rows - rows_in_place).next_multiple_of(SIDE) * padded);
        let copied = Grid::new(memory.ptr(), padded);
        copy_rows(left, rows_in_place, copied);
        let memory = Scratch::<f32>::new(BAND * BAND);
        let spare = Grid::new(memory.ptr(), BAND);

        asm!("ldtilecfg [{}]", in(reg) &EIGHT_FULL_TILES, options(readonly, nostack, preserves_flags));
        for column in (0..right.columns).step_by(BAND) {
            let panel = right.start.add(column / BAND * right.stride);
            let lines = BAND.div_ceil(left.rows.div_ceil(BAND));
            let mut ahead = Ahead { next: panel.wrapping_add(right.stride), lines };
            for top in (0..left.rows).step_by(BAND) {
                let band =
                    top.checked_sub(rows_in_place).map_or(in_place.from(top, 0), |row| copied.from(row, 0));
                let (rows, columns) = (BAND.min(left.rows - top), BAND.min(right.columns - column));
                let (own, is_whole) = (output.from(top, column), rows % SIDE == 0 && columns == BAND);
                let copy = |from: Grid, to: Grid| {
                    (0..rows).for_each(|row| to.at(row, 0).copy_from_nonoverlapping(from.at(row, 0), columns))
                };
                if resume && !is_whole {
                    copy(own, spare);
                }
                let product = Product { band, panel, step: right.step, depth, resume };
                let sums = if is_whole { own } else { spare };
                if rows > SIDE {
                    product.run::<true>(sums, &mut ahead)
                } else {
                    product.run::<false>(sums, &mut ahead)
                }
                if !is_whole {
                    copy(spare, own);
                }
            }
        }
        asm!("tilerelease", options(nomem, nostack, preserves_flags));
    }
    true
}

/// The rows as a grid, and how many of them tiles can read there.
///
/// # Safety
/// The table must be valid, with at least two rows.
unsafe fn evenly_spaced(table: RowTable) -> Option<(Grid, usize)> {
    // SAFETY: the caller's contract.
    let rows = unsafe { std::slice::from_raw_parts(table.pointers, table.rows) };
    let spacing = rows[1].addr().checked_sub(rows[0].addr()).filter(|bytes| bytes % 4 == 0)?;
    let is_even = rows.windows(2).all(|pair| pair[1].addr().wrapping_sub(pair[0].addr()) == spacing);
    let count = if table.rows.is_multiple_of(SIDE) { table.rows } else { table.rows / BAND * BAND };
    (is_even && table.segments == 1 && table.run.is_multiple_of(SIDE))
        .then(|| (Grid::new(rows[0], spacing / 4), count))
}

/// Joins the segments of each row from `first` on, and adds rows of zeros up to a whole tile.
///
/// A last, partial step goes back over the panel rather than beyond it, so its words come after zeros.
///
/// # Safety
/// The table must be valid. `to` must hold those rows, and its stride be their length, rounded up to whole steps.
#[target_feature(enable = "avx512f")]
unsafe fn copy_rows(table: RowTable, first: usize, to: Grid) {
    let (count, depth) = (table.rows - first, table.segments * table.run);
    let (whole, gap) = (depth / SIDE * SIDE, to.stride - depth);
    // SAFETY: the caller's contract.
    unsafe {
        for row in 0..count {
            for segment in 0..table.segments {
                let (from, to) =
                    (table.bytes(first + row, segment).cast::<f32>(), to.at(row, segment * table.run));
                for at in (0..table.run).step_by(SIDE) {
                    let live = u16::MAX >> (SIDE - SIDE.min(table.run - at));
                    _mm512_mask_storeu_ps(to.add(at), live, _mm512_maskz_loadu_ps(live, from.add(at)));
                }
            }
            if gap > 0 {
                to.at(row, whole + gap).copy_from(to.at(row, whole), depth - whole);
                to.at(row, whole).write_bytes(0, gap);
            }
        }
        to.at(count, 0).write_bytes(0, (count.next_multiple_of(SIDE) - count) * to.stride);
    }
}

/// The next panel, of which each step asks for some cache lines.
struct Ahead {
    next: *const u8,
    lines: usize,
}

/// A band of rows times a panel.
struct Product {
    band: Grid,
    panel: *const u8,
    /// The bytes from one depth of the panel to the next.
    step: usize,
    depth: usize,
    resume: bool,
}

impl Product {
    /// Computes one tile of rows, or two if `TALL`. Registers 0 to 3 hold the sums, 4 and 5 the rows, and 6 and 7 the
    /// panel. The compiler uses none of them, and keeps these statements in order.
    ///
    /// # Safety
    /// The tiles must be configured. The band must hold those rows as [`copy_rows`] lays them out, the panel at least one
    /// step, and `sums` those rows by a panel's width.
    #[inline(always)]
    unsafe fn run<const TALL: bool>(&self, sums: Grid, ahead: &mut Ahead) {
        macro_rules! each_tile_of_sums {
            ($each:ident) => {
                $each!("tmm0", sums.at(0, 0));
                $each!("tmm1", sums.at(0, SIDE));
                if TALL {
                    $each!("tmm2", sums.at(SIDE, 0));
                    $each!("tmm3", sums.at(SIDE, SIDE));
                }
            };
        }
        macro_rules! start {
            ($tile:literal, $place:expr) => {
                match self.resume {
                    true => load!($tile, $place, 4 * sums.stride),
                    false => asm!(concat!("tilezero ", $tile), options(nomem, nostack, preserves_flags)),
                }
            };
        }
        macro_rules! load {
            ($tile:literal, $place:expr, $stride:expr) => {
                asm!(
                    concat!("tileloadd ", $tile, ", [{} + {}]"), in(reg) $place, in(reg) $stride,
                    options(readonly, nostack, preserves_flags)
                )
            };
        }
        macro_rules! store {
            ($tile:literal, $place:expr) => {
                asm!(
                    concat!("tilestored [{} + {}], ", $tile), in(reg) $place, in(reg) 4 * sums.stride,
                    options(nostack, preserves_flags)
                )
            };
        }
        // SAFETY: the caller's contract.
        unsafe {
            each_tile_of_sums!(start);
            for first in (0..self.depth).step_by(SIDE) {
                let weights = self.panel.add(first.min(self.depth - SIDE) * self.step);
                load!("tmm4", self.band.at(0, first), 4 * self.band.stride);
                load!("tmm6", weights, self.step);
                asm!("tdpbusd tmm0, tmm4, tmm6", options(nomem, nostack, preserves_flags));
                load!("tmm7", weights.add(4 * SIDE), self.step);
                asm!("tdpbusd tmm1, tmm4, tmm7", options(nomem, nostack, preserves_flags));
                if TALL {
                    load!("tmm5", self.band.at(SIDE, first), 4 * self.band.stride);
                    asm!(
                        "tdpbusd tmm2, tmm5, tmm6",
                        "tdpbusd tmm3, tmm5, tmm7",
                        options(nomem, nostack, preserves_flags)
                    );
                }
                for _ in 0..ahead.lines {
                    _mm_prefetch::<_MM_HINT_T1>(ahead.next.cast());
                    ahead.next = ahead.next.wrapping_add(64);
                }
            }
            each_tile_of_sums!(store);
        }
    }
}

#[test]
fn every_tile_matches_a_naive_product() {
    crate::tests::check_microkernel(&MICROKERNEL);
}
