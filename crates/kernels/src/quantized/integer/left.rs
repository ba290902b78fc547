//! Left-hand rows of an 8-bit product, in the form that the right-hand side's format asks for.

use std::ops::Range;

use crate::blocking::blocks;
use crate::conv::window::Windows;
use crate::cpu::Cpu;
use crate::gemm::operands::{Format, RowTable};
use crate::quantized::Quantization;
use crate::scratch::Scratch;
use crate::simd::{MAX_LANES, each_vector, vectorized};
use crate::view::Grid;

/// Where the bytes of the rows are.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// In a matrix whose columns are `step` apart.
    Matrix { rows: Grid<u8>, step: usize },
    /// A row is the taps of one window, over an input of `len` bytes.
    Windows { windows: Windows<'a, u8>, len: usize },
}

/// A checked left-hand side. A channel of its quantisation is a row.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a> {
    pub source: Source<'a>,
    pub rows: usize,
    pub depth: usize,
    pub quantization: Quantization<'a>,
}

/// How rows are presented to the tile.
#[derive(Clone, Copy)]
pub(super) struct LeftForm {
    pub cpu: Cpu,
    /// Whether they are `i16` less the zero point, rather than bytes.
    is_wide: bool,
    /// The 32-bit words in a row.
    pub words: usize,
}

impl LeftForm {
    pub fn new(cpu: Cpu, format: Format, depth: usize) -> Self {
        Self { cpu, is_wide: format == Format::I8Pairs, words: depth.div_ceil(format.bytes()) }
    }

    /// What is still to be subtracted from the elements of a row whose zero point, as `u8`, is `zero`.
    #[inline(always)]
    pub fn remaining_zero(&self, zero: u8) -> i32 {
        if self.is_wide { 0 } else { i32::from(zero) - i32::from(self.cpu.dot_flip()) }
    }

    fn keeps_bytes(&self, left: &Left) -> bool {
        !self.is_wide && left.quantization.flip() == self.cpu.dot_flip()
    }
}

impl<'a> Left<'a> {
    /// The rows of one of several groups of channels, where these are those of the first.
    pub fn of_group(mut self, group: usize) -> Self {
        match &mut self.source {
            Source::Matrix { rows, .. } => *rows = rows.from(0, group * self.depth),
            Source::Windows { windows, len } => {
                windows.input = windows.input.from(0, group * windows.channels);
                *len = len.saturating_sub(group * windows.channels);
            }
        }
        self
    }

    /// The windows as words, if the tile can read them where they are, and their taps are long enough to repay it.
    pub(super) fn windows_in_place(&self, form: LeftForm) -> Option<Windows<'a>> {
        let Source::Windows { windows, .. } = self.source else { return None };
        let fits = windows.channels >= 32 && windows.channels.is_multiple_of(8) && form.keeps_bytes(self);
        fits.then(|| Windows { merged: false, ..windows.cast() })
    }

    /// Presents some rows to `body`.
    ///
    /// # Safety
    /// The source must be valid for `rows` at the whole depth, and `form` be made for that depth. If the source is
    /// windows, their input must hold `len` bytes and their filler be scratch memory, since [`gather`] reads past
    /// segments.
    pub(super) unsafe fn with_rows(&self, form: LeftForm, rows: Range<usize>, body: impl FnOnce(Grid)) {
        let (cpu, padded) = (form.cpu, self.depth.next_multiple_of(4));
        let is_gathered = matches!(self.source, Source::Windows { .. });
        let gathered = Scratch::<u8>::new(if is_gathered { rows.len() * padded + 4 * MAX_LANES } else { 0 });
        let (bytes, step, readable) = match self.source {
            Source::Matrix { rows: all, step } => (all.from(rows.start, 0), step, self.depth),
            Source::Windows { windows, len } => {
                let to = Grid::new(gathered.ptr(), padded);
                let (segments, end) = (windows.segments().0, windows.input.ptr.addr() + len);
                for part in blocks(rows.clone(), (1024 / segments).max(1)) {
                    let to = to.from(part.start - rows.start, 0);
                    // SAFETY: the windows were checked, and there is room for the rows and a vector more.
                    unsafe {
                        windows.with_table(cpu, part, 0..segments, |table| gather(cpu, table, end, to))
                    };
                }
                (to, 1, padded)
            }
        };
        if form.keeps_bytes(self) && step == 1 && readable == padded && bytes.stride.is_multiple_of(4) {
            return body(Grid::new(bytes.ptr.cast(), bytes.stride / 4));
        }
        let words = readable.div_ceil(if form.is_wide { 2 } else { 4 });
        let room = Scratch::new(rows.len() * words);
        let to = Grid::new(room.ptr(), words);
        // SAFETY: the bytes were checked or just gathered, and there is room for their rows.
        unsafe { convert_rows(cpu, form, &self.quantization, rows, (bytes, step, readable), to) };
        body(to)
    }
}

