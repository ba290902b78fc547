//! Exact products of 8-bit matrices.
//!
//! The tile multiplies the bytes as they are wherever that cannot saturate, and otherwise widens them to 16
//! bits. Zero points come off afterwards, times the sums of the rows and of the columns.

mod left;
pub(crate) mod pack;
mod sink;

use sardonyx_cpu::Executor;
use sardonyx_tensor::OutOfMemory;

use self::left::{LeftForm, sum_rows};
use self::pack::{PackedIntegers, Unpacked};
use self::sink::{STRIP, Sink, Strip};
use super::Quantization;
use crate::epilogue::Epilogue;
use crate::gemm::driver::{Block, Right, Work};
use crate::gemm::operands::Format;
use crate::gemm::tile;
use crate::registry::{kernel, probe_values};
use crate::scratch::Scratch;
use crate::tuning::blocks;
use crate::view::{Grid, Matrix, RowsMut};

kernel! {
    /// Exact products of `u8` or `i8` matrices. Sums wrap at 32 bits.
    IntegerGemm: "q8_gemm", ["u8", "i8", "i32", "f32"], tile: Some(tile::shape), scratch: true,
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
        let sink = output.checked(a.rows, columns);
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
