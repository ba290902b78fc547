//! Exact products of 8-bit matrices.
//!
//! The tile multiplies the bytes as they are wherever that cannot saturate, and otherwise widens them to 16
//! bits. Zero points come off afterwards, times the sums of the rows and of the columns.

mod left;
pub(crate) mod pack;

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_tensor::OutOfMemory;

use self::left::{LeftForm, sum_rows};
use self::pack::{PackedIntegers, Unpacked};
use super::Quantization;
use super::convert::quantize_run;
use crate::epilogue::{Epilogue, Finish};
use crate::gemm::driver::{Block, Right, Work};
use crate::gemm::tile::{Format, TILE_ROWS};
use crate::isa::Isa;
use crate::registry::{kernel, probe_values};
use crate::scratch::Scratch;
use crate::simd::{each_vector, vectorized};
use crate::tuning::blocks;
use crate::view::{Grid, Matrix, RowsMut};

kernel! {
    /// Exact products of `u8` or `i8` matrices. Sums wrap at 32 bits.
    IntegerGemm: "q8_gemm", ["u8", "i8", "i32", "f32"], tile: Some((TILE_ROWS, 2)), scratch: true,
    also: Avx512Vnni NeonDot
}

/// The right-hand side of an integer product.
#[derive(Clone, Copy, Debug)]
pub enum IntegerMatrix<'a> {
    /// Packed beforehand, by the same kernel.
    Packed(&'a PackedIntegers),
    /// Packed as it is needed.
    Plain(Matrix<'a, u8>),
}

/// The operands of an integer product.
#[derive(Clone, Copy, Debug)]
pub struct IntegerProduct<'a> {
    /// The left-hand side.
    pub a: Matrix<'a, u8>,
    /// Its quantisation; a channel is a row.
    pub a_quantization: Quantization<'a>,
    /// The right-hand side.
    pub b: IntegerMatrix<'a>,
    /// Its quantisation; a channel is a column.
    pub b_quantization: Quantization<'a>,
    /// Added to the sums of each column, before any scale.
    pub bias: Option<&'a [i32]>,
}

