//! Exact products of 8-bit matrices.
//!
//! The left-hand side is widened to `i16` less its zero point, and the right-hand side kept as `i8`, so
//! that no step saturates. The right-hand zero points come off afterwards, times the sums of the rows.

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_tensor::{Buffer, OutOfMemory};

use super::Quantization;
use super::convert::quantize_run;
use crate::epilogue::{Epilogue, Finish};
use crate::gemm::driver::{Block, Right, Work};
use crate::gemm::pack::PanelView;
use crate::gemm::tile::{Format, Panels, TILE_ROWS};
use crate::isa::Isa;
use crate::registry::{kernel, probe_values};
use crate::scratch::Scratch;
use crate::simd::vectorized;
use crate::tuning::{blocks, element_grain};
use crate::view::{Grid, Matrix, RowsMut, volume};

kernel! {
    /// Exact products of `u8` or `i8` matrices. Sums wrap at 32 bits.
    IntegerGemm: "q8_gemm", ["u8", "i8", "i32", "f32"], tile: Some((TILE_ROWS, 2)), scratch: true,
    also: Avx512Vnni
}

/// An 8-bit right-hand side laid out for one kernel.
#[derive(Debug)]
pub struct PackedIntegers {
    isa: Isa,
    buffer: Buffer,
    signed: bool,
    rows: usize,
    columns: usize,
}