vectorized! {
    /// Joins the segments of each row of a table of bytes.
    ///
    /// # Safety
    /// The table must be valid. A segment is read in whole vectors, so it must lie either in an allocation that reaches
    /// address `end` or in scratch memory, which has slack. `rows` must be writable for all the joined rows and a
    /// vector past the last.
    unsafe fn gather<V>(table: RowTable, end: usize, rows: Grid<u8>) {
        for row in 0..table.rows {
            for segment in 0..table.segments {
                // SAFETY: the caller's contract.
                unsafe {
                    let (from, to) = (table.bytes(row, segment), rows.at(row, segment * table.run));
                    each_vector!(V, bytes: table.run, |at, count| {
                        let has_room = V::LANES < 16 && end.wrapping_sub(from.addr() + at) >= 4 * V::LANES;
                        V::load_some_bytes(from.add(at), if has_room { 4 * V::LANES } else { count }).store(to.add(at).cast())
                    });
                }
            }
        }
    }
}

vectorized! {
    /// Writes rows, given with the distance and the number of their columns, padded with zeros to whole words.
    ///
    /// # Safety
    /// The source must be readable for `rows.len()` rows of those columns, from its origin. `to` must be writable for
    /// as many rows, and its stride must be exactly the words that the columns take in `form`.
    unsafe fn convert_rows<V>(form: LeftForm, quantization: &Quantization, rows: Range<usize>, from: (Grid<u8>, usize, usize), to: Grid) {
        let ((from, step, columns), flip) = (from, quantization.flip());
        let is_dense = step == 1 && from.stride == columns && columns.is_multiple_of(4) && quantization.zero_points.len() <= 1;
        let (count, joined) = if is_dense { (1, rows.len()) } else { (rows.len(), 1) };
        for row in (0..count).filter(|_| joined * columns > 0) {
            let (from, words) = (from.at(row, 0), to.at(row, 0));
            // SAFETY: the caller vouches for both grids.
            unsafe {
                words.add(to.stride - 1).write(0.0);
                if form.is_wide {
                    let zero = i16::from(quantization.zero(rows.start + row));
                    for (column, to) in std::slice::from_raw_parts_mut(words.cast::<i16>(), joined * columns).iter_mut().enumerate() {
                        *to = i16::from(*from.add(column * step) ^ flip) - zero;
                    }
                } else {
                    let flip = flip ^ form.cpu.dot_flip();
                    for (column, to) in std::slice::from_raw_parts_mut(words.cast::<u8>(), joined * columns).iter_mut().enumerate() {
                        *to = *from.add(column * step) ^ flip;
                    }
                }
            }
        }
    }
}

vectorized! {
    /// Writes the sum of each row in `rows`, less its zero point. They present the rows of `left` from `first` on.
    ///
    /// # Safety
    /// `rows` must hold `sums.len()` rows of `left.depth` elements in `form`, as [`Left::with_rows`] presents them.
    pub(super) unsafe fn sum_rows<V>(form: LeftForm, left: &Left, rows: Grid, first: usize, sums: &mut [i32]) {
        let flip = form.cpu.dot_flip();
        for (row, sum) in sums.iter_mut().enumerate() {
            let zero = if form.is_wide { 0 } else { i32::from(left.quantization.zero(first + row)) };
            *sum = zero.wrapping_mul(left.depth as i32).wrapping_neg();
            // SAFETY: the caller vouches for the rows.
            *sum = unsafe {
                match form.is_wide {
                    true => std::slice::from_raw_parts(rows.at(row, 0).cast::<i16>(), left.depth).iter().fold(*sum, |sum, &x| sum.wrapping_add(x.into())),
                    false => std::slice::from_raw_parts(rows.at(row, 0).cast::<u8>(), left.depth).iter().fold(*sum, |sum, &x| sum.wrapping_add((x ^ flip).into())),
                }
            };
        }
    }
}
