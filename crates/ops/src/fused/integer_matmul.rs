//! `sardonyx.IntegerMatMul`: the exact product of 8-bit tensors.

use sardonyx_cpu::Executor;
use sardonyx_kernels::{IntegerGemm, IntegerMatrix, IntegerProduct, Matrix, PackedIntegers, Quantization};

use super::integer::{INTEGER_BIAS, IntegerInputs, IntegerResult, SCALES, ZERO_POINTS, quantization};
use crate::support::broadcast::Spread;
use crate::support::prelude::*;
use crate::support::quantized::is_byte;

/// NumPy's `matmul` of two factors less their zero points.
///
/// The left factor's zero point and scale are one value, or one for each row of a matrix or of all of them.
/// So are the right factor's, by columns.
#[derive(Clone, Copy, Debug, Default)]
pub struct IntegerMatMul {
    /// Whether the right factor's last two axes are swapped.
    pub transposed: bool,
    pub result: IntegerResult,
}

/// A constant right factor.
struct PackedFactor {
    shape: Shape,
    matrices: Vec<PackedIntegers>,
}

sardonyx_tensor::stored!(struct PackedFactor { shape, matrices });

impl sardonyx_ir::Packed for PackedFactor {
    fn packed_bytes(&self) -> Option<usize> {
        self.matrices.packed_bytes()
    }

    fn codec() -> Option<sardonyx_tensor::Codec<Self>> {
        sardonyx_tensor::Codec::STORED
    }
}

/// A factor as its batch axes, its rows or columns (which a vector lacks), and its depth.
fn sides<T>(shape: &[T], depth_is_last: bool) -> Result<(&[T], Option<&T>, &T)> {
    match shape {
        [] => bail!(InvalidModel, "a factor cannot be a scalar"),
        [depth] => Ok((&[], None, depth)),
        [batch @ .., lines, depth] if depth_is_last => Ok((batch, Some(lines), depth)),
        [batch @ .., depth, lines] => Ok((batch, Some(lines), depth)),
    }
}

/// The part of a list of parameters that belongs to one matrix of `lines` rows or columns.
fn part<T>(list: &[T], matrix: usize, lines: usize) -> &[T] {
    if list.len() <= lines { list } else { &list[matrix * lines..][..lines] }
}

impl Internal for IntegerMatMul {
    type Inputs = IntegerInputs;

    fn schema() -> Schema {
        Schema::new("IntegerMatMul").stands_for("a product of 8-bit integers, with its scaling")
    }
}

impl Op for IntegerMatMul {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let factors = [sides(cx.shape(0)?, true)?, sides(cx.shape(1)?, self.transposed)?];
        for (side, (batch, lines, _)) in factors.into_iter().enumerate() {
            let lines = lines.cloned().unwrap_or(Dim::ONE);
            let parameters = [
                (ZERO_POINTS + side, cx.dtype_in(side, is_byte)?),
                (SCALES + side, DType::F32),
                (INTEGER_BIAS, DType::I32),
            ];
            for &(index, dtype) in &parameters[..2 + side] {
                if cx.has(index) {
                    cx.dtype_in(index, |own| own == dtype)?;
                    let len = Dim::product(cx.shape(index)?);
                    let fits = len.equals(&lines).or(len.equals(Dim::product(batch) * &lines));
                    let reason = format!(
                        "`{}` must have a value for each {}",
                        cx.name(index),
                        ["row", "column"][side]
                    );
                    cx.require(fits.or(len.equals(1).and(index != INTEGER_BIAS)), reason)?;
                }
            }
        }
        let [(a_batch, rows, depth), (b_batch, columns, b_depth)] = factors;
        let depth = cx.require_equal(depth, b_depth, "the inner sizes of a matrix product must match")?;
        let mut shape = cx.broadcast(a_batch, b_batch)?;
        shape.extend(rows.into_iter().chain(columns).cloned());
        cx.work(Dim::product(&shape) * depth * 2);
        ensure!(
            columns.is_some() || !cx.has(super::epilogue::BIAS),
            Unsupported,
            "a product with a vector has no bias"
        );
        self.result.infer(cx, &shape)
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let (op, gemm, signed) =
            (*self, IntegerGemm::select(cx.target()), [cx.dtype(0)? == DType::I8, cx.dtype(1)? == DType::I8]);
        cx.uses(gemm.id());
        let packed = cx.pack(&[1], (), |weights| {
            let b = weights.input(1)?;
            // Empty matrices are all alike, and may be countless.
            let count = sides(b.shape(), op.transposed)?.0.iter().product::<usize>().min(b.len().max(1));
            let pack = |index| -> Result<_> {
                Ok(gemm.pack(weights.executor(), op.right(b.view(), index)?, signed[1])?)
            };
            Ok(PackedFactor { shape: b.shape().into(), matrices: try_collect_results((0..count).map(pack))? })
        })?;
        cx.kernel(move |io| op.run(io, gemm, signed, packed.as_deref()))
    }
}

