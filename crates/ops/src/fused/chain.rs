//! `sardonyx.Chain`: several element-wise functions in one pass.

use sardonyx_kernels::{self as kernels, ChainInput, Elementwise, Link, Source};
use smallvec::SmallVec;

use super::integer::stored_type;
use crate::support::prelude::*;

/// The most functions in one chain.
pub const MOST_LINKS: usize = 16;

/// Functions of `float32` inputs of one rank, whose sizes are 1 or the output's; also quantising and dequantising.
#[derive(Debug)]
pub struct Chain(pub kernels::Chain);

/// The output's axes as up to three runs, along each of which every input either varies or is broadcast.
pub struct Runs {
    sizes: [Dim; 3],
    varies: Vec<[bool; 3]>,
}

impl Runs {
    /// `None` if there would be more than three. The inputs have the output's rank.
    pub fn of(inputs: &[&[Dim]], output: &[Dim]) -> Option<Self> {
        let (mut sizes, mut varies, mut run) = ([Dim::ONE; 3], vec![[true; 3]; inputs.len()], 3);
        for axis in (0..output.len()).rev().filter(|&axis| output[axis] != 1) {
            let own = inputs.iter().map(|shape| shape[axis] != 1);
            if run == 3 || !own.clone().eq(varies.iter().map(|varies| varies[run])) {
                run = usize::checked_sub(run, 1)?;
                varies.iter_mut().zip(own).for_each(|(varies, own)| varies[..=run].fill(own));
            }
            sizes[run] = &sizes[run] * &output[axis];
        }
        Some(Self { sizes, varies })
    }

    /// The length of the innermost run.
    pub fn width(&self) -> &Dim {
        &self.sizes[2]
    }
}

impl Chain {
    fn result_type(&self) -> DType {
        stored_type(if let Some(Link::Quantize(codes, _)) = self.0.links().last() {
            Some(*codes)
        } else {
            None
        })
    }
}

impl Internal for Chain {
    type Inputs = Vec<Name>;

    fn schema() -> Schema {
        Schema::new("Chain").stands_for("element-wise nodes, run in one pass")
    }
}

impl Op for Chain {
    type Geometry = Runs;

    fn infer(&self, cx: &mut Infer) -> Result<Runs> {
        let shapes = (0..cx.input_count()).map(|index| cx.shape(index)).collect::<Result<Vec<_>>>()?;
        let mut output = vec![Dim::ONE; shapes[0].len()];
        for shape in &shapes {
            ensure!(shape.len() == output.len(), InvalidModel, "the inputs must have one rank");
            for (size, own) in output.iter_mut().zip(*shape).filter(|(_, own)| **own != 1) {
                *size = if *size == 1 {
                    own.clone()
                } else {
                    cx.require_equal(&*size, own, "the inputs must match")?
                };
            }
        }
        let runs =
            Runs::of(&shapes, &output).ok_or_else(|| error!(Unsupported, "it broadcasts too intricately"))?;
        for link in self.0.links() {
            for source in link.sources() {
                let &Source::Input(index) = source else { continue };
                let wanted =
                    stored_type(if let Link::Dequantize(codes, _) = link { Some(*codes) } else { None });
                cx.dtype_in(index, |dtype| dtype == wanted)?;
                let fits = matches!(link, Link::Binary(..)) || runs.varies[index] == [true; 3];
                ensure!(fits, Unsupported, "only a function of two operands can broadcast");
            }
        }
        cx.output(0, self.result_type(), output);
        Ok(runs)
    }

    fn lower(&self, runs: &Runs, cx: &mut Lower) -> Result<Lowered> {
        let (kernel, chain, varies) = (Elementwise::select(cx.target()), self.0.clone(), runs.varies.clone());
        cx.uses(kernel.id());
        for index in (0..varies.len()).filter(|&index| varies[index] == [true; 3]) {
            if [cx.dtype(index)?, self.result_type()] == [DType::F32; 2] {
                cx.may_overwrite(index);
            }
        }
        let sizes = cx.params(&runs.sizes);
        cx.kernel(move |io| {
            let input =
                |(index, &varies)| ChainInput { bytes: io.optional(index).map(|x| x.as_bytes()), varies };
            let inputs: SmallVec<[_; MOST_LINKS]> = varies.iter().enumerate().map(input).collect();
            let sizes = [0, 1, 2].map(|axis| io.params(sizes)[axis] as usize);
            kernel.chain(io.executor(), &chain, sizes, &inputs, io.output(0)?.into_bytes());
            Ok(())
        })
    }
}
