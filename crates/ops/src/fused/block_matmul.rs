//! `sardonyx.BlockMatMul`: the product of floats and block-quantised weights.

use sardonyx_cpu::Executor;
use sardonyx_ir::model::Node;
use sardonyx_kernels::{BlockGemm, BlockWeights, BlockZeroPoints, Matrix, PackedBlocks, RowsMut, Sibling};

use super::epilogue::{Epilogue, FIRST_OWN_INPUT, ProductInputs};
use crate::support::prelude::*;

const SCALES: usize = FIRST_OWN_INPUT;
const ZERO_POINTS: usize = SCALES + 1;

inputs! {
    /// What a [`BlockMatMul`] reads.
    pub struct BlockInputs {
        /// The right factor is the codes.
        product: ProductInputs = 0,
        /// One for each block of each column.
        scales: Name = SCALES,
        /// Optionally, the blocks' zero points, as floats or packed like the codes.
        zero_points: Name = ZERO_POINTS,
    }
}

/// The layout of weights as in `com.microsoft.MatMulNBits`: each column's codes in turn, in whole blocks.
#[derive(Clone, Copy, Debug)]
pub struct BlockFormat {
    /// The length of the sums.
    pub depth: usize,
    /// The number of columns.
    pub columns: usize,
    /// The bits of a code.
    pub bits: usize,
    /// The codes that share a scale.
    pub block: usize,
}

impl BlockFormat {
    /// Reads and checks the attributes.
    pub fn parse(attrs: &Attrs) -> Result<Self> {
        let (bits, block) = (attrs.or("bits", 4)?, attrs.require("block_size")?);
        Self { depth: attrs.require("K")?, columns: attrs.require("N")?, bits, block }.validated()
    }

    /// This format, if it is one that weights can have.
    pub fn validated(self) -> Result<Self> {
        let Self { bits, block, .. } = self;
        ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "codes of {bits} bits are not supported");
        let is_valid = block.is_power_of_two() && (16..=1 << 20).contains(&block);
        ensure!(is_valid, InvalidModel, "block_size is {block}, not a power of two of at least 16");
        Ok(self)
    }

    /// The blocks of a column.
    pub fn blocks(&self) -> Dim {
        Dim::from(self.depth).ceil_div(self.block)
    }

    /// The bytes that `codes` packed codes take.
    pub fn bytes(&self, codes: &Dim) -> Dim {
        codes.ceil_div(8 / self.bits)
    }

    /// Checks the inputs that hold the codes, scales and optional zero points of `count` matrices.
    pub(super) fn check(&self, cx: &mut Infer, inputs: [usize; 3], dtype: DType, count: &Dim) -> Result<()> {
        let blocks = self.blocks();
        let zeros_are_packed = cx.has(inputs[2]) && cx.dtype(inputs[2])? == DType::U8;
        let zeros = if zeros_are_packed { (DType::U8, self.bytes(&blocks)) } else { (dtype, blocks.clone()) };
        let codes = (DType::U8, self.bytes(&(&blocks * Dim::from(self.block))));
        for (index, (wanted, per_column)) in inputs.into_iter().zip([codes, (dtype, blocks), zeros]) {
            if index != inputs[2] || cx.has(index) {
                cx.dtype_in(index, |own| own == wanted)?;
                let reason = format!("the size of `{}` must agree with K, N and block_size", cx.name(index));
                let len = per_column * Dim::from(self.columns) * count;
                cx.require_equal(Dim::product(cx.shape(index)?), len, reason)?;
            }
        }
        Ok(())
    }

    /// Packs matrix `index` of the `count` that the tensors hold.
    pub(super) fn pack(
        &self,
        gemm: BlockGemm,
        executor: &Executor,
        (codes, scales, zeros): (TensorView, TensorView, Option<TensorView>),
        (index, count): (usize, usize),
    ) -> Result<PackedBlocks> {
        fn part<T>(all: &[T], index: usize, count: usize) -> &[T] {
            &all[all.len() / count * index..][..all.len() / count]
        }
        let zero_points = match zeros {
            None => BlockZeroPoints::Middle,
            Some(zeros) if zeros.dtype() == DType::U8 => {
                BlockZeroPoints::Codes(part(zeros.as_bytes(), index, count))
            }
            Some(zeros) => BlockZeroPoints::Float(part(zeros.as_slice()?, index, count)),
        };
        let Self { depth, columns, bits, block } = *self;
        let (codes, scales) = (part(codes.as_bytes(), index, count), part(scales.as_slice()?, index, count));
        let packed =
            gemm.pack(executor, &BlockWeights { depth, columns, bits, block, codes, scales, zero_points })?;
        sardonyx_ir::check_cancelled().map(|()| packed)
    }
}