impl IntegerMatMul {
    /// Whether `node` has one scale and zero point for all rows, and no shortcut. `is_single` tells whether the input at
    /// a position is one value.
    pub fn treats_rows_alike(
        &self,
        node: &sardonyx_ir::model::Node,
        is_single: &dyn Fn(usize) -> bool,
    ) -> bool {
        let is_shared = |position: usize| {
            node.inputs.get(position).is_none_or(|name| name.is_empty() || is_single(position))
        };
        self.result.shortcut.is_none() && is_shared(ZERO_POINTS) && is_shared(SCALES)
    }

    fn right<'a>(&self, b: TensorView<'a>, index: usize) -> Result<Matrix<'a, u8>> {
        let (_, columns, &depth) = sides(b.shape(), self.transposed)?;
        let columns = columns.copied().unwrap_or(1);
        let data = &b.as_bytes()[index * depth * columns..];
        Ok(if self.transposed {
            Matrix::new(data, columns, depth).transposed()
        } else {
            Matrix::new(data, depth, columns)
        })
    }

    fn run(
        &self,
        io: &mut Io,
        gemm: IntegerGemm,
        signed: [bool; 2],
        packed: Option<&PackedFactor>,
    ) -> Result<()> {
        let (a, output) = (io.input(0)?, io.output(0)?);
        let plain = io.optional(1).map(|b| self.right(b, 0)).transpose()?;
        let b_shape = packed.map_or_else(|| io.input(1).map(|b| b.shape()), |own| Ok(&own.shape))?;
        let ((a_batch, rows, &depth), (b_batch, columns, _)) =
            (sides(a.shape(), true)?, sides(b_shape, self.transposed)?);
        let (mut rows, columns) = (rows.copied().unwrap_or(1), columns.copied().unwrap_or(1));
        let (left, right) = (quantization(io, 0, signed[0])?, quantization(io, 1, signed[1])?);
        let bias = io.read_optional::<i32>(INTEGER_BIAS)?;

        // The matrices that share a right factor make one taller matrix, unless parameters repeat for each.
        let all_rows = a_batch.iter().product::<usize>() * rows;
        let stacks =
            [left.zero_points.len(), left.scales.len()].iter().all(|&len| len <= 1 || len == all_rows);
        let mut batches = [a_batch, b_batch, &output.shape()[..a_batch.len().max(b_batch.len())]];
        while let Some(size) =
            batches[2].last().filter(|_| stacks && batches[1].last().is_none_or(|&size| size == 1))
        {
            rows *= size;
            batches = batches.map(|batch| &batch[..batch.len().saturating_sub(1)]);
        }
        let spreads = [0, 1].map(|side| Spread::new(batches[side], batches[2]));
        let (result, executor) = (self.result.bind(io, output.dtype(), columns)?, io.executor());
        let multiply = |executor: &Executor, index: usize, sums: &mut [u8]| {
            let [i, j] = spreads.each_ref().map(|spread| spread.offset(index));
            let select = |all, matrix, lines| -> Quantization {
                let Quantization { signed, zero_points, scales } = all;
                Quantization {
                    signed,
                    zero_points: part(zero_points, matrix, lines),
                    scales: part(scales, matrix, lines),
                }
            };
            let b = match (packed, plain) {
                (Some(PackedFactor { matrices, .. }), _) => {
                    IntegerMatrix::Packed(&matrices[j.min(matrices.len() - 1)])
                }
                (_, Some(first)) => {
                    IntegerMatrix::Plain(Matrix { data: &first.data[j * depth * columns..], ..first })
                }
                (None, None) => return,
            };
            let product = IntegerProduct {
                a: Matrix::new(&a.as_bytes()[i * rows * depth..], rows, depth),
                a_quantization: select(left, i, rows),
                b,
                b_quantization: select(right, j, columns),
                bias: bias.map(|bias| part(bias, j, columns)),
            };
            gemm.multiply(executor, &product, result.skip_rows(index * rows).output(sums));
        };
        // A few products divide themselves among the threads; many are shared out whole.
        let (size, count) = (output.dtype().size() * rows * columns, batches[2].iter().product::<usize>());
        let grain = if count < 2 * executor.threads() { count } else { (1 << 19) / (size * (depth + 1)) };
        executor.parallel_chunks("integer matmul", output.into_bytes(), size, grain, |first, chunk| {
            (first..)
                .zip(chunk.chunks_exact_mut(size))
                .for_each(|(index, sums)| multiply(executor, index, sums))
        });
        Ok(())
    }
}
