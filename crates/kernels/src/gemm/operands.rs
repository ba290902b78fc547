//! The two sides of a product, as the tile reads them.

use std::ops::Range;

use crate::cpu::Cpu;

/// How the elements of a panel are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    F32,
    F16,
    Bf16,
    /// Two `i8` of consecutive depth. The left-hand side holds pairs of `i16`, and sums are `i32`.
    I8Pairs,
    /// The same, with the pairs already in `i16`.
    I16Pairs,
    /// Four `i8` of consecutive depth, for [`Vector::add_dot_bytes`]. The left-hand side holds four bytes too.
    I8Quads,
    /// Quads that are taken two steps at a time, by [`Vector::add_two_dots`].
    I8Octets,
    /// An `f64` is two columns wide in a panel and in the output, and two steps deep on the left. So a row of a panel
    /// serves two steps.
    F64,
    /// Eight `i8` of consecutive depth, for Arm's matrix instructions. A row of a panel serves two steps.
    I8Eights,
}

sardonyx_tensor::stored!(
    enum Format {
        F32,
        F16,
        Bf16,
        I8Pairs,
        I16Pairs,
        I8Quads,
        I8Octets,
        F64,
        I8Eights,
    }
);

impl Format {
    /// The bytes of one column at one step of depth.
    pub const fn bytes(self) -> usize {
        if matches!(self, Self::F16 | Self::Bf16 | Self::I8Pairs | Self::F64) { 2 } else { 4 }
    }
}

/// Consecutive panels of the right-hand side, each readable at its full width.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub start: *const u8,
    pub format: Format,
    /// The bytes from one depth to the next.
    pub step: usize,
    /// The bytes from one panel to the next.
    pub stride: usize,
    /// The columns that are wanted from them.
    pub columns: usize,
    /// What the next pass will read or build from, if not the panels that follow these.
    pub next_source: Option<Stream>,
}

/// Memory to prefetch while a tile goes through the depth.
#[derive(Clone, Copy)]
pub(crate) struct Stream {
    pub start: *const u8,
    /// The bytes for each step of depth.
    pub step: usize,
    /// The bytes from the part for one panel to that for the next.
    pub stride: usize,
}

impl Panels {
    /// Has `build` write a tile's width of panels from the start of `columns`, given the first column and the
    /// place of each. `spare` must have room for them.
    #[inline]
    pub fn build(
        cpu: Cpu,
        format: Format,
        depth: usize,
        columns: Range<usize>,
        spare: *mut f32,
        build: impl Fn(usize, *mut f32),
    ) -> Self {
        let (width, len) = (cpu.panel_width(), columns.len().min(cpu.tile_width()));
        let step = width * format.bytes();
        for index in 0..len.div_ceil(width) {
            build(columns.start + index * width, spare.wrapping_byte_add(index * depth * step));
        }
        Self { start: spare.cast(), format, step, stride: depth * step, columns: len, next_source: None }
    }
}

/// The left-hand rows of a block, each in `segments` runs of `run` elements.
///
/// `pointers` holds the start of every row for the first segment, then for the second, and so on.
#[derive(Clone, Copy)]
pub(crate) struct RowTable {
    pub pointers: *const *const f32,
    pub rows: usize,
    pub segments: usize,
    pub run: usize,
}

impl RowTable {
    /// The start of one segment of a row, in a table of bytes.
    ///
    /// # Safety
    /// `row` and `segment` must be within the table, whose pointers must have been written and still be alive.
    #[inline(always)]
    pub unsafe fn bytes(&self, row: usize, segment: usize) -> *const u8 {
        // SAFETY: the caller's contract.
        unsafe { self.pointers.add(segment * self.rows + row).read().cast() }
    }
}
