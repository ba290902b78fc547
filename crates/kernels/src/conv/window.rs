//! Sliding windows, and the tables of pointers through which kernels read them.

use std::ops::Range;

use sardonyx_cpu::Cancel;

use crate::blocking::{balanced_block, blocks};
use crate::cpu::Cpu;
use crate::gemm::operands::RowTable;
use crate::scratch::Scratch;
use crate::simd::vectorized;
use crate::view::{Grid, volume};

/// One spatial axis of a sliding window, with every size resolved.
///
/// Output `o` reads inputs `o·stride + k·dilation − pad_begin` for `k` below `kernel`. In a transposed
/// convolution it is the other way round. Positions outside the input are padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowAxis {
    /// The size of the input.
    pub input: usize,
    /// The size of the output.
    pub output: usize,
    /// The number of taps.
    pub kernel: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// The padding before the input; a negative one crops it.
    pub pad_begin: isize,
    /// The padding after the input. It matters only to an average that counts padding.
    pub pad_end: isize,
}

impl WindowAxis {
    /// Panics unless every position can be computed without overflow.
    pub(crate) fn check(&self) {
        assert!(self.kernel > 0 && self.stride > 0 && self.dilation > 0, "a window's steps must be positive");
        let spans = [
            volume([self.input.max(self.output), self.stride]),
            volume([self.kernel, self.dilation]),
            self.pad_begin.unsigned_abs(),
            self.pad_end.unsigned_abs(),
        ];
        assert!(spans.iter().all(|&span| span <= isize::MAX as usize / 4), "a window is too large");
    }

    /// This axis without the taps at either end that are in the padding for every output. At least one stays.
    pub(crate) fn trimmed(&self) -> Self {
        let last_start = (self.output.saturating_sub(1) * self.stride) as isize - self.pad_begin;
        let taps_below = |distance: isize| (distance.max(0) as usize).div_ceil(self.dilation);
        let first = taps_below(-last_start).min(self.kernel - 1);
        let end = taps_below(self.input as isize + self.pad_begin).clamp(first + 1, self.kernel);
        Self { kernel: end - first, pad_begin: self.pad_begin - (first * self.dilation) as isize, ..*self }
    }

    pub(crate) fn walk(&self) -> Walk {
        Walk {
            input: self.input,
            outputs: self.output,
            taps: self.kernel,
            origin: -self.pad_begin,
            stride: self.stride as isize,
            tap_step: self.dilation as isize,
        }
    }
}

/// An axis on which tap `t` of output `o` reads input `origin + o·stride + t·tap_step`.
#[derive(Clone, Copy)]
pub(crate) struct Walk {
    pub input: usize,
    pub outputs: usize,
    pub taps: usize,
    pub origin: isize,
    pub stride: isize,
    pub tap_step: isize,
}

impl Walk {
    /// Whether each output reads just the input of its own index.
    pub fn is_identity(&self) -> bool {
        self.taps == 1 && self.origin == 0 && self.stride == 1 && self.input == self.outputs
    }

    #[inline(always)]
    pub fn position(&self, output: usize, tap: usize) -> isize {
        self.origin + output as isize * self.stride + tap as isize * self.tap_step
    }
}

/// The windows over a batch of channels-last images. Outputs and taps are numbered in row-major order.
#[derive(Clone, Copy)]
pub(crate) struct Windows<'a, T = f32> {
    /// At least one.
    pub axes: &'a [Walk],
    /// The pixels of the input.
    pub input: Grid<T>,
    pub channels: usize,
    /// Stands for padding; as long as a segment.
    pub filler: Grid<T>,
    /// Whether a segment is a whole row of adjacent taps, rather than one tap.
    pub merged: bool,
    /// If there are several axes, positions on the first are taken modulo this.
    pub ring: usize,
}

impl<'a, T> Windows<'a, T> {
    /// Windows over whole images, with a segment for each tap.
    pub fn new(axes: &'a [Walk], input: Grid<T>, channels: usize, filler: Grid<T>) -> Self {
        Self { axes, input, channels, filler, merged: false, ring: usize::MAX }
    }

