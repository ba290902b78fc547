//! CDist: the distance between each row of one matrix and each row of another.

use super::formula;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    formula(dialect, "CDist", 2..=2, |attrs| {
        let is_squared = attrs.choice("metric", &[("sqeuclidean", true), ("euclidean", false)])?;
        Ok(move |inputs: &Operands, b: &Builder| {
            let squared = squared_distances(inputs, b)?;
            Ok(if is_squared { squared } else { b.apply("Sqrt", &[&squared]) })
        })
    });
}

/// `‖x‖² − 2·x·y + ‖y‖²`, as in ONNX Runtime, so that nearly all the work is one matrix product.
fn squared_distances(inputs: &Operands, b: &Builder) -> Result<Name> {
    inputs.dtype_in(0, |dtype| matches!(dtype, DType::F32 | DType::F64))?;
    inputs.shape_of_rank::<2>(0).and(inputs.shape_of_rank::<2>(1))?;
    let (dtype, x, y) = (inputs.same_dtype(0, [1])?, inputs.name(0), b.transpose(&inputs.name(1), &[1, 0]));
    let squares = |value: &Name, axis| b.apply("ReduceSumSquare", &[value, &b.ints(&[axis])]);
    let products = b.apply("MatMul", &[&b.apply("Mul", &[&x, &b.scalar(-2.0, dtype)]), &y]);
    let sum = b.apply("Sum", &[&products, &squares(&x, 1), &squares(&y, 0)]);
    // Rounding can take the distance between close points below zero.
    Ok(b.apply("Max", &[&sum, &b.scalar(0.0, dtype)]))
}
