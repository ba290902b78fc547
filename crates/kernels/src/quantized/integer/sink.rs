//! Turning the raw sums of an 8-bit product into its output.

use std::ops::Range;

use super::left::LeftForm;
use super::pack::PackedIntegers;
use super::{IntegerOutput, IntegerProduct};
use crate::epilogue::Finish;
use crate::isa::Isa;
use crate::quantized::convert::quantize_run;
use crate::quantized::{Codes, Quantization};
use crate::simd::{each_vector, vectorized};
use crate::view::Grid;

/// The columns whose sums are held at a time, a multiple of every tile's width.
pub(super) const STRIP: usize = 128;

/// A checked [`IntegerOutput`].
pub(super) enum Sink<'a> {
    Sums(Grid<i32>),
    Float(Grid, Finish),
    Quantized(Grid<u8>, Finish, Quantization<'a>),
}

impl<'a> IntegerOutput<'a> {
    pub(super) fn checked(self, rows: usize, columns: usize) -> Sink<'a> {
        match self {
            Self::Sums(to) => Sink::Sums(to.checked(rows, columns)),
            Self::Float(to, epilogue) => {
                Sink::Float(to.checked(rows, columns), epilogue.checked(rows, columns))
            }
            Self::Quantized(to, epilogue, quantization) => {
                quantization.check(columns);
                Sink::Quantized(to.checked(rows, columns), epilogue.checked(rows, columns), quantization)
            }
        }
    }
}

/// The raw sums of some rows and at most [`STRIP`] columns of a checked product.
pub(super) struct Strip<'a> {
    pub product: &'a IntegerProduct<'a>,
    pub packed: Option<&'a PackedIntegers>,
    pub form: LeftForm,
    pub sums: Grid,
    /// One for each row; zeros if they are not needed.
    pub row_sums: &'a [i32],
    pub top: usize,
    pub columns: Range<usize>,
}

impl Strip<'_> {
    /// Adds the terms that the panels leave out. `left` must hold the strip's rows.
    pub unsafe fn add_outliers(&self, left: Grid) {
        let outliers = self.packed.map_or(&[][..], |b| b.outliers(&self.columns));
        for row in (0..self.row_sums.len()).filter(|_| !outliers.is_empty()) {
            let (codes, sums) =
                (left.at(row, 0).cast::<u8>(), self.sums.at(row, 0).wrapping_sub(self.columns.start));
            for outlier in outliers {
                // SAFETY: only formats that read `u8` have outliers, and each is within the strip.
                unsafe {
                    let sum = sums.wrapping_add(outlier.column).cast::<i32>();
                    *sum =
                        (*sum).wrapping_add(i32::from(*codes.add(outlier.depth)) * i32::from(outlier.weight));
                }
            }
        }
    }
}

/// Where [`correct`] puts its results.
#[derive(Clone, Copy)]
enum Place {
    Sums(Grid),
    Floats(Grid),
    Codes(Grid<u8>, Codes),
}

impl Sink<'_> {
    /// Delivers a strip, whose sums it overwrites. No other thread may be at that part of the output.
    pub unsafe fn receive(&self, isa: Isa, strip: &Strip) {
        let Strip { sums, top, ref columns, .. } = *strip;
        let (first, height, width) = (columns.start, strip.row_sums.len(), columns.len());
        // SAFETY: the caller's contract; the outputs were checked.
        unsafe {
            match self {
                Self::Sums(output) => {
                    let to = Grid::new(output.at(top, first).cast(), output.stride);
                    correct(isa, strip, &Finish::NOTHING, Place::Sums(to))
                }
                Self::Float(output, finish) => {
                    correct(isa, strip, &finish.from(top, first), Place::Floats(output.from(top, first)));
                    finish.tail_at(isa, top, first, *output, height, width)
                }
                Self::Quantized(output, finish, quantization) => {
                    let (finish, output) = (finish.from(top, first), output.from(top, first));
                    if let Some(codes) = quantization.uniform().filter(|_| !finish.has_tail()) {
                        return correct(isa, strip, &finish, Place::Codes(output, codes));
                    }
                    correct(isa, strip, &finish, Place::Floats(sums));
                    finish.tail(isa, sums, height, width);
                    let channels = if quantization.uniform().is_some() { 0..1 } else { columns.clone() };
                    for row in 0..height {
                        let from = std::slice::from_raw_parts(sums.at(row, 0), width);
                        let to = std::slice::from_raw_parts_mut(output.at(row, 0), width);
                        quantize_run(isa, quantization, channels.clone(), from, to);
                    }
                }
            }
        }
    }
}

