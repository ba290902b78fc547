//! Left-hand rows of an 8-bit product, in the form that the right-hand side's format asks for.

use std::ops::Range;

use super::IntegerProduct;
use crate::gemm::operands::Format;
use crate::isa::{InstructionSet, Isa};
use crate::simd::vectorized;
use crate::view::Grid;

/// How the rows of one product are presented to the tile.
#[derive(Clone, Copy)]
pub(super) struct LeftForm {
    format: Format,
    /// Whether quads hold `i8` rather than `u8`.
    signed: bool,
    /// The 32-bit words in a row.
    pub words: usize,
    /// Whether the rows can be read where they are.
    pub in_place: bool,
}

impl LeftForm {
    pub fn new(isa: Isa, product: &IntegerProduct, format: Format) -> Self {
        let (a, signed) = (product.a, isa.set() == InstructionSet::NeonDot);
        let whole_words =
            a.column_stride == 1 && a.columns.is_multiple_of(4) && a.row_stride.is_multiple_of(4);
        let in_place = format != Format::I8Pairs && whole_words && signed == product.a_quantization.signed;
        Self { format, signed, words: a.columns.div_ceil(format.bytes()), in_place }
    }

    /// What is still to be subtracted from the elements of a row whose zero point, as `u8`, is `zero`.
    #[inline(always)]
    pub fn remaining_zero(&self, zero: u8) -> i32 {
        match self.format {
            Format::I8Pairs => 0,
            _ => i32::from(zero) - if self.signed { 128 } else { 0 },
        }
    }

    /// Presents some rows of a checked product. Unless they are in place, `room` must have space for them.
    pub unsafe fn rows(
        &self,
        isa: Isa,
        product: &IntegerProduct,
        rows: Range<usize>,
        room: *mut f32,
    ) -> Grid {
        let a = product.a;
        if self.in_place {
            return Grid::new(
                a.data.as_ptr().wrapping_add(rows.start * a.row_stride).cast(),
                a.row_stride / 4,
            );
        }
        // SAFETY: the caller's contract.
        unsafe { convert_rows(isa, self, product, rows, room) };
        Grid::new(room, self.words)
    }
}

vectorized! {
    /// Writes rows as bytes, or for pairs as `i16` less the zero point, padded with zeros to whole words.
    unsafe fn convert_rows<V>(form: &LeftForm, product: &IntegerProduct, rows: Range<usize>, room: *mut f32) {
        let (a, flip) = (product.a, product.a_quantization.flip());
        for (index, row) in rows.enumerate().filter(|_| form.words > 0) {
            let (from, to) = (a.data.as_ptr().wrapping_add(row * a.row_stride), room.wrapping_add(index * form.words));
            // SAFETY: the matrix was checked, and the caller vouches for the room.
            unsafe {
                to.add(form.words - 1).write(0.0);
                if form.format == Format::I8Pairs {
                    let zero = i16::from(product.a_quantization.zero(row));
                    for (column, to) in std::slice::from_raw_parts_mut(to.cast::<i16>(), a.columns).iter_mut().enumerate() {
                        *to = i16::from(*from.add(column * a.column_stride) ^ flip) - zero;
                    }
                } else {
                    let flip = flip ^ if form.signed { 0x80 } else { 0 };
                    for (column, to) in std::slice::from_raw_parts_mut(to.cast::<u8>(), a.columns).iter_mut().enumerate() {
                        *to = *from.add(column * a.column_stride) ^ flip;
                    }
                }
            }
        }
    }
}

vectorized! {
    /// Writes the sum of each of some rows of a checked product, less its zero point.
    pub(super) fn sum_rows<V>(product: &IntegerProduct, first: usize, sums: &mut [i32]) {
        let (a, flip) = (product.a, product.a_quantization.flip());
        for (row, sum) in (first..).zip(sums) {
            let (from, zero) = (a.data.as_ptr().wrapping_add(row * a.row_stride), i32::from(product.a_quantization.zero(row)));
            let mut total = zero.wrapping_mul(a.columns as i32).wrapping_neg();
            for column in 0..a.columns {
                // SAFETY: the matrix was checked.
                total = total.wrapping_add(i32::from(unsafe { *from.add(column * a.column_stride) } ^ flip));
            }
            *sum = total;
        }
    }
}
