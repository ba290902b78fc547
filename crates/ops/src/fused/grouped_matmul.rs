//! GroupedMatMul, the product of a mixture of experts, and `sardonyx.GroupedBlockMatMul` for quantised experts.

use sardonyx_ir::check_cancelled;
use sardonyx_ir::elements::to_ints;
use sardonyx_kernels::{BlockGemm, Epilogue, Gemm, Matrix, RowsMut};

use super::{BlockMatMul, MatMul};
use crate::support::prelude::*;

const WEIGHTS: usize = 1;
const GROUPS: usize = 2;
const BIAS: usize = 3;
const SCALES: usize = 4;
const ZERO_POINTS: usize = 5;

inputs! {
    /// What [`GroupedMatMul::Blocks`] reads. The bias and the zero points are optional.
    pub(crate) struct GroupedInputs {
        rows: Name = 0,
        codes: Name = WEIGHTS,
        groups: Name = GROUPS,
        bias: Name = BIAS,
        scales: Name = SCALES,
        zero_points: Name = ZERO_POINTS,
    }
}

/// Multiplies each row by the weights of each group that it selects. The other groups are not read.
#[derive(Clone, Copy, Debug)]
pub(crate) enum GroupedMatMul {
    Floats {
        transposed: bool,
    },
    /// Each group has its codes, scales and zero points in turn, in this product's format.
    Blocks(BlockMatMul),
}

/// Some rows that have selected one group, and where their products go.
struct Batch<'a> {
    group: usize,
    rows: Matrix<'a>,
    products: &'a mut [f32],
    epilogue: Epilogue<'a>,
}

impl GroupedMatMul {
    pub fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self::Floats { transposed: attrs.or("transB", false)? })
    }
}

impl Internal for GroupedMatMul {
    type Inputs = GroupedInputs;

    fn schema() -> Schema {
        Schema::new("GroupedBlockMatMul").stands_for("the products of a mixture's experts").widens()
    }
}

impl Op for GroupedMatMul {
    /// The number of groups, the length of the sums, and the number of columns.
    type Geometry = [Dim; 3];

