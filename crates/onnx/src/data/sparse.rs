//! Sparse tensors, which load as dense ones.

use sardonyx_ir::{Constant, Name, Result, Source, bail, ensure, error};
use sardonyx_tensor::{Buffer, Bytes, DType, Shape, Tensor, TensorBuf, try_claim, try_collect_results};

use super::Stored;

/// A sparse tensor as it lies in a file.
pub struct Sparse {
    pub name: Name,
    pub shape: Shape,
    /// The whole `SparseTensorProto`.
    pub message: Bytes,
    pub values: Constant,
    /// For each value its row-major position, or its coordinates. It may be absent if there are no values.
    pub indices: Option<Constant>,
}

impl Sparse {
    pub fn check_shapes(&self) -> Result<()> {
        let &[count] = self.values.shape() else {
            bail!(
                InvalidModel,
                "the values of a sparse tensor must be a list, not {:?}",
                self.values.shape()
            );
        };
        let indices = self.indices.as_ref().map_or(&[0][..], Constant::shape);
        let rank = self.shape.len();
        ensure!(
            indices == [count] || indices == [count, rank],
            InvalidModel,
            "the indices have shape {indices:?}, but must have [{count}] or [{count}, {rank}]"
        );
        Ok(())
    }

    /// The row-major position of each value.
    fn positions(&self) -> Result<Vec<usize>> {
        let Some(indices) = &self.indices else { return Ok(Vec::new()) };
        let (dtype, total) = (indices.dtype(), [self.shape.iter().product()]);
        ensure!(
            matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64),
            InvalidModel,
            "the indices are {dtype}, but must be signed integers"
        );
        let axes = if indices.shape().len() == 1 { &total[..] } else { &self.shape };
        let indices = indices.load()?;
        let mut indices = indices.as_bytes().chunks_exact(dtype.size()).map(|bytes| {
            let sign = i64::from(bytes[bytes.len() - 1] as i8) >> 8;
            bytes.iter().rev().fold(sign, |index, &byte| index << 8 | i64::from(byte))
        });
        let position = |_| {
            axes.iter().zip(&mut indices).try_fold(0, |position, (&size, index)| {
                let inside = usize::try_from(index).ok().filter(|&index| index < size);
                Ok(position * size
                    + inside
                        .ok_or_else(|| error!(InvalidModel, "sparse index {index} is outside 0..{size}"))?)
            })
        };
        try_collect_results((0..self.values.len()).map(position))
    }

    fn densify(&self) -> Result<Tensor> {
        let (positions, values) = (self.positions()?, self.values.load()?);
        let (dtype, size) = (values.dtype(), values.dtype().size());
        if dtype == DType::String {
            let mut dense = TensorBuf::zeros(dtype, &self.shape)?;
            let strings = dense.as_mut_slice::<String>()?;
            for (at, value) in positions.into_iter().zip(values.as_slice::<String>()?) {
                try_claim(value.len())?;
                strings[at].clone_from(value);
            }
            return Ok(dense.into());
        }
        let mut dense = Buffer::zeroed(self.shape.iter().product::<usize>() * size)?;
        for (at, value) in positions.into_iter().zip(values.as_bytes().chunks_exact(size)) {
            dense.as_mut_bytes()[at * size..][..size].copy_from_slice(value);
        }
        Ok(Tensor::from_bytes(dtype, &self.shape, dense.into())?)
    }
}

impl Source for Sparse {
    fn load(&self) -> Result<Tensor> {
        self.densify().map_err(|error| Stored::blame(&self.name, error))
    }
}
