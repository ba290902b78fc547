//! GroupedMatMul, the product of a mixture of experts.

use sardonyx_ir::elements::to_ints;
use sardonyx_kernels::{Epilogue, Gemm, Matrix, RowsMut};

use crate::support::prelude::*;

/// Multiplies each row by the weights of each group that it selects.
#[derive(Clone, Copy)]
pub(super) struct GroupedMatMul {
    pub transposed: bool,
}

impl Op for GroupedMatMul {
    /// The length of the sums, and the number of columns.
    type Geometry = [Dim; 2];

    /// `float64` has no vector kernel, so it multiplies by a gathered copy of the weights.
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        if inputs.dtype(0)? == DType::F64 {
            let selected = |index| b.apply("Gather", &[&inputs.name(index), &inputs.name(2)]);
            let rows = b.apply("Unsqueeze", &[&inputs.name(0), &b.ints(&[1, 2])]);
            let product =
                b.op("sardonyx.MatMul", &[&rows, &selected(1)]).attr("transB", self.transposed).out();
            let product = b.apply("Squeeze", &[&product, &b.ints(&[2])]);
            b.define(0, &if inputs.has(3) { b.apply("Add", &[&product, &selected(3)]) } else { product });
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<[Dim; 2]> {
        cx.dtype_in(0, DType::is_float)?;
        cx.dtype_in(2, |dtype| matches!(dtype, DType::I32 | DType::I64))?;
        let ([rows, depth], [groups, first, second], [tokens, choices]) =
            (cx.shape_of_rank(0)?, cx.shape_of_rank(1)?, cx.shape_of_rank(2)?);
        let (own_depth, columns) = if self.transposed { (second, first) } else { (first, second) };
        let depth = cx.require_equal(depth, own_depth, "the inner sizes of a matrix product must match")?;
        let rows = cx.require_equal(rows, tokens, "each row needs its groups")?;
        if cx.has(3) {
            let [bias_groups, bias_columns] = cx.shape_of_rank(3)?;
            cx.require_equal(bias_groups, groups, "each group needs a bias")?;
            cx.require_equal(bias_columns, columns, "each column needs a bias")?;
        }
        cx.work(Dim::product([&rows, choices, &depth, columns]) * 2);
        cx.output(0, cx.same_dtype(0, [1, 3])?, [&rows, choices, columns]);
        Ok([depth, columns.clone()])
    }

    fn lower(&self, [depth, columns]: &[Dim; 2], cx: &mut Lower) -> Result<Lowered> {
        let (transposed, gemm, selections) =
            (self.transposed, Gemm::select(cx.target()), Dim::product(cx.shape(2)?));
        cx.uses(gemm.id());
        let [gathered, products] = [depth, columns].map(|width| cx.scratch(DType::F32, width * &selections));
        let [depth, columns] = [depth, columns].map(|size| cx.param(size));
        cx.kernel(move |io| {
            let [depth, columns] = [depth, columns].map(|size| io.param(size) as usize);
            let (x, weights, bias, y) =
                (io.read::<f32>(0)?, io.read::<f32>(1)?, io.read_optional::<f32>(3)?, io.write::<f32>(0)?);
            let (groups, choices) = (io.input(1)?.shape()[0] as i64, io.input(2)?.shape()[1]);
            let mut by_group = try_collect(to_ints(io.input(2)?)?.into_iter().zip(0usize..))?;
            by_group.sort_unstable();
            let (gathered, products) = (io.scratch::<f32>(gathered)?, io.scratch::<f32>(products)?);
            for members in by_group.chunk_by(|a, b| a.0 == b.0) {
                let group = members[0].0;
                ensure!(
                    (0..groups).contains(&group),
                    InvalidInput,
                    "group {group} is not among the {groups}"
                );
                for (row, (_, selection)) in members.iter().enumerate() {
                    gathered[row * depth..][..depth]
                        .copy_from_slice(&x[selection / choices * depth..][..depth]);
                }
                let own = &weights[group as usize * depth * columns..];
                let b = if transposed {
                    Matrix::new(own, columns, depth).transposed()
                } else {
                    Matrix::new(own, depth, columns)
                };
                let epilogue = Epilogue {
                    bias: bias.map(|all| &all[group as usize * columns..][..columns]),
                    ..Epilogue::default()
                };
                gemm.multiply(
                    io.executor(),
                    &[],
                    Matrix::new(gathered, members.len(), depth),
                    b,
                    RowsMut::new(products, columns),
                    &epilogue,
                );
                for (product, (_, selection)) in products.chunks_exact(columns).zip(members) {
                    y[selection * columns..][..columns].copy_from_slice(product);
                }
            }
            Ok(())
        })
    }
}