    /// `float64` has no vector kernel, so it multiplies by a gathered copy of the weights.
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        if let Self::Floats { transposed } = *self
            && inputs.dtype(0)? == DType::F64
        {
            let selected = |index| b.apply("Gather", &[&inputs.name(index), &inputs.name(2)]);
            let rows = b.apply("Unsqueeze", &[&inputs.name(0), &b.ints(&[1, 2])]);
            let product = MatMul::plain(b, &rows, &selected(1), [false, transposed]);
            let product = b.apply("Squeeze", &[&product, &b.ints(&[2])]);
            b.define(0, &if inputs.has(3) { b.apply("Add", &[&product, &selected(3)]) } else { product });
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<[Dim; 3]> {
        let dtype = cx.dtype_in(0, DType::is_float).and(cx.same_dtype(0, [BIAS]))?;
        cx.dtype_in(GROUPS, |dtype| matches!(dtype, DType::I32 | DType::I64))?;
        let ([rows, depth], [groups, first, second], [tokens, choices]) =
            (cx.shape_of_rank(0)?, cx.shape_of_rank(WEIGHTS)?, cx.shape_of_rank(GROUPS)?);
        let [own_depth, columns] = match self {
            Self::Floats { transposed } => {
                cx.same_dtype(0, [WEIGHTS])?;
                if *transposed { [second, first] } else { [first, second] }.map(Dim::clone)
            }
            Self::Blocks(BlockMatMul { format, .. }) => {
                format.check(cx, [WEIGHTS, SCALES, ZERO_POINTS], dtype, groups)?;
                [format.depth, format.columns].map(Dim::from)
            }
        };
        let depth = cx.require_equal(depth, own_depth, "the inner sizes of a matrix product must match")?;
        let rows = cx.require_equal(rows, tokens, "each row needs its groups")?;
        if cx.has(BIAS) {
            let [bias_groups, bias_columns] = cx.shape_of_rank(BIAS)?;
            cx.require_equal(bias_groups, groups, "each group needs a bias")?;
            cx.require_equal(bias_columns, &columns, "each column needs a bias")?;
        }
        cx.work(Dim::product([&rows, choices, &depth, &columns]) * 2);
        cx.output(0, dtype, [&rows, choices, &columns]);
        Ok([groups.clone(), depth, columns])
    }

    fn lower(&self, sizes: &[Dim; 3], cx: &mut Lower) -> Result<Lowered> {
        match *self {
            Self::Floats { transposed } => lower_floats(cx, sizes, transposed),
            Self::Blocks(product) => lower_blocks(cx, sizes, product),
        }
    }
}

fn lower_floats(cx: &mut Lower, sizes: &[Dim; 3], transposed: bool) -> Result<Lowered> {
    fn matrix(weights: TensorView<'_>, group: usize, transposed: bool) -> Result<Matrix<'_>> {
        let (first, second) = (weights.shape()[1], weights.shape()[2]);
        let own =
            Matrix::new(&weights.as_slice()?[group * first * second..][..first * second], first, second);
        Ok(if transposed { own.transposed() } else { own })
    }
    let gemm = Gemm::select(cx.target());
    cx.uses(gemm.id());
    let packed = cx.pack(&[WEIGHTS], (), |packing| {
        let weights = packing.input(WEIGHTS)?;
        pack_each(weights.shape()[0], |group| {
            Ok(gemm.pack(packing.executor(), matrix(weights.view(), group, transposed)?)?)
        })
    })?;
    by_group(cx, sizes, move |io, Batch { group, rows, products, epilogue }| {
        let columns = products.len() / rows.rows;
        let c = RowsMut::new(products, columns);
        match &packed {
            Some(packed) => gemm.multiply_packed(io.executor(), rows, &packed[group], c, &epilogue),
            None => gemm.multiply(
                io.executor(),
                &[],
                rows,
                matrix(io.input(WEIGHTS)?, group, transposed)?,
                c,
                &epilogue,
            ),
        }
        Ok(())
    })
}

fn lower_blocks(cx: &mut Lower, sizes: &[Dim; 3], product: BlockMatMul) -> Result<Lowered> {
    let gemm = BlockGemm::select(cx.target());
    cx.uses(gemm.id());
    let packed = cx.pack(&[WEIGHTS, SCALES, ZERO_POINTS], (), |packing| {
        let (codes, scales, zeros) =
            (packing.input(WEIGHTS)?, packing.input(SCALES)?, packing.optional(ZERO_POINTS)?);
        let (tensors, count) =
            ((codes.view(), scales.view(), zeros.as_ref().map(Tensor::view)), codes.shape()[0]);
        pack_each(count, |group| product.format.pack(gemm, packing.executor(), tensors, (group, count)))
    })?;
    by_group(cx, sizes, move |io, Batch { group, rows, products, epilogue }| {
        let weights = match &packed {
            Some(packed) => &packed[group],
            None => {
                let tensors = (io.input(WEIGHTS)?, io.input(SCALES)?, io.optional(ZERO_POINTS));
                &product.format.pack(gemm, io.executor(), tensors, (group, tensors.0.shape()[0]))?
            }
        };
        product.multiply((gemm, io.executor()), rows.data, weights, products, &epilogue);
        Ok(())
    })
}

fn pack_each<T>(groups: usize, pack: impl Fn(usize) -> Result<T>) -> Result<Vec<T>> {
    try_collect_results((0..groups).map(|group| check_cancelled().and_then(|()| pack(group))))
}

/// A kernel that gathers the rows of each group in use, has `multiply` compute their products, and scatters those.
fn by_group(
    cx: &mut Lower,
    sizes @ [_, depth, columns]: &[Dim; 3],
    multiply: impl Fn(&Io, Batch) -> Result<()> + Send + Sync + 'static,
) -> Result<Lowered> {
    let selections = Dim::product(cx.shape(GROUPS)?);
    let [gathered, products] = [depth, columns].map(|width| cx.scratch(DType::F32, width * &selections));
    let sizes = cx.params(sizes);
    cx.kernel(move |io| {
        let [groups, depth, columns] = std::array::from_fn(|i| io.params(sizes)[i] as usize);
        let (x, bias, y) = (io.read::<f32>(0)?, io.read_optional::<f32>(BIAS)?, io.write::<f32>(0)?);
        let choices = io.input(GROUPS)?.shape()[1];
        let mut by_group = try_collect(to_ints(io.input(GROUPS)?)?.into_iter().zip(0usize..))?;
        by_group.sort_unstable();
        let (gathered, products) = (io.scratch::<f32>(gathered)?, io.scratch::<f32>(products)?);
        for members in by_group.chunk_by(|a, b| a.0 == b.0) {
            check_cancelled()?;
            let group = members[0].0 as usize;
            ensure!(group < groups, InvalidInput, "group {} is not among the {groups}", members[0].0);
            for (row, (_, selection)) in members.iter().enumerate() {
                gathered[row * depth..][..depth].copy_from_slice(&x[selection / choices * depth..][..depth]);
            }
            let epilogue =
                Epilogue { bias: bias.map(|all| &all[group * columns..][..columns]), ..Epilogue::default() };
            let rows = Matrix::new(gathered, members.len(), depth);
            multiply(
                io,
                Batch { group, rows, products: &mut products[..members.len() * columns], epilogue },
            )?;
            for (product, (_, selection)) in products.chunks_exact(columns).zip(members) {
                y[selection * columns..][..columns].copy_from_slice(product);
            }
        }
        Ok(())
    })
}
