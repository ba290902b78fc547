//! Covers a block of the output with a microkernel's tiles, a strip of columns at a time.

use super::microkernel::Tiles;
use super::operands::{Panels, RowTable};
use super::prefetch::{Place, ahead_of};
use super::strip::Strip;
use crate::cpu::Cpu;
use crate::epilogue::{CheckedEpilogue, head_rows};
use crate::scratch::Scratch;
use crate::view::Grid;

/// How many outputs are worth a pass of the epilogue's tail.
const TAIL_ELEMENTS: usize = 4 << 10;

/// One pass of some rows over some panels.
pub(crate) struct Pass<'a> {
    pub left: RowTable,
    pub right: Panels,
    pub output: Grid,
    /// Whether the output holds sums to be continued.
    pub resume: bool,
    /// The epilogue, on the last pass.
    pub epilogue: Option<&'a CheckedEpilogue>,
}

/// How the rows of a strip are cut into tiles: two heights, each with its number of tiles.
///
/// The heights differ by one at most, because a tile of a row or two has too few sums to hide their latency.
type Cut = [(usize, usize); 2];

fn cut(rows: usize, tallest: usize) -> Cut {
    if rows <= tallest {
        return [(rows, 1), (rows, 0)];
    }
    let tiles = rows.div_ceil(tallest);
    let (short, taller) = (rows / tiles, rows % tiles);
    [(short + usize::from(taller > 0), taller), (short, tiles - taller)]
}

impl Pass<'_> {
    /// Runs the pass.
    ///
    /// # Safety
    /// The table, the output and the epilogue must be valid for the extent described, and the panels be packed for
    /// the microkernel of `cpu`.
    pub unsafe fn run(&self, cpu: &Cpu) {
        let (microkernel, rows, all) = (cpu.microkernel(), self.left.rows, self.right.columns);
        let tiles =
            microkernel.tiles(self.right.format).expect("panels are packed in the microkernel's formats");
        // SAFETY: the caller's contract, and a `Cpu` proves that the processor has its unit.
        if rows == 0 || microkernel.unit.is_some_and(|unit| unsafe { (unit.try_pass)(self) }) {
            return;
        }
        let (cut, lanes) = (cut(rows, tiles.rows), microkernel.lanes);
        let (mut column, mut finished, mut passed) = (0, 0, 0);
        while column < all {
            let vectors = tiles.strip_vectors([cut[0].0, cut[1].0], all - column, lanes);
            let (columns, panels) =
                ((vectors * lanes).min(all - column), vectors.div_ceil(microkernel.panel_vectors));
            let (panel, is_last) =
                (self.right.start.wrapping_add(passed * self.right.stride), column + columns == all);
            let place = Place {
                panel,
                panels,
                tiles: cut[0].1 + cut[1].1,
                last_of: is_last.then_some(passed + panels),
            };
            // SAFETY: the strip is within the pass. A ragged one reads its spare columns from the panel's padding.
            unsafe {
                let mut strip = Strip {
                    left: self.left,
                    right: &self.right,
                    panel,
                    resume: self.resume,
                    ahead: ahead_of(&self.left, &self.right, place),
                    columns,
                    output: self.output.from(0, column),
                    epilogue: self.epilogue.map(|epilogue| (epilogue, column)),
                    row: 0,
                };
                match microkernel.has_masks || columns == vectors * lanes {
                    true => run_tiles(&mut strip, tiles, cut, vectors),
                    false => run_ragged(cpu, strip, tiles, cut, vectors),
                }
                (column, passed) = (column + columns, passed + panels);
                // The tail prefers long rows, so it waits for as many columns as stay in the first-level cache.
                if let Some(epilogue) =
                    self.epilogue.filter(|_| is_last || (column - finished) * rows >= TAIL_ELEMENTS)
                {
                    epilogue.tail_at(*cpu, 0, finished, self.output, rows, column - finished);
                    finished = column;
                }
            }
        }
    }
}

/// # Safety
/// That of [`Strip::run`], for all the strip's rows, on a processor that runs these tiles.
#[inline]
unsafe fn run_tiles(strip: &mut Strip, tiles: &Tiles, cut: Cut, vectors: usize) {
    for (rows, count) in cut.into_iter().filter(|&(_, count)| count > 0) {
        // SAFETY: the caller's contract.
        unsafe { tiles.code(rows, vectors)(strip, count) }
    }
}

/// Runs a strip that ends within a vector, by way of a copy that has whole ones.
///
/// # Safety
/// That of [`run_tiles`], but the output need hold only the strip's own columns.
unsafe fn run_ragged(cpu: &Cpu, strip: Strip, tiles: &Tiles, cut: Cut, vectors: usize) {
    let (Strip { output, columns, epilogue, resume, .. }, rows, width) =
        (strip, strip.left.rows, vectors * cpu.lanes());
    let memory = Scratch::<f32>::new(rows * width);
    let whole = Grid::new(memory.ptr(), width);
    // SAFETY: the caller vouches for the strip's columns, and `whole` has room for them and their padding.
    unsafe {
        let copy = |from: Grid, to: Grid| {
            (0..rows).for_each(|row| to.at(row, 0).copy_from_nonoverlapping(from.at(row, 0), columns))
        };
        if resume {
            whole.ptr.write_bytes(0, rows * width);
            copy(output, whole);
        }
        run_tiles(&mut Strip { output: whole, epilogue: None, ..strip }, tiles, cut, vectors);
        match epilogue {
            Some((epilogue, first)) => {
                head_rows(*cpu, &epilogue.from(0, first), whole, output, rows, columns)
            }
            None => copy(whole, output),
        }
    }
}
