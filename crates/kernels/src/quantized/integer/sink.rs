//! Turning the raw sums of an 8-bit product or convolution into its output.

use std::ops::Range;

use super::requantize::{Requantization, Shortcut, requantize};
use crate::cpu::Cpu;
use crate::epilogue::{CheckedEpilogue, Epilogue};
use crate::quantized::{Codes, Quantization};
use crate::scratch::Scratch;
use crate::simd::{MAX_LANES, each_vector, vectorized};
use crate::view::{Grid, RowsMut};

/// What an integer product or convolution yields.
#[derive(Debug)]
pub enum IntegerOutput<'a> {
    /// The sums. Scales play no part.
    Sums(RowsMut<'a, i32>),
    /// The sums times both scales, through an epilogue.
    Float(RowsMut<'a>, &'a Epilogue<'a>),
    /// Those values quantised again. All the scales may be joined in one factor, which can round a value
    /// within a few ulps of a tie the other way.
    Quantized(RowsMut<'a, u8>, &'a Epilogue<'a>, Codes, Option<Shortcut<'a>>),
}

enum Target {
    Sums(Grid),
    Floats(Grid),
    Codes(Requantization),
}

/// A checked [`IntegerOutput`], with the scales and the bias that lead to it.
pub(crate) struct Sink<'a> {
    cpu: Cpu,
    target: Target,
    columns: usize,
    epilogue: CheckedEpilogue,
    /// Of the rows and of the columns.
    quantizations: [Quantization<'a>; 2],
    bias: Grid<i32>,
    /// The output's scale, if a single multiply-add takes a sum to its steps.
    joined_scale: Option<f32>,
}

/// What is applied to the sums of each column, padded to whole vectors. The origin is at column zero.
#[derive(Clone, Copy)]
pub(crate) struct Tables {
    /// Added as integers.
    pub biases: Grid,
    pub factors: Grid,
    /// Added last, if the scales are joined.
    pub offsets: Grid,
}

impl Tables {
    fn from(self, column: usize) -> Self {
        let [biases, factors, offsets] =
            [self.biases, self.factors, self.offsets].map(|row| Grid::new(row.ptr.wrapping_add(column), 0));
        Self { biases, factors, offsets }
    }
}

impl<'a> Sink<'a> {
    /// Checks the output, the quantisations and the bias against the rows and the columns.
    #[track_caller]
    pub fn new(
        cpu: Cpu,
        output: IntegerOutput,
        [rows, columns]: [usize; 2],
        quantizations: [Quantization<'a>; 2],
        bias: Option<&'a [i32]>,
    ) -> Self {
        quantizations[0].check(rows);
        quantizations[1].check(columns);
        let (target, epilogue, scale) = match output {
            IntegerOutput::Sums(to) => {
                let to = to.checked(rows, columns);
                (Target::Sums(Grid::new(to.ptr.cast(), to.stride)), CheckedEpilogue::NOTHING, None)
            }
            IntegerOutput::Float(to, epilogue) => {
                (Target::Floats(to.checked(rows, columns)), epilogue.checked(rows, columns), None)
            }
            IntegerOutput::Quantized(to, epilogue, codes, shortcut) => {
                let target = Requantization::new(to, [rows, columns], codes, shortcut);
                (Target::Codes(target), epilogue.checked(rows, columns), Some(codes.scale))
            }
        };
        let is_affine =
            !epilogue.has_tail() && !epilogue.residual.present() && quantizations[0].scales.len() <= 1;
        let joined_scale = scale.filter(|scale| is_affine && (1e-18..1e18).contains(scale));
        Self {
            cpu,
            target,
            columns,
            epilogue,
            quantizations,
            bias: Grid::optional_row(bias, columns),
            joined_scale,
        }
    }

    /// The output, if it is floats, in which case it can hold the raw sums.
    pub fn floats(&self) -> Option<Grid> {
        if let Target::Floats(output) = self.target { Some(output) } else { None }
    }

    /// Passes the tables for some columns to `body`. With the sums of those columns' weights and a zero point of
    /// the other factor, they also take off the product of the two.
    pub fn with_tables(&self, columns: Range<usize>, zero: Option<(&[i32], i32)>, body: impl FnOnce(Tables)) {
        assert!(columns.end <= self.columns, "the columns are not the sink's");
        let (len, first) = (columns.len().next_multiple_of(MAX_LANES), columns.start);
        let (memory, sums) =
            (Scratch::<f32>::new(3 * len), Grid::optional_row(zero.map(|zero| zero.0), columns.len()));
        let [biases, factors, offsets] =
            [0, 1, 2].map(|row| Grid::new(memory.ptr().wrapping_add(row * len), 0));
        let tables = Tables { biases, factors, offsets };
        // SAFETY: each table has room for whole vectors, and the lists were checked.
        unsafe { tabulate(self.cpu, self, columns, sums, zero.map_or(0, |zero| zero.1), tables) };
        body(tables.from(first.wrapping_neg()))
    }

    /// Delivers a block of raw sums, which it overwrites.
    ///
    /// # Safety
    /// The block must be within the output and the tables, and no other thread at it. Unless `sums` is the output
    /// itself, each of its rows must be readable to the end of a whole vector.
    pub unsafe fn receive(&self, tables: Tables, sums: Grid, rows: Range<usize>, columns: Range<usize>) {
        let (cpu, tables, size) = (self.cpu, tables.from(columns.start), [rows.len(), columns.len()]);
        let (top, first) = (rows.start, columns.start);
        // SAFETY: the caller's contract.
        unsafe {
            let scale_into = |to: Grid| {
                let epilogue = self.epilogue.from(top, first);
                scale_sums(cpu, Some((&self.quantizations[0], &epilogue)), tables, sums, to, top, size);
                epilogue.tail(cpu, to, size[0], size[1])
            };
            match (&self.target, self.joined_scale) {
                (Target::Sums(output), _) => {
                    scale_sums(cpu, None, tables, sums, output.from(top, first), top, size)
                }
                (Target::Floats(output), _) => scale_into(output.from(top, first)),
                (Target::Codes(target), Some(scale)) => {
                    let clip = self.epilogue.clip.map(|(low, high)| (low / scale, high / scale));
                    requantize(cpu, &target.from(top, first), Some(tables), clip, sums, size)
                }
                (Target::Codes(target), None) => {
                    scale_into(sums);
                    requantize(cpu, &target.from(top, first), None, None, sums, size)
                }
            }
        }
    }
}

vectorized! {
    /// Fills tables whose origin is the first of `columns`, as is that of `weight_sums`, which may be absent.
    ///
    /// # Safety
    /// `columns` must be within those that the sink was checked for. `weight_sums`, if present, must be readable for as
    /// many, and each table writable for that number rounded up to whole vectors.
    unsafe fn tabulate<V>(sink: &Sink, columns: Range<usize>, weight_sums: Grid<i32>, zero: i32, tables: Tables) {
        let ([left, right], first) = (sink.quantizations, columns.start);
        let scales = if right.scales.len() > 1 { Grid::new(right.scales[columns.clone()].as_ptr(), 0) } else { Grid::ABSENT };
        let (bias, weight_sums) = (Grid::new(sink.bias.ptr.cast::<f32>(), 0).from(0, first), Grid::new(weight_sums.ptr.cast(), 0));
        let (offsets, shared_scale) = (sink.epilogue.bias.from(0, first), right.scale(0));
        // SAFETY: the caller vouches for the tables and the sums; the other lists were checked.
        each_vector!(V, columns.len(), |at, count| unsafe {
            macro_rules! entries {
                ($row:expr, $otherwise:expr) => {
                    if $row.present() { V::load_some($row.at(0, at), count) } else { V::splat($otherwise) }
                };
            }
            let shares = entries!(weight_sums, 0.0).mul_i32(V::splat_bits(zero as u32));
            entries!(bias, 0.0).sub_i32(shares).store(tables.biases.at(0, at));
            let mut factors = entries!(scales, shared_scale);
            if let Some(scale) = sink.joined_scale {
                factors = factors * V::splat(left.scale(0) * sink.epilogue.alpha) / V::splat(scale);
                (entries!(offsets, 0.0) * V::splat(1.0 / scale)).store(tables.offsets.at(0, at));
            }
            factors.store(tables.factors.at(0, at));
        });
    }
}

vectorized! {
    /// Adds the biases to a block of sums. Given the scales of the rows from `top` on, it also makes floats of them,
    /// and applies the head of the epilogue.
    ///
    /// # Safety
    /// Both grids must hold a block of `size`, within the epilogue's checked extent, and be the same or disjoint. The
    /// tables must be readable for its columns rounded up to whole vectors. No other thread may touch the block of
    /// `to`.
    unsafe fn scale_sums<V>(scaling: Option<(&Quantization, &CheckedEpilogue)>, tables: Tables, sums: Grid, to: Grid, top: usize, size: [usize; 2]) {
        let ([rows, columns], epilogue) = (size, scaling.map(|scaling| *scaling.1));
        for row in 0..rows {
            let (from, to) = (sums.at(row, 0), to.at(row, 0));
            let scale = V::splat(scaling.map_or(1.0, |scaling| scaling.0.scale(top + row)));
            macro_rules! deliver {
                ($vectors:literal, $first:expr, $count:expr) => {{
                    let (mut tile, first, count) = ([[V::zero(); $vectors]], $first, $count);
                    for (vector, sum) in tile[0].iter_mut().enumerate() {
                        let at = first + vector * V::LANES;
                        *sum = V::load_some(from.add(at), count).add_i32(V::load(tables.biases.at(0, at)));
                    }
                    if let Some(epilogue) = &epilogue {
                        for (vector, sum) in tile[0].iter_mut().enumerate() {
                            *sum = sum.i32_to_f32() * (scale * V::load(tables.factors.at(0, first + vector * V::LANES)));
                        }
                        epilogue.head(&mut tile, row, first, $vectors * count);
                    }
                    for (vector, sum) in tile[0].iter().enumerate() {
                        sum.store_some(to.add(first + vector * V::LANES), count);
                    }
                }};
            }
            let whole = columns / (4 * V::LANES) * (4 * V::LANES);
            // SAFETY: the caller vouches for the block, and the tables hold whole vectors.
            unsafe {
                for first in (0..whole).step_by(4 * V::LANES) {
                    deliver!(4, first, V::LANES);
                }
                each_vector!(V, columns - whole, |first, count| deliver!(1, whole + first, count));
            }
        }
    }
}
