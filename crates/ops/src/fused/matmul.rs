//! `sardonyx.MatMul`: every plain matrix product.

use std::sync::Arc;

use sardonyx_ir::Packing;
use sardonyx_kernels::{BatchAxis, DoubleGemm, Gemm, Matrix, PackedMatrix, RowsMut};
use smallvec::SmallVec;

use super::epilogue::{Epilogue, ProductInputs};
use crate::support::number::by_integer;
use crate::support::prelude::*;

/// A batched product of operands of rank 2 or more, either of which may have its last two axes swapped.
#[derive(Clone, Copy, Debug, Default)]
pub struct MatMul {
    pub transposed: [bool; 2],
    pub epilogue: Epilogue,
}

/// A shape as its batch axes, rows and columns.
fn split<T>(shape: &[T], transposed: bool) -> Option<(&[T], &T, &T)> {
    let (batch, [rows, columns]) = shape.split_last_chunk()?;
    Some(if transposed { (batch, columns, rows) } else { (batch, rows, columns) })
}

/// The first matrix of a tensor.
pub(super) fn matrix<'a, T: Element>(tensor: TensorView<'a>, transposed: bool) -> Result<Matrix<'a, T>> {
    let (_, &rows, &columns) =
        split(tensor.shape(), false).ok_or_else(|| error!(Internal, "a factor is no matrix"))?;
    let matrix = Matrix::new(tensor.as_slice()?, rows, columns);
    Ok(if transposed { matrix.transposed() } else { matrix })
}

type Batch = SmallVec<[BatchAxis; 6]>;

/// The batch axes of the output, with each factor's stride along them.
fn batch_axes(a: &[usize], b: &[usize], output: &[usize]) -> Batch {
    let stride = |shape: &[usize], from_end: usize| match shape.len().checked_sub(from_end) {
        Some(axis) if shape[axis] != 1 => shape[axis + 1..].iter().product(),
        _ => 0,
    };
    let axis = |from_end| BatchAxis {
        size: output[output.len() - from_end],
        a_stride: stride(a, from_end),
        b_stride: stride(b, from_end),
    };
    (3..=output.len()).rev().map(axis).collect()
}

impl Internal for MatMul {
    type Inputs = ProductInputs;

    fn schema() -> Schema {
        Schema::new("MatMul").widens()
    }
}

impl Op for MatMul {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let dtype = cx.same_dtype(0, [1])?;
        let (Some((a_batch, rows, depth)), Some((b_batch, b_depth, columns))) =
            (split(cx.shape(0)?, self.transposed[0]), split(cx.shape(1)?, self.transposed[1]))
        else {
            bail!(InvalidModel, "both factors must have a rank of at least 2")
        };
        let depth = cx.require_equal(depth, b_depth, "the inner sizes of a matrix product must match")?;
        let mut shape = cx.broadcast(a_batch, b_batch)?;
        shape.extend([rows.clone(), columns.clone()]);
        cx.work(Dim::product(&shape) * depth * 2);
        self.epilogue.infer(cx, dtype, &shape)
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let op = *self;
        // All the rows of the left factor then make one matrix.
        let is_one_product = cx.shape(1)?.iter().rev().skip(2).all(|size| *size == 1) && !op.transposed[0];
        if cx.dtype(0)? == DType::F64 {
            return op.lower_doubles(cx, is_one_product);
        }
        if cx.dtype(0)? != DType::F32 {
            return by_integer!(cx.dtype(0)?, T => cx.kernel(move |io| op.multiply_plainly::<T>(io)));
        }
        let gemm = Gemm::select(cx.target());
        cx.uses(gemm.id());
        let makes_dots = |(_, depth, columns): (_, &Dim, &Dim)| {
            *columns == 1 && depth.as_const().is_some_and(|depth| Gemm::suits_dots(depth as usize))
        };
        if is_one_product && !split(cx.shape(1)?, op.transposed[1]).is_some_and(makes_dots) {
            let pack = |weights: &Packing| {
                Ok(gemm.pack(weights.executor(), matrix(weights.input(1)?.view(), op.transposed[1])?)?)
            };
            if let Some(packed) = cx.pack(&[1], (), pack)? {
                return cx.kernel(move |io| op.multiply_packed(io, gemm, &packed));
            }
        }
        cx.kernel(move |io| {
            let output = io.output(0)?;
            let (batch, a, b) = op.operands(io, output.shape(), is_one_product)?;
            let (output, epilogue) = (output.into_slice()?, &op.epilogue.bind(io, b.columns)?);
            let is_vector = (a.rows == 1 || b.columns == 1) && a.column_stride == 1 && b.row_stride == 1;
            match is_vector && Gemm::suits_dots(b.rows) {
                true => gemm.multiply_by_dots(io.executor(), &batch, a, b, output, epilogue),
                false => {
                    gemm.multiply(io.executor(), &batch, a, b, RowsMut::new(output, b.columns), epilogue)
                }
            }
            Ok(())
        })
    }
}