    /// The same windows in elements of another size, of which each pixel must have a whole number.
    pub fn cast<U>(&self) -> Windows<'a, U> {
        let (&Self { axes, merged, ring, .. }, scaled) =
            (self, |len: usize| len * size_of::<T>() / size_of::<U>());
        let [input, filler] =
            [self.input, self.filler].map(|grid| Grid::new(grid.ptr.cast(), scaled(grid.stride)));
        Windows { axes, input, channels: scaled(self.channels), filler, merged, ring }
    }

    fn last(&self) -> &Walk {
        &self.axes[self.axes.len() - 1]
    }

    /// The segments of each window, and the elements of each.
    pub fn segments(&self) -> (usize, usize) {
        let taps = volume(self.axes.iter().map(|axis| axis.taps));
        let joined = if self.merged { self.last().taps } else { 1 };
        (taps / joined, joined * self.channels)
    }

    /// Lists some segments of some outputs' windows, and passes the table to `body`. Its pointers and its run
    /// are really of `T`.
    ///
    /// # Safety
    /// The input must hold the images that the outputs belong to.
    pub unsafe fn with_table(
        &self,
        cpu: Cpu,
        outputs: Range<usize>,
        segments: Range<usize>,
        body: impl FnOnce(RowTable),
    ) {
        let (rows, run) = (outputs.len(), self.segments().1);
        let pointers = Scratch::<*const f32>::new(rows * segments.len());
        let patches = Scratch::<T>::new(if self.merged { rows * segments.len() * run } else { 0 });
        let table = RowTable { pointers: pointers.ptr(), rows, segments: segments.len(), run };
        // SAFETY: there is room for a pointer and a patch for each segment of each output.
        unsafe {
            fill_table(cpu, &self.cast(), outputs, segments, pointers.ptr().cast(), patches.ptr().cast())
        };
        body(table);
    }

    /// Passes `body` tables that between them list the whole windows of some outputs, each with the depth at which it
    /// starts, until the run is cancelled.
    ///
    /// # Safety
    /// That of [`Self::with_table`].
    pub unsafe fn each_table(&self, cpu: Cpu, outputs: Range<usize>, body: impl Fn(RowTable, usize)) {
        let (segments, run) = self.segments();
        let parts = blocks(0..segments, balanced_block(segments, cpu.tuning.depth_block / run, 1));
        for part in parts.take_while(|part| part.start == 0 || !Cancel::requested()) {
            let first = part.start * run;
            // SAFETY: the caller's contract.
            unsafe { self.with_table(cpu, outputs.clone(), part, |table| body(table, first)) };
        }
    }

    /// The first pixel of the input line that a row of taps reads for a line of outputs.
    #[inline(always)]
    pub fn line(&self, mut line: usize, mut tap_row: usize) -> Option<*const T> {
        let (mut pixel, mut pixels) = (0, self.last().input);
        for (index, axis) in self.axes[..self.axes.len() - 1].iter().enumerate().rev() {
            let position = axis.position(line % axis.outputs, tap_row % axis.taps);
            if position as usize >= axis.input {
                return None;
            }
            let wraps = index == 0 && position as usize >= self.ring;
            pixel += if wraps { position as usize % self.ring } else { position as usize } * pixels;
            (pixels, line, tap_row) = (pixels * axis.input, line / axis.outputs, tap_row / axis.taps);
        }
        Some(self.input.at(line * pixels + pixel, 0))
    }
}

vectorized! {
    /// # Safety
    /// The input must hold the images that the outputs belong to, and `segments` must be among the windows' own.
    /// `table` must have room for a pointer for each segment of each output. If the windows are merged, the pixels must
    /// be dense, the filler as long as a segment, and `patches` must have room for a segment for each pointer.
    unsafe fn fill_table<V>(
        windows: &Windows<u8>,
        outputs: Range<usize>,
        segments: Range<usize>,
        table: *mut *const u8,
        patches: *mut u8,
    ) {
        let (axis, pitch, mut patch) = (*windows.last(), windows.input.stride as isize, patches);
        let (per_row, joined) = if windows.merged { (1, axis.taps) } else { (axis.taps, 1) };
        let first_taps = (segments.start / per_row, segments.start % per_row);
        let (mut line, mut x) = (outputs.start / axis.outputs, outputs.start % axis.outputs);
        let mut done = 0;
        while done < outputs.len() {
            let count = (outputs.len() - done).min(axis.outputs - x);
            let ((mut tap_row, mut tap), mut source) = (first_taps, None);
            for segment in 0..segments.len() {
                if segment == 0 || tap == 0 {
                    source = windows.line(line, tap_row);
                }
                let first = axis.position(x, tap);
                (tap_row, tap) = if tap + 1 == per_row { (tap_row + 1, 0) } else { (tap_row, tap + 1) };
                // SAFETY: the table has an entry for each segment of each output.
                let entries = unsafe { table.add(segment * outputs.len() + done) };
                // SAFETY: `i` is below `count`.
                let set = |i: usize, pointer: *const u8| unsafe { entries.add(i).write(pointer) };
                let Some(source) = source else {
                    (0..count).for_each(|i| set(i, windows.filler.ptr));
                    continue;
                };
                // Write all as if they were inside, which vectorises, and then mend both ends.
                let (mut pointer, step) = (source.wrapping_offset(first.wrapping_mul(pitch)), axis.stride.wrapping_mul(pitch));
                for i in 0..count {
                    set(i, pointer);
                    pointer = pointer.wrapping_offset(step);
                }
                let position = |i: usize| first + i as isize * axis.stride;
                let before = (0..count).take_while(|&i| position(i) < 0).count();
                let after = (before..count).rev().take_while(|&i| position(i) + joined as isize > axis.input as isize);
                for i in (0..before).chain(after) {
                    if !windows.merged {
                        set(i, windows.filler.ptr);
                        continue;
                    }
                    set(i, patch);
                    let bytes_below = |limit: isize| ((limit - position(i)).clamp(0, joined as isize) * pitch) as usize;
                    let (inside, len) = (bytes_below(0)..bytes_below(axis.input as isize), joined * pitch as usize);
                    // SAFETY: those bytes are in the line, and there is a patch for each entry.
                    unsafe {
                        patch.copy_from_nonoverlapping(windows.filler.ptr, len);
                        if !inside.is_empty() {
                            let from = source.offset(position(i).max(0) * pitch);
                            patch.add(inside.start).copy_from_nonoverlapping(from, inside.len());
                        }
                        patch = patch.add(len);
                    }
                }
            }
            (line, x, done) = (line + 1, 0, done + count);
        }
    }
}