/// What an integer product yields.
#[derive(Debug)]
pub enum IntegerOutput<'a> {
    /// The sums. Scales play no part.
    Sums(RowsMut<'a, i32>),
    /// The sums times both scales, through an epilogue.
    Float(RowsMut<'a>, &'a Epilogue<'a>),
    /// Those values quantised again; a channel is a column.
    Quantized(RowsMut<'a, u8>, &'a Epilogue<'a>, Quantization<'a>),
}

/// A checked [`IntegerOutput`].
enum Sink<'a> {
    Sums(Grid<i32>),
    Float(Grid, Finish),
    Quantized(Grid<u8>, Finish, Quantization<'a>),
}

/// The columns whose sums are held at a time, a multiple of every tile's width.
const STRIP: usize = 128;

impl IntegerGemm {
    /// Packs a right-hand side that will be used many times.
    pub fn pack(
        self,
        executor: &Executor,
        b: Matrix<u8>,
        signed: bool,
    ) -> Result<PackedIntegers, OutOfMemory> {
        b.check([]);
        PackedIntegers::build(executor, self.isa, &Unpacked { matrix: b, signed })
    }

    /// Multiplies the two sides, each less its zero points.
    pub fn multiply(self, executor: &Executor, product: &IntegerProduct, output: IntegerOutput) {
        let (isa, a, signed) = (self.isa, product.a, product.b_quantization.signed);
        let (view, plain);
        let (right, packed, depth, columns): (&(dyn Right + Sync), _, _, _) = match product.b {
            IntegerMatrix::Packed(b) => {
                assert!(b.isa == isa && b.signed == signed, "the matrix was packed for another product");
                view = b.view();
                (&view, Some(b), b.rows, b.column_sums.len())
            }
            IntegerMatrix::Plain(matrix) => {
                matrix.check([]);
                plain = Unpacked { matrix, signed };
                (&plain, None, matrix.rows, matrix.columns)
            }
        };
        assert_eq!(a.columns, depth, "the inner dimensions differ");
        assert!(product.bias.is_none_or(|bias| bias.len() == columns), "one bias is needed for each column");
        a.check([]);
        product.a_quantization.check(a.rows);
        product.b_quantization.check(columns);
        let sink = match output {
            IntegerOutput::Sums(rows) => Sink::Sums(rows.checked(a.rows, columns)),
            IntegerOutput::Float(rows, epilogue) => {
                Sink::Float(rows.checked(a.rows, columns), epilogue.checked(a.rows, columns))
            }
            IntegerOutput::Quantized(rows, epilogue, quantization) => {
                quantization.check(columns);
                Sink::Quantized(
                    rows.checked(a.rows, columns),
                    epilogue.checked(a.rows, columns),
                    quantization,
                )
            }
        };
        let form = LeftForm::new(isa, product, packed.map_or(Format::I8Pairs, |b| b.format));
        let zero_points = product.b_quantization.zero_points.len().max(1);
        let needs_row_sums = (0..zero_points).any(|column| product.b_quantization.zero(column) != 128);
        let work = Work { batches: 1, rows: a.rows, columns, depth: form.words, prepacked: packed.is_some() };
        work.divide(executor, "integer gemm", isa, &|_, rows, columns| {
            let room = Scratch::new(if form.in_place { 0 } else { rows.len() * form.words });
            let (row_sums, memory) =
                (Scratch::filled(rows.len(), 0), Scratch::<f32>::new(rows.len() * STRIP));
            // SAFETY: the operands were checked, the scratch has room, and blocks are disjoint.
            unsafe {
                let row_sums = std::slice::from_raw_parts_mut(row_sums.ptr(), rows.len());
                if needs_row_sums {
                    sum_rows(isa, product, rows.start, row_sums);
                }
                let left = form.rows(isa, product, rows.clone(), room.ptr());
                for columns in blocks(columns, STRIP) {
                    // Packed columns are padded, and whole vectors are faster.
                    let whole = columns.end.next_multiple_of(if packed.is_some() { isa.lanes() } else { 1 });
                    let sums = match sink {
                        // The tile's stores to memory overlap with its arithmetic; those of a later pass would not.
                        Sink::Float(output, _) if whole == columns.end => {
                            output.from(rows.start, columns.start)
                        }
                        _ => Grid::new(memory.ptr(), whole - columns.start),
                    };
                    let output = Grid::new(sums.ptr.wrapping_sub(columns.start), sums.stride);
                    let block = Block { isa, right, columns: columns.start..whole, output, finish: None };
                    block.multiply_rows(left, rows.len());
                    let strip = Strip { product, packed, form, sums, row_sums, top: rows.start, columns };
                    strip.add_outliers(left);
                    sink.receive(isa, &strip);
                }
            }
        });
    }

    fn probe(self) -> Vec<f32> {
        let bytes: Vec<u8> = probe_values(19 * 75).iter().map(|value| value.to_bits() as u8).collect();
        let quantization = Quantization { signed: false, zero_points: &[7], scales: &[0.5] };
        let mut output = vec![0.0; 3 * 7 * 75];
        // Weights of eight, seven and six bits, which between them reach every format.
        for (shift, output) in output.chunks_mut(7 * 75).enumerate() {
            let weights: Vec<u8> = bytes.iter().map(|&byte| (byte as i8 >> shift) as u8 ^ 0x80).collect();
            if let Ok(b) = self.pack(Executor::serial(), Matrix::new(&weights, 19, 75), false) {
                let (a, b) = (Matrix::new(&bytes, 7, 19), IntegerMatrix::Packed(&b));
                let product = IntegerProduct {
                    a,
                    a_quantization: quantization,
                    b,
                    b_quantization: quantization,
                    bias: None,
                };
                let output = IntegerOutput::Float(RowsMut::new(output, 75), &Epilogue::default());
                self.multiply(Executor::serial(), &product, output);
            }
        }
        output
    }
}

/// The raw sums of some rows and at most [`STRIP`] columns of a checked product.
struct Strip<'a> {
    product: &'a IntegerProduct<'a>,
    packed: Option<&'a PackedIntegers>,
    form: LeftForm,
    sums: Grid,
    /// One for each row; zeros if they are not needed.
    row_sums: &'a [i32],
    top: usize,
    columns: Range<usize>,
}