/// The entries for some columns of a list that has one for each, one for all, or none.
#[inline(always)]
fn spread<T: Copy>(list: &[T], columns: &Range<usize>, default: T) -> [T; STRIP] {
    let mut entries = [list.first().copied().unwrap_or(default); STRIP];
    if list.len() > 1 {
        entries[..columns.len()].copy_from_slice(&list[columns.clone()]);
    }
    entries
}

vectorized! {
    /// Applies the zero points and the bias to a strip's sums. Unless they stay sums, it also scales them and
    /// applies the epilogue's head.
    unsafe fn correct<V>(strip: &Strip, finish: &Finish, place: Place) {
        let (finish, len, raw) = (*finish, strip.columns.len().min(STRIP), strip.sums);
        let (left, right) = (strip.product.a_quantization, strip.product.b_quantization);
        let (zeros, scales) = (spread(right.zero_points, &strip.columns, 0), spread(right.scales, &strip.columns, 1.0));
        let mut biases = spread(strip.product.bias.unwrap_or_default(), &strip.columns, 0);
        // Rows nearly always share one zero point and scale, whose shares are therefore kept with the columns'.
        let (mut zero_in_biases, mut factors, is_uniform) = (0, [0.0; STRIP], left.uniform().is_some());
        macro_rules! rows {
            (|$row:ident, $tile:ident, $at:ident, $count:ident| $store:expr, scaled: $scaled:literal) => {
                for ($row, &row_sum) in strip.row_sums.iter().enumerate() {
                    if $row == 0 || !is_uniform {
                        let (zero, scale) = (strip.form.remaining_zero(left.zero(strip.top + $row)), left.scale(strip.top + $row));
                        if let Some(b) = strip.packed.filter(|_| zero != zero_in_biases) {
                            for (bias, sum) in biases.iter_mut().zip(&b.column_sums[strip.columns.clone()]) {
                                *bias = bias.wrapping_add(sum.wrapping_mul(zero_in_biases - zero));
                            }
                            zero_in_biases = zero;
                        }
                        factors.iter_mut().zip(&scales).for_each(|(factor, own)| *factor = scale * own);
                    }
                    let line = raw.at($row, 0);
                    // SAFETY: the caller vouches for the strip and the place, and the lists hold whole vectors.
                    unsafe {
                        if row_sum != 0 {
                            for (sum, zero) in std::slice::from_raw_parts_mut(line.cast::<i32>(), len).iter_mut().zip(zeros) {
                                *sum = sum.wrapping_add((128 - i32::from(zero ^ right.flip())).wrapping_mul(row_sum));
                            }
                        }
                        macro_rules! deliver {
                            ($vectors:literal, $first:expr, $live:expr) => {{
                                let (mut tile, $at, $count) = ([[V::zero(); $vectors]], $first, $live);
                                for (vector, sum) in tile[0].iter_mut().enumerate() {
                                    let at = $at + vector * V::LANES;
                                    *sum = V::load_some(line.add(at), $count).add_i32(V::load(biases.as_ptr().add(at).cast()));
                                    if $scaled {
                                        *sum = sum.i32_to_f32() * V::load(factors.as_ptr().add(at));
                                    }
                                }
                                if $scaled {
                                    finish.head(&mut tile, $row, $at, $vectors * $count);
                                }
                                let [$tile] = tile;
                                $store
                            }};
                        }
                        let whole = len / (4 * V::LANES) * (4 * V::LANES);
                        for first in (0..whole).step_by(4 * V::LANES) {
                            deliver!(4, first, V::LANES);
                        }
                        let paired = whole + (len - whole) / (2 * V::LANES) * (2 * V::LANES);
                        if paired > whole {
                            deliver!(2, whole, V::LANES);
                        }
                        each_vector!(V, len - paired, |first, live| deliver!(1, paired + first, live));
                    }
                }
            };
        }
        macro_rules! store {
            ($tile:ident, $to:expr, $count:ident) => {
                for (vector, sum) in $tile.iter().enumerate() {
                    sum.store_some($to.add(vector * V::LANES), $count);
                }
            };
        }
        match place {
            Place::Sums(to) => rows!(|row, tile, at, count| store!(tile, to.at(row, at), count), scaled: false),
            Place::Floats(to) => rows!(|row, tile, at, count| store!(tile, to.at(row, at), count), scaled: true),
            Place::Codes(to, codes) => {
                rows!(|row, tile, at, count| codes.store(tile, to.at(row, at), tile.len() * count), scaled: true)
            }
        }
    }
}