impl MatMul {
    /// Emits a product that has no epilogue.
    pub fn plain(b: &Builder, left: &Name, right: &Name, transposed: [bool; 2]) -> Name {
        b.emit(Self { transposed, epilogue: Epilogue::NOTHING }, ProductInputs::new(left, right)).out()
    }

    /// The batch axes of a run, and the first matrix of each factor.
    fn operands<'a, T: Element>(
        &self,
        io: &Io<'a>,
        output: &[usize],
        is_one_product: bool,
    ) -> Result<(Batch, Matrix<'a, T>, Matrix<'a, T>)> {
        let (a, b) = (io.input(0)?, io.input(1)?);
        let mut batch = batch_axes(a.shape(), b.shape(), output);
        let (mut a, b) = (matrix(a, self.transposed[0])?, matrix(b, self.transposed[1])?);
        if is_one_product {
            a.rows *= batch.drain(..).map(|axis| axis.size).product::<usize>();
        }
        Ok((batch, a, b))
    }

    fn lower_doubles(self, cx: &mut Lower, is_one_product: bool) -> Result<Lowered> {
        let gemm = DoubleGemm::select(cx.target());
        cx.uses(gemm.id());
        let pack = |weights: &Packing| {
            Ok(gemm.pack(weights.executor(), matrix(weights.input(1)?.view(), self.transposed[1])?)?)
        };
        let packed = if is_one_product { cx.pack(&[1], (), pack)? } else { None };
        cx.kernel(move |io| {
            let output = io.output(0)?;
            if let Some(b) = &packed {
                let [depth, columns] = b.size();
                let a = Matrix::new(io.read(0)?, output.len() / columns, depth);
                gemm.multiply_packed(io.executor(), a, b, output.into_slice()?);
            } else {
                let (batch, a, b) = self.operands(io, output.shape(), is_one_product)?;
                gemm.multiply(io.executor(), &batch, a, b, output.into_slice()?);
            }
            Ok(())
        })
    }

    fn multiply_packed(&self, io: &mut Io, gemm: Gemm, b: &Arc<PackedMatrix>) -> Result<()> {
        let (output, columns) = (io.write::<f32>(0)?, b.columns());
        let a = Matrix::new(io.read(0)?, output.len() / columns, b.rows());
        gemm.multiply_packed(
            io.executor(),
            a,
            b,
            RowsMut::new(output, columns),
            &self.epilogue.bind(io, columns)?,
        );
        Ok(())
    }

    /// The product of integers.
    fn multiply_plainly<T: Number>(&self, io: &mut Io) -> Result<()> {
        let output = io.output(0)?;
        let (batch, a, b) = self.operands::<T>(io, output.shape(), false)?;
        let grain = (1 << 16) / (a.columns * b.columns).max(1);
        io.executor().parallel_chunks(
            "matmul",
            output.into_slice::<T>()?,
            b.columns,
            grain.max(1),
            |first, rows| {
                for (row, sums) in CancelCheck::default()
                    .during(a.columns * b.columns, (first..).zip(rows.chunks_exact_mut(b.columns)))
                {
                    let (mut index, mut a_start, mut b_start) =
                        (row / a.rows, row % a.rows * a.row_stride, 0);
                    for axis in batch.iter().rev() {
                        a_start += index % axis.size * axis.a_stride;
                        b_start += index % axis.size * axis.b_stride;
                        index /= axis.size;
                    }
                    sums.fill(T::zero());
                    for k in 0..a.columns {
                        let (factor, b_row) =
                            (a.data[a_start + k * a.column_stride], &b.data[b_start + k * b.row_stride..]);
                        let add = |(sum, &other): (&mut T, &T)| *sum = sum.plus(factor.times(other));
                        match b.column_stride {
                            1 => sums.iter_mut().zip(b_row).for_each(add),
                            stride => sums.iter_mut().zip(b_row.iter().step_by(stride)).for_each(add),
                        }
                    }
                }
            },
        );
        Ok(())
    }
}
