//! `sardonyx.MatMuls`: several products of one input with constant weights, which share their parallel region.

use std::sync::Arc;

use sardonyx_kernels::{BlockGemm, Gemm, Matrix, Normalize, RowsMut, Sibling};
use smallvec::SmallVec;

use super::{BlockMatMul, Epilogue, MatMul, Norm};
use crate::support::prelude::*;

/// The inputs of each member: its weights, bias, scales and zero points.
pub const MEMBER_INPUTS: usize = 4;

/// One of the products. Its epilogue has no matrices.
#[derive(Clone, Copy, Debug)]
pub enum Member {
    /// With `float32` weights of rank 2.
    Floats(MatMul),
    /// With weights in blocks.
    Blocks(BlockMatMul),
}

impl Member {
    fn epilogue(&self) -> Epilogue {
        match self {
            Self::Floats(op) => op.epilogue,
            Self::Blocks(op) => op.epilogue,
        }
    }

    /// Whether one kernel can compute both from one form of the input.
    pub fn goes_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Floats(_), Self::Floats(_)) => true,
            (Self::Blocks(a), Self::Blocks(b)) => {
                (a.rounds, a.format.block, a.format.bits) == (b.rounds, b.format.block, b.format.bits)
            }
            _ => false,
        }
    }
}

/// Products of the `float32` input 0, whose members' own inputs follow in turn. There is an output for each member.
#[derive(Clone, Debug)]
pub struct MatMuls {
    /// They must [go with](Member::goes_with) each other.
    pub members: Vec<Member>,
    /// Whether there are two, and only one output: the second's result, gated by the first's.
    pub is_gated: bool,
    /// What input 0 first goes through, along its last axis. Its optional scale and bias follow the members' inputs.
    pub norm: Option<Norm>,
}

/// The position of one of a member's inputs.
fn input(member: usize, which: usize) -> usize {
    1 + member * MEMBER_INPUTS + which
}

impl Internal for MatMuls {
    type Inputs = Vec<Name>;

    fn schema() -> Schema {
        Schema::new("MatMuls").stands_for("products of one input, such as Q, K and V, run as one")
    }
}

impl Op for MatMuls {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let (dtype, Some((depth, outer))) =
            (cx.dtype_in(0, |dtype| dtype == DType::F32)?, cx.shape(0)?.split_last())
        else {
            bail!(InvalidModel, "a factor cannot be a scalar")
        };
        let mut all_columns = Dim::ZERO;
        for (index, member) in self.members.iter().enumerate() {
            let columns = match member {
                Member::Floats(op) => {
                    cx.shape_of_rank::<2>(input(index, 0))?[usize::from(!op.transposed[1])].clone()
                }
                Member::Blocks(op) => op.format.columns.into(),
            };
            cx.output(if self.is_gated { 0 } else { index }, dtype, outer.iter().chain([&columns]));
            all_columns = all_columns + columns;
        }
        for index in [0, 1].map(|which| input(self.members.len(), which)) {
            if cx.has(index) {
                cx.same_dtype(0, [index])?;
                cx.require_equal(
                    Dim::product(cx.shape(index)?),
                    depth,
                    "a norm needs a value for each column",
                )?;
            }
        }
        cx.work(Dim::product(outer) * depth * all_columns * 2);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let (op, floats, blocks) = (self.clone(), Gemm::select(cx.target()), BlockGemm::select(cx.target()));
        cx.uses(if let Member::Floats(_) = self.members[0] { floats.id() } else { blocks.id() });
        let (mut matrices, mut quantized) = (Vec::new(), Vec::new());
        for (index, member) in self.members.iter().enumerate() {
            let own @ [weights, scales, zeros] = [0, 2, 3].map(|which| input(index, which));
            match member {
                Member::Floats(op) => matrices.extend(cx.pack(&[weights], (), |given| {
                    Ok(floats.pack(
                        given.executor(),
                        super::matmul::matrix(given.input(weights)?.view(), op.transposed[1])?,
                    )?)
                })?),
                Member::Blocks(op) => quantized.extend(cx.pack(&own, (), |given| {
                    let (codes, scales, zeros) =
                        (given.input(weights)?, given.input(scales)?, given.optional(zeros)?);
                    op.format.pack(
                        blocks,
                        given.executor(),
                        (codes.view(), scales.view(), zeros.as_ref().map(Tensor::view)),
                        (0, 1),
                    )
                })?),
            }
        }
        ensure!(
            matrices.len().max(quantized.len()) == self.members.len(),
            Internal,
            "the weights must be constants of one kind"
        );
        let (normalize, len) = (Normalize::select(cx.target()), Dim::product(cx.shape(0)?));
        let norm = self.norm.map(|norm| (norm, cx.scratch(DType::F32, len)));
        cx.reads_first(&*op.members);
        cx.reads_first(&*matrices);
        cx.reads_first(&*quantized);
        cx.kernel(move |io| {
            let (x, executor) = (io.input(0)?, io.executor());
            let (&depth, outer) = x.shape().split_last().unwrap_or((&1, &[]));
            let mut rows = x.as_slice()?;
            if let Some((Norm { rms, epsilon, .. }, scratch)) = norm {
                let [scale, bias] = [0, 1].map(|which| io.read_optional(input(op.members.len(), which)));
                let (scale, bias, normalised) = (scale?, bias?, io.scratch(scratch)?);
                let norm =
                    sardonyx_kernels::Norm { len: depth, rms, epsilon, scale, bias, ..Default::default() };
                normalize.normalize(executor, norm, Some(rows), normalised);
                rows = normalised;
            }
            let a = Matrix::new(rows, outer.iter().product(), depth);
            match op.members[0] {
                Member::Floats(_) => floats.multiply_siblings(executor, a, op.siblings(io, &matrices)?),
                Member::Blocks(first) => {
                    first.multiply_siblings((blocks, executor), a, op.siblings(io, &quantized)?)
                }
            }
            Ok(())
        })
    }
}

impl MatMuls {
    /// The products of one run.
    fn siblings<'a, 'w, W>(
        &self,
        io: &mut Io<'a>,
        weights: &'w [Arc<W>],
    ) -> Result<SmallVec<[Sibling<'w, W>; 3]>>
    where
        'a: 'w,
    {
        let (mut siblings, skipped) = (SmallVec::new(), usize::from(self.is_gated));
        let epilogue = |io: &Io<'a>, index: usize| -> Result<_> {
            Ok(self.members[index].epilogue().with_bias(io.read_optional(input(index, 1))?))
        };
        for index in skipped..self.members.len() {
            let output = io.output(index - skipped)?;
            let columns = output.shape()[output.shape().len() - 1];
            let mut sibling = Sibling::new(
                &*weights[index],
                RowsMut::new(output.into_slice()?, columns),
                epilogue(io, index)?,
            );
            if self.is_gated {
                sibling.gate = Some((&*weights[0], epilogue(io, 0)?));
            }
            siblings.push(sibling);
        }
        Ok(siblings)
    }
}
