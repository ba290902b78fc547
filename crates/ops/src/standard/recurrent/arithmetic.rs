//! The products and functions of a recurrent layer: vector kernels for `float32`, plain loops for `float64`.

use sardonyx_cpu::Executor;
use sardonyx_kernels::{Elementwise, Epilogue, Gemm, Matrix, PackedMatrix, Rows, RowsMut};
use sardonyx_tensor::Stored;

use super::activation::Activation;
use crate::support::prelude::*;

/// The vector kernels that this processor uses.
#[derive(Clone, Copy)]
pub struct Kernels {
    pub gemm: Gemm,
    pub elementwise: Elementwise,
}

pub trait Arithmetic: Real + Stored {
    /// A right-hand side, prepared for many products.
    type Packed: Stored + Send + Sync + 'static;

    /// Prepares the transpose of `weights`, which is dense.
    fn pack(kernels: Kernels, executor: &Executor, weights: Matrix<Self>) -> Result<Self::Packed>;

    /// Computes `c = a·b + addend`. The rows of `a` are contiguous.
    fn multiply(
        kernels: Kernels,
        executor: &Executor,
        a: Matrix<Self>,
        b: &Self::Packed,
        addend: Rows<Self>,
        c: RowsMut<Self>,
    );

    fn activate(kernels: Kernels, function: Activation, values: &mut [Self]);
}

impl Arithmetic for f32 {
    type Packed = PackedMatrix;

    fn pack(kernels: Kernels, executor: &Executor, weights: Matrix) -> Result<PackedMatrix> {
        Ok(kernels.gemm.pack(executor, weights.transposed())?)
    }

    fn multiply(
        kernels: Kernels,
        executor: &Executor,
        a: Matrix,
        b: &PackedMatrix,
        addend: Rows,
        c: RowsMut,
    ) {
        kernels.gemm.multiply_packed(
            executor,
            a,
            b,
            c,
            &Epilogue { residual: Some(addend), ..Epilogue::default() },
        );
    }

    fn activate(kernels: Kernels, function: Activation, values: &mut [f32]) {
        match function.as_unary() {
            Some(function) => kernels.elementwise.unary_serial(function, None, values),
            None => values.iter_mut().for_each(|x| *x = function.of((*x).into()) as f32),
        }
    }
}

impl Arithmetic for f64 {
    /// The weights as they were given, and their number of rows.
    type Packed = (Vec<f64>, usize);

    fn pack(_: Kernels, _: &Executor, weights: Matrix<f64>) -> Result<Self::Packed> {
        Ok((try_collect(weights.data[..weights.rows * weights.columns].iter().copied())?, weights.rows))
    }

    fn multiply(
        _: Kernels,
        _: &Executor,
        a: Matrix<f64>,
        (b, columns): &Self::Packed,
        addend: Rows<f64>,
        c: RowsMut<f64>,
    ) {
        for (row, column) in (0..a.rows).flat_map(|row| (0..*columns).map(move |column| (row, column))) {
            let terms = a.data[row * a.row_stride..][..a.columns].iter().zip(&b[column * a.columns..]);
            c.data[row * c.stride + column] =
                terms.map(|(a, b)| a * b).sum::<f64>() + addend.data[row * addend.stride + column];
        }
    }

    fn activate(_: Kernels, function: Activation, values: &mut [f64]) {
        values.iter_mut().for_each(|x| *x = function.of(*x));
    }
}
