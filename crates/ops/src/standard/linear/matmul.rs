//! MatMul and Gemm, as `sardonyx.MatMul`.

use crate::fused;
use crate::support::prelude::*;

/// NumPy's `matmul`.
pub struct MatMul;

impl Composite for MatMul {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let ranks = [inputs.rank(0)?, inputs.rank(1)?];
        // A vector is a matrix with one row on the left, and with one column on the right.
        let unit_axes = [-2, -1];
        let [left, right] = [0, 1].map(|side| match ranks[side] {
            1 => b.apply("Unsqueeze", &[&inputs.name(side), &b.ints(&[unit_axes[side]])]),
            _ => inputs.name(side),
        });
        let product = fused::MatMul::plain(b, &left, &right, [false; 2]);
        let added: Vec<i64> = (0..2).filter(|&side| ranks[side] == 1).map(|side| unit_axes[side]).collect();
        b.define(
            0,
            &if added.is_empty() { product } else { b.apply("Squeeze", &[&product, &b.ints(&added)]) },
        );
        Ok(())
    }
}

/// `alpha·A·B + beta·C`.
pub struct Gemm {
    alpha: f32,
    beta: f32,
    transposed: [bool; 2],
    /// From opset 29 A may have any rank.
    any_rank: bool,
}

impl Gemm {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let transposed = [attrs.or("transA", false)?, attrs.or("transB", false)?];
        Ok(Self {
            alpha: attrs.or("alpha", 1.0)?,
            beta: attrs.or("beta", 1.0)?,
            transposed,
            any_rank: attrs.opset() >= 29,
        })
    }
}

impl Composite for Gemm {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let (dtype, rank) = (inputs.same_dtype(0, [1, 2])?, inputs.rank(0)?);
        inputs.shape_of_rank::<2>(1)?;
        if !self.any_rank {
            inputs.shape_of_rank::<2>(0)?;
        }
        let left =
            if rank == 1 { b.apply("Unsqueeze", &[&inputs.name(0), &b.ints(&[0])]) } else { inputs.name(0) };
        let transposed = [self.transposed[0] && rank > 1, self.transposed[1]];
        let mut product = fused::MatMul::plain(b, &left, &inputs.name(1), transposed);
        if rank == 1 {
            product = b.apply("Squeeze", &[&product, &b.ints(&[0])]);
        }

        // Integers are scaled by a fraction as floats, and rounded once at the end.
        let is_fractional = dtype.is_integer() && (self.alpha.fract() != 0.0 || self.beta.fract() != 0.0);
        let working = if is_fractional { DType::F64 } else { dtype };
        let scaled = |value: Name, factor: f32| {
            let value = if is_fractional { b.cast(&value, working) } else { value };
            if factor == 1.0 { value } else { b.apply("Mul", &[&value, &b.scalar(factor.into(), working)]) }
        };
        let mut result = scaled(product, self.alpha);
        if inputs.has(2) && self.beta != 0.0 {
            ensure!(
                inputs.rank(2)? <= rank,
                InvalidModel,
                "input `{}` has a higher rank than the product",
                inputs.name(2)
            );
            result = b.apply("Add", &[&result, &scaled(inputs.name(2), self.beta)]);
        }
        b.define(0, &if is_fractional { b.cast(&result, dtype) } else { result });
        Ok(())
    }
}