impl PackedIntegers {
    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.buffer.len()
    }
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
        let (width, pairs, source) =
            (self.isa.panel_width(), b.rows.div_ceil(2), Unpacked { matrix: b, signed });
        let mut buffer = Buffer::long_lived(volume([b.columns.div_ceil(width), pairs, width, 2]))?;
        let size = pairs * width * 2;
        executor.parallel_chunks(
            "pack",
            buffer.as_mut_bytes(),
            size,
            element_grain(size),
            |first, panels| {
                for (index, panel) in (first..).zip(panels.chunks_exact_mut(size)) {
                    pack_pairs(self.isa, &source, 0, index * width, panel);
                }
            },
        );
        Ok(PackedIntegers { isa: self.isa, buffer, signed, rows: b.rows, columns: b.columns })
    }

    /// Multiplies the two sides, each less its zero points.
    pub fn multiply(self, executor: &Executor, product: &IntegerProduct, output: IntegerOutput) {
        let (isa, a, signed) = (self.isa, product.a, product.b_quantization.signed);
        let (packed, plain);
        let (right, depth, columns): (&(dyn Right + Sync), _, _) = match product.b {
            IntegerMatrix::Packed(b) => {
                assert!(b.isa == isa && b.signed == signed, "the matrix was packed for another product");
                packed =
                    PanelView::dense(isa, b.buffer.as_bytes().as_ptr(), Format::I8Pairs, b.rows.div_ceil(2));
                (&packed, b.rows, b.columns)
            }
            IntegerMatrix::Plain(matrix) => {
                matrix.check([]);
                plain = Unpacked { matrix, signed };
                (&plain, matrix.rows, matrix.columns)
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
        let pairs = depth.div_ceil(2);
        let work = Work { batches: 1, rows: a.rows, columns, depth: pairs, prepacked: right.is_packed() };
        work.divide(executor, "integer gemm", isa, &|_, rows, columns| {
            let (wide, row_sums) =
                (Scratch::<i16>::new(rows.len() * 2 * pairs), Scratch::<i32>::new(rows.len()));
            let memory = Scratch::<f32>::new(rows.len() * STRIP);
            let sums = Grid::new(memory.ptr(), STRIP);
            // SAFETY: the operands were checked, the scratch has room, and blocks are disjoint.
            unsafe {
                widen_rows(isa, product, rows.clone(), wide.ptr(), row_sums.ptr());
                for columns in blocks(columns, STRIP) {
                    // Columns are padded on both sides of the product, and whole vectors are faster.
                    let whole = if right.is_packed() {
                        columns.end.next_multiple_of(isa.lanes())
                    } else {
                        columns.end
                    };
                    let output = Grid::new(sums.ptr.wrapping_sub(columns.start), STRIP);
                    let block = Block { isa, right, columns: columns.start..whole, output, finish: None };
                    block.multiply_rows(Grid::new(wide.ptr().cast(), pairs), rows.len());
                    sink.receive(isa, product, sums, row_sums.ptr(), rows.clone(), columns);
                }
            }
        });
    }

    fn probe(self) -> Vec<f32> {
        let bytes: Vec<u8> = probe_values(19 * 75).iter().map(|value| value.to_bits() as u8).collect();
        let quantization = Quantization { signed: false, zero_points: &[7], scales: &[0.5] };
        let (a, b) = (Matrix::new(&bytes, 7, 19), IntegerMatrix::Plain(Matrix::new(&bytes, 19, 75)));
        let product =
            IntegerProduct { a, a_quantization: quantization, b, b_quantization: quantization, bias: None };
        let mut output = vec![0.0; 7 * 75];
        self.multiply(
            Executor::serial(),
            &product,
            IntegerOutput::Float(RowsMut::new(&mut output, 75), &Epilogue::default()),
        );
        output
    }
}

impl Sink<'_> {
    /// Delivers a block from its raw sums, which it overwrites. No other thread may be at the block.
    unsafe fn receive(
        &self,
        isa: Isa,
        product: &IntegerProduct,
        sums: Grid,
        row_sums: *const i32,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        let (top, first, height, width) = (rows.start, columns.start, rows.len(), columns.len());
        // SAFETY: the caller's contract; the outputs were checked.
        unsafe {
            correct(isa, product, !matches!(self, Self::Sums(_)), sums, row_sums, rows, columns.clone());
            match self {
                Self::Sums(output) => (0..height)
                    .for_each(|row| output.at(top + row, first).copy_from(sums.at(row, 0).cast(), width)),
                Self::Float(output, finish) => {
                    finish.from(top, first).apply(isa, sums, output.from(top, first), height, width)
                }
                Self::Quantized(output, finish, quantization) => {
                    finish.from(top, first).apply(isa, sums, sums, height, width);
                    let uniform = quantization.scales.len().max(quantization.zero_points.len()) <= 1;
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

/// A checked right-hand side that is not packed.
struct Unpacked<'a> {
    matrix: Matrix<'a, u8>,
    signed: bool,
}

impl Right for Unpacked<'_> {
    fn depth(&self) -> usize {
        self.matrix.rows.div_ceil(2)
    }

    unsafe fn panels(
        &self,
        isa: Isa,
        depth: Range<usize>,
        columns: Range<usize>,
        _: usize,
        spare: *mut f32,
    ) -> Panels {
        let step = 2 * isa.panel_width();
        // SAFETY: `spare` has room for twice as much.
        let panel = unsafe { std::slice::from_raw_parts_mut(spare.cast(), depth.len() * step) };
        pack_pairs(isa, self, depth.start, columns.start, panel);
        Panels {
            start: spare.cast(),
            format: Format::I8Pairs,
            step,
            stride: 0,
            columns: columns.len().min(step / 2),
        }
    }
}

vectorized! {
    /// Fills `panel` with `i8` pairs of rows, from pair `first` and column `column` on. Padding is
    /// left as it is: it meets zeros, or makes sums that are not used.
    fn pack_pairs<V>(source: &Unpacked, first: usize, column: usize, panel: &mut [u8]) {
        let (Matrix { data, rows, columns, row_stride, column_stride }, width) = (source.matrix, 2 * V::LANES);
        let (flip, live) = (if source.signed { 0 } else { 0x80 }, width.min(columns - column));
        for (pair, to) in (first..).zip(panel.chunks_exact_mut(2 * width)) {
            let [even, odd] = [2 * pair, (2 * pair + 1).min(rows - 1)].map(|row| &data[row * row_stride + column * column_stride..]);
            let to = to.as_chunks_mut::<2>().0;
            if column_stride == 1 && live == width {
                let (even, odd) = (&even[..width], &odd[..width]);
                for lane in 0..width {
                    to[lane] = [even[lane] ^ flip, odd[lane] ^ flip];
                }
            } else {
                for (lane, to) in to[..live].iter_mut().enumerate() {
                    *to = [even[lane * column_stride] ^ flip, odd[lane * column_stride] ^ flip];
                }
            }
        }
    }
}

vectorized! {
    /// Writes some left-hand rows less their zero points, each padded to an even length, and their sums.
    unsafe fn widen_rows<V>(product: &IntegerProduct, rows: Range<usize>, wide: *mut i16, sums: *mut i32) {
        let (a, flip) = (product.a, product.a_quantization.flip());
        let padded = a.columns.next_multiple_of(2);
        for (index, row) in rows.enumerate() {
            let (from, zero) = (a.data.as_ptr().wrapping_add(row * a.row_stride), i16::from(product.a_quantization.zero(row)));
            // SAFETY: the matrix was checked, and the caller vouches for the room.
            unsafe {
                let (to, padding) = std::slice::from_raw_parts_mut(wide.add(index * padded), padded).split_at_mut(a.columns);
                let mut sum = 0i32;
                for (column, to) in to.iter_mut().enumerate() {
                    *to = i16::from(*from.add(column * a.column_stride) ^ flip) - zero;
                    sum = sum.wrapping_add(i32::from(*to));
                }
                padding.fill(0);
                sums.add(index).write(sum);
            }
        }
    }
}

vectorized! {
    /// Applies the right-hand zero points and the bias to a strip of sums, and with `scale` turns them
    /// into floats.
    unsafe fn correct<V>(product: &IntegerProduct, scale: bool, sums: Grid, row_sums: *const i32, rows: Range<usize>, columns: Range<usize>) {
        let (mut offsets, mut biases, mut scales) = ([0; STRIP], [0; STRIP], [0.0; STRIP]);
        for (index, column) in columns.clone().enumerate() {
            offsets[index] = 128 - i32::from(product.b_quantization.zero(column));
            biases[index] = product.bias.map_or(0, |bias| bias[column]);
            scales[index] = product.b_quantization.scale(column);
        }
        for (index, row) in rows.enumerate() {
            // SAFETY: the caller vouches for the strip and its rows' sums.
            let (line, row_sum) = unsafe {
                (std::slice::from_raw_parts_mut(sums.at(index, 0).cast::<i32>(), columns.len().min(STRIP)), *row_sums.add(index))
            };
            let row_scale = product.a_quantization.scale(row);
            for (column, sum) in line.iter_mut().enumerate() {
                let exact = sum.wrapping_add(offsets[column].wrapping_mul(row_sum)).wrapping_add(biases[column]);
                *sum = if scale { (exact as f32 * (row_scale * scales[column])).to_bits() as i32 } else { exact };
            }
        }
    }
}