/// The last axis of input 0 times the weights whose codes are input 1.
#[derive(Clone, Copy, Debug)]
pub struct BlockMatMul {
    /// The layout of the weights.
    pub format: BlockFormat,
    /// Whether the model allows input 0 to be rounded to 8 bits.
    pub rounds: bool,
    /// What is done to the sums.
    pub epilogue: Epilogue,
}

impl BlockMatMul {
    /// A product with no epilogue, as precise as the `accuracy_level` of the model's `node` asks.
    pub(crate) fn for_node(node: &Node, format: BlockFormat) -> Result<Self> {
        ensure!(format.bits != 2, Unsupported, "there is no kernel for codes of 2 bits");
        let rounds = node.attribute("accuracy_level") == Some(&4.into());
        Ok(Self { format, rounds, epilogue: Epilogue::NOTHING })
    }

    /// Computes `output = epilogue(a·b)`, for as many rows as `output` has.
    pub(super) fn multiply(
        &self,
        (gemm, executor): (BlockGemm, &Executor),
        a: &[f32],
        b: &PackedBlocks,
        output: &mut [f32],
        epilogue: &sardonyx_kernels::Epilogue,
    ) {
        let BlockFormat { depth, columns, .. } = self.format;
        let a = Matrix::new(a, output.len() / columns, depth);
        self.multiply_siblings(
            (gemm, executor),
            a,
            [Sibling::new(b, RowsMut::new(output, columns), *epilogue)],
        );
    }

    /// Computes several products of `a`, as precisely as this one is to be.
    pub(super) fn multiply_siblings<'a>(
        &self,
        (gemm, executor): (BlockGemm, &Executor),
        a: Matrix,
        siblings: impl IntoIterator<Item = Sibling<'a, PackedBlocks>>,
    ) {
        if self.rounds {
            gemm.multiply_rounded(executor, a, siblings)
        } else {
            gemm.multiply(executor, a, siblings)
        }
    }
}

impl Internal for BlockMatMul {
    type Inputs = BlockInputs;

    fn schema() -> Schema {
        Schema::new("BlockMatMul").stands_for("a product with weights that are quantised in blocks").widens()
    }
}

impl Op for BlockMatMul {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let (format, dtype) = (self.format, cx.dtype_in(0, |dtype| dtype == DType::F32 || dtype.is_half())?);
        format.check(cx, [1, SCALES, ZERO_POINTS], dtype, &Dim::ONE)?;
        let Some((depth, outer)) = cx.shape(0)?.split_last() else {
            bail!(InvalidModel, "a factor cannot be a scalar")
        };
        let depth =
            cx.require_equal(depth, format.depth, "the inner sizes of a matrix product must match")?;
        let shape = [outer, &[format.columns.into()]].concat();
        cx.work(Dim::product(&shape) * depth * 2);
        self.epilogue.infer(cx, dtype, &shape)
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let (op, gemm) = (*self, BlockGemm::select(cx.target()));
        cx.uses(gemm.id());
        let packed = cx.pack(&[1, SCALES, ZERO_POINTS], (), |weights| {
            let (codes, scales, zeros) =
                (weights.input(1)?, weights.input(SCALES)?, weights.optional(ZERO_POINTS)?);
            let tensors = (codes.view(), scales.view(), zeros.as_ref().map(Tensor::view));
            op.format.pack(gemm, weights.executor(), tensors, (0, 1))
        })?;
        cx.kernel(move |io| {
            let executor = io.executor();
            let b = match &packed {
                Some(packed) => &**packed,
                None => {
                    let tensors = (io.input(1)?, io.input(SCALES)?, io.optional(ZERO_POINTS));
                    &op.format.pack(gemm, executor, tensors, (0, 1))?
                }
            };
            let epilogue = op.epilogue.bind(io, op.format.columns)?;
            op.multiply((gemm, executor), io.read(0)?, b, io.write(0)?, &epilogue);
            Ok(())
        })
    }
}