impl Strip<'_> {
    /// Adds the terms that the panels leave out. `left` must hold the strip's rows.
    unsafe fn add_outliers(&self, left: Grid) {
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

impl Sink<'_> {
    /// Delivers a strip, whose sums it overwrites. No other thread may be at that part of the output.
    unsafe fn receive(&self, isa: Isa, strip: &Strip) {
        let Strip { sums, top, ref columns, .. } = *strip;
        let (first, height, width) = (columns.start, strip.row_sums.len(), columns.len());
        // SAFETY: the caller's contract; the outputs were checked.
        unsafe {
            match self {
                Self::Sums(output) => {
                    correct(isa, strip, None, sums);
                    (0..height)
                        .for_each(|row| output.at(top + row, first).copy_from(sums.at(row, 0).cast(), width))
                }
                Self::Float(output, finish) => {
                    correct(isa, strip, Some(&finish.from(top, first)), output.from(top, first));
                    finish.tail_at(isa, top, first, *output, height, width)
                }
                Self::Quantized(output, finish, quantization) => {
                    let finish = finish.from(top, first);
                    correct(isa, strip, Some(&finish), sums);
                    finish.tail(isa, sums, height, width);
                    let uniform = quantization.scales.len().max(quantization.zero_points.len()) <= 1;
                    let is_dense = uniform && sums.stride == width && output.stride == width;
                    let (height, width) = if is_dense { (1, height * width) } else { (height, width) };
                    for row in 0..height {
                        let from = std::slice::from_raw_parts(sums.at(row, 0), width);
                        let to = std::slice::from_raw_parts_mut(output.at(top + row, first), width);
                        quantize_run(
                            isa,
                            quantization,
                            if uniform { 0..1 } else { columns.clone() },
                            from,
                            to,
                        );
                    }
                }
            }
        }
    }
}

vectorized! {
    /// Applies the zero points and the bias to a strip's sums, into `to`. With an epilogue, it also scales them
    /// and applies its head.
    unsafe fn correct<V>(strip: &Strip, finish: Option<&Finish>, to: Grid) {
        let finish = finish.copied();
        let (product, len) = (strip.product, strip.columns.len().min(STRIP));
        let (mut offsets, mut biases, mut scales) = ([0; STRIP], [0; STRIP], [0.0; STRIP]);
        for (index, column) in strip.columns.clone().enumerate() {
            offsets[index] = 128 - i32::from(product.b_quantization.zero(column));
            biases[index] = product.bias.map_or(0, |bias| bias[column]);
            scales[index] = product.b_quantization.scale(column);
        }
        // Rows nearly always share one zero point, whose share is therefore kept in the biases.
        let mut zero_in_biases = 0;
        for (index, &row_sum) in strip.row_sums.iter().enumerate() {
            let zero = strip.form.remaining_zero(product.a_quantization.zero(strip.top + index));
            if let Some(b) = strip.packed.filter(|_| zero != zero_in_biases) {
                for (bias, sum) in biases.iter_mut().zip(&b.column_sums[strip.columns.clone()]) {
                    *bias = bias.wrapping_add(sum.wrapping_mul(zero_in_biases - zero));
                }
                zero_in_biases = zero;
            }
            let (line, row_scale) = (strip.sums.at(index, 0), V::splat(product.a_quantization.scale(strip.top + index)));
            // SAFETY: the caller vouches for the strip, and the lists hold whole vectors.
            unsafe {
                if row_sum != 0 {
                    for (sum, offset) in std::slice::from_raw_parts_mut(line.cast::<i32>(), len).iter_mut().zip(&offsets) {
                        *sum = sum.wrapping_add(offset.wrapping_mul(row_sum));
                    }
                }
                macro_rules! deliver {
                    ($vectors:literal, $at:expr, $count:expr) => {{
                        let mut tile = [[V::zero(); $vectors]];
                        for (vector, sum) in tile[0].iter_mut().enumerate() {
                            let at = $at + vector * V::LANES;
                            *sum = V::load_some(line.add(at), $count).add_i32(V::load(biases.as_ptr().add(at).cast()));
                        }
                        if let Some(finish) = &finish {
                            for (vector, sum) in tile[0].iter_mut().enumerate() {
                                *sum = sum.i32_to_f32() * (row_scale * V::load(scales.as_ptr().add($at + vector * V::LANES)));
                            }
                            finish.head(&mut tile, index, $at, $count);
                        }
                        for (vector, sum) in tile[0].iter().enumerate() {
                            sum.store_some(to.at(index, $at + vector * V::LANES), $count);
                        }
                    }};
                }
                let whole = len / (4 * V::LANES) * (4 * V::LANES);
                for at in (0..whole).step_by(4 * V::LANES) {
                    deliver!(4, at, V::LANES);
                }
                each_vector!(V, len - whole, |at, count| deliver!(1, whole + at, count));
            }
        }
    }
}
