//! `sardonyx.Chain`: several element-wise functions in one pass.

use sardonyx_kernels::{self as kernels, ChainInput, Elementwise, Link, Source};
use smallvec::SmallVec;

use super::integer::stored_type;
use crate::support::prelude::*;

/// The most functions in one chain.
pub const MOST_LINKS: usize = 16;

/// Functions of `float32` inputs of one rank, whose sizes are 1 or the output's; also quantising and dequantising.
#[derive(Clone, Debug)]
pub struct Chain {
    /// The functions.
    pub functions: kernels::Chain,
    /// The inputs of which only a part is read.
    pub parts: Option<Parts>,
}

/// Parts of inputs that are read where they lie. Each has the output's shape.
#[derive(Clone, Debug)]
pub struct Parts {
    /// The axis along which they are taken.
    pub axis: usize,
    /// Their size along it.
    pub length: usize,
    /// For each input, where its part starts on that axis, unless it is read whole.
    pub starts: Vec<Option<usize>>,
}

/// The output's axes as up to three runs, along each of which every input either varies or is broadcast.
pub struct Runs {
    sizes: [Dim; 3],
    varies: Vec<[bool; 3]>,
}

impl Runs {
    /// `None` if there would be more than three. The inputs have the output's rank.
    ///
    /// With `row_axis`, the innermost run must be just the axes from that one on.
    pub fn of(inputs: &[&[Dim]], output: &[Dim], row_axis: Option<usize>) -> Option<Self> {
        let (mut sizes, mut varies, mut run) = ([Dim::ONE; 3], vec![[true; 3]; inputs.len()], 3);
        for axis in (0..output.len()).rev().filter(|&axis| output[axis] != 1) {
            let own = inputs.iter().map(|shape| shape[axis] != 1);
            let ends_row = run == 2 && row_axis.is_some_and(|first| axis < first);
            if run == 3 || ends_row || !own.clone().eq(varies.iter().map(|varies| varies[run])) {
                run = usize::checked_sub(run, 1)?;
                varies.iter_mut().zip(own).for_each(|(varies, own)| varies[..=run].fill(own));
            }
            row_axis.is_none_or(|first| (axis >= first) == (run == 2)).then_some(())?;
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
    /// A chain that reads all its inputs whole.
    pub fn new(functions: kernels::Chain) -> Self {
        Self { functions, parts: None }
    }

    /// The parts, and where the one that is read of an input starts.
    fn part(&self, input: usize) -> Option<(&Parts, usize)> {
        let parts = self.parts.as_ref()?;
        Some((parts, (*parts.starts.get(input)?)?))
    }

    /// The shape of what is read of an input.
    fn shape_read(&self, cx: &mut Infer, input: usize) -> Result<Vec<Dim>> {
        let mut shape = cx.shape(input)?.to_vec();
        if let Some((&Parts { axis, length, .. }, start)) = self.part(input) {
            let size =
                shape.get_mut(axis).ok_or_else(|| error!(InvalidModel, "an input has no axis {axis}"))?;
            cx.require(size.ge(Dim::from(start) + Dim::from(length)), "a part must lie within its input")?;
            *size = length.into();
        }
        Ok(shape)
    }

    fn result_type(&self) -> DType {
        stored_type(if let Some(Link::Quantize(codes, _)) = self.functions.links().last() {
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
        let shapes =
            (0..cx.input_count()).map(|index| self.shape_read(cx, index)).collect::<Result<Vec<_>>>()?;
        let shapes = Vec::from_iter(shapes.iter().map(Vec::as_slice));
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
        let runs = Runs::of(&shapes, &output, self.parts.as_ref().map(|parts| parts.axis))
            .ok_or_else(|| error!(Unsupported, "it broadcasts too intricately"))?;
        for link in self.functions.links() {
            for source in link.sources() {
                let &Source::Input(index) = source else { continue };
                let wanted =
                    stored_type(if let Link::Dequantize(codes, _) = link { Some(*codes) } else { None });
                cx.dtype_in(index, |dtype| dtype == wanted)?;
                let may_broadcast = matches!(link, Link::Binary(..)) && self.part(index).is_none();
                let fits = may_broadcast || runs.varies[index] == [true; 3];
                ensure!(fits, Unsupported, "only a function of two operands can broadcast");
            }
        }
        cx.output(0, self.result_type(), output);
        Ok(runs)
    }

    fn lower(&self, runs: &Runs, cx: &mut Lower) -> Result<Lowered> {
        let (kernel, op, varies) = (Elementwise::select(cx.target()), self.clone(), runs.varies.clone());
        cx.uses(kernel.id());
        cx.reads_first(op.functions.links());
        cx.reads_first(&*varies);
        for index in
            (0..varies.len()).filter(|&index| varies[index] == [true; 3] && self.part(index).is_none())
        {
            if [cx.dtype(index)?, self.result_type()] == [DType::F32; 2] {
                cx.may_overwrite(index);
            }
        }
        let sizes = cx.params(&runs.sizes);
        cx.kernel(move |io| {
            let sizes = [0, 1, 2].map(|axis| io.params(sizes)[axis] as usize);
            let input = |(index, &varies)| match (io.optional(index), op.part(index)) {
                (Some(x), Some((parts, start))) => {
                    let (outer, size, inner) = around_axis(x.shape(), parts.axis);
                    let elements = start * inner..((outer - 1) * size + start + parts.length) * inner;
                    let bytes =
                        &x.as_bytes()[elements.start * x.dtype().size()..elements.end * x.dtype().size()];
                    ChainInput { bytes: Some(bytes), varies, stride: Some(size * inner) }
                }
                (x, _) => ChainInput { bytes: x.map(|x| x.as_bytes()), varies, stride: None },
            };
            let inputs: SmallVec<[_; MOST_LINKS]> = varies.iter().enumerate().map(input).collect();
            kernel.chain(io.executor(), &op.functions, sizes, &inputs, io.output(0)?.into_bytes());
            Ok(())
        })
    }
}
