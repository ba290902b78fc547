//! Pad and CenterCropPad.

use sardonyx_cpu::Executor;
use smallvec::SmallVec;

use crate::support::indexed::{position_grain, row_pieces};
use crate::support::prelude::*;

/// What padding holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PadMode {
    /// The third input, or zero.
    Constant,
    /// The mirror image, without the edge.
    Reflect,
    /// The nearest element.
    Edge,
    /// The other end of the axis.
    Wrap,
}

/// Adds or removes positions at the ends of axes. Its geometry is the change at each end of every axis.
pub struct Pad {
    /// What the padding holds.
    pub mode: PadMode,
    /// The pads and the value, which are attributes before opset 11.
    attributes: Option<(Vec<i64>, f32)>,
}

impl Pad {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        use PadMode::*;
        let mode = attrs.choice(
            "mode",
            &[("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)],
        )?;
        let pads = if attrs.opset() < 2 { "paddings" } else { "pads" };
        let read = || -> Result<_> { Ok((attrs.require(pads)?, attrs.or("value", 0.0)?)) };
        Ok(Self { mode, attributes: (attrs.opset() < 11).then(read).transpose()? })
    }
}

impl Op for Pad {
    type Geometry = Vec<[Dim; 2]>;

    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        if let Some((pads, value)) = &self.attributes {
            let value = if value.to_bits() == 0 {
                Name::default()
            } else {
                builder.scalar((*value).into(), inputs.dtype(0)?)
            };
            let pad = builder.op("Pad", &[&inputs.name(0), &builder.ints(pads), &value]);
            builder.define(0, &pad.attrs_of(inputs.node(), &["mode"]).out());
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<Self::Geometry> {
        let dtype = cx.same_dtype(0, [2])?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        let shape = cx.shape(0)?;
        let axes =
            if cx.has(3) { resolve_axes(&cx.ints(3)?, shape.len())? } else { (0..shape.len()).collect() };
        cx.release(3);
        let given = cx.dims(1)?;
        ensure!(
            given.len() == 2 * axes.len(),
            InvalidModel,
            "there are {} pads for {} axes",
            given.len(),
            axes.len()
        );
        if cx.has(2) {
            cx.require(Dim::product(cx.shape(2)?).le(1), "the padding value must be a single element")?;
        }
        let mut pads = vec![[Dim::ZERO; 2]; shape.len()];
        for (index, &axis) in axes.iter().enumerate() {
            pads[axis] = [given[index].clone(), given[index + axes.len()].clone()];
        }
        let padded: Vec<Dim> =
            shape.iter().zip(&pads).map(|(size, [begin, end])| size + begin + end).collect();
        padded
            .iter()
            .try_for_each(|size| cx.require(size.ge(0), "padding cannot remove more than an axis has"))?;
        cx.output(0, dtype, padded);
        Ok(pads)
    }

    fn lower(&self, pads: &Self::Geometry, cx: &mut Lower) -> Result<Lowered> {
        lower_pad(self.mode, pads, cx)
    }
}

/// Crops or pads with zeros to a shape, keeping the centre. Its geometry is like [`Pad`]'s.
pub struct CenterCropPad {
    axes: Option<Vec<i64>>,
}

impl CenterCropPad {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { axes: attrs.get("axes")? })
    }
}

impl Op for CenterCropPad {
    type Geometry = Vec<[Dim; 2]>;

    fn infer(&self, cx: &mut Infer) -> Result<Self::Geometry> {
        let (dtype, mut shape) = (cx.dtype(0)?, cx.shape(0)?.to_vec());
        let rank = shape.len();
        let axes =
            self.axes.as_ref().map_or_else(|| Ok((0..rank).collect()), |axes| resolve_axes(axes, rank))?;
        let sizes = cx.dims(1)?;
        ensure!(
            sizes.len() == axes.len(),
            InvalidModel,
            "there are {} sizes for {} axes",
            sizes.len(),
            axes.len()
        );
        let mut pads = vec![[Dim::ZERO; 2]; rank];
        for (axis, size) in axes.into_iter().zip(sizes) {
            cx.require(size.ge(0), "a size cannot be negative")?;
            let change = &size - &shape[axis];
            pads[axis] = [change.trunc_div(2), &change - change.trunc_div(2)];
            shape[axis] = size;
        }
        cx.output(0, dtype, shape);
        Ok(pads)
    }

    fn lower(&self, pads: &Self::Geometry, cx: &mut Lower) -> Result<Lowered> {
        lower_pad(PadMode::Constant, pads, cx)
    }
}

/// One axis of a run. Cropping comes first, and padding extends what is kept.
#[derive(Clone, Copy)]
struct Axis {
    input: usize,
    output: usize,
    skipped: usize,
    kept: usize,
    before: usize,
}

impl Axis {
    fn new(input: usize, output: usize, begin: i64, end: i64) -> Self {
        let removed = |pad: i64| pad.min(0).unsigned_abs() as usize;
        let skipped = removed(begin).min(input);
        let kept = (input - skipped).saturating_sub(removed(end));
        Self { input, output, skipped, kept, before: (begin.max(0) as usize).min(output) }
    }

    /// The input position for an output position, unless that holds the constant.
    fn source(&self, mode: PadMode, position: usize) -> Option<usize> {
        let (at, kept) = (position as isize - self.before as isize, self.kept as isize);
        let at = match mode {
            _ if (0..kept).contains(&at) => at,
            PadMode::Constant => return None,
            PadMode::Edge => at.clamp(0, kept - 1),
            PadMode::Wrap => at.rem_euclid(kept),
            PadMode::Reflect => {
                let period = (2 * kept - 2).max(1);
                at.rem_euclid(period).min((-at).rem_euclid(period))
            }
        };
        Some(self.skipped + at as usize)
    }
}

fn lower_pad(mode: PadMode, pads: &[[Dim; 2]], cx: &mut Lower) -> Result<Lowered> {
    let is_padded = |pads: &[Dim; 2]| !pads.iter().all(|pad| cx.holds(&pad.equals(0)));
    let Some(last) = pads.iter().rposition(is_padded) else { return Ok(Lowered::Alias(0)) };
    let pads = cx.params(pads[..=last].iter().flatten());
    cx.kernel(move |io| {
        let (x, y) = (io.input(0)?, io.output(0)?);
        let sizes = x.shape().iter().zip(y.shape()).zip(io.params(pads).chunks(2));
        let mut axes: SmallVec<[Axis; 6]> = sizes.map(|((&x, &y), pads)| Axis::new(x, y, pads[0], pads[1])).collect();
        // Trailing axes that are unchanged move as one, also when only the run tells that they are.
        while axes.len() > 1 && axes.last().is_some_and(|axis| axis.kept == axis.input && axis.kept == axis.output) {
            axes.pop();
        }
        let has_source = mode == PadMode::Constant || y.is_empty() || axes.iter().all(|axis| axis.kept > 0);
        ensure!(has_source, InvalidInput, "an empty axis can be padded only with a constant");
        let inner = y.shape()[axes.len()..].iter().product();
        by_size!(x.dtype(), T => {
            let value = io.optional(2).map(|value| value.items::<T>()).transpose()?.and_then(<[T]>::first);
            pad::<T>(io.executor(), mode, &axes, inner, x.items()?, &value.cloned().unwrap_or_default(), y.into_items()?);
        });
        Ok(())
    })
}

/// The input row for an output row, unless that holds only the constant.
fn source_row(mode: PadMode, outer: &[Axis], mut row: usize) -> Option<usize> {
    let (mut source, mut stride) = (0, 1);
    for axis in outer.iter().rev() {
        source += stride * axis.source(mode, row % axis.output)?;
        (row, stride) = (row / axis.output, stride * axis.input);
    }
    Some(source)
}

/// Pads `axes`, each of whose last positions holds `inner` elements.
fn pad<T: Item>(
    executor: &Executor,
    mode: PadMode,
    axes: &[Axis],
    inner: usize,
    x: &[T],
    value: &T,
    y: &mut [T],
) {
    let Some((axis, outer)) = axes.split_last() else { return };
    let (x_row, y_row) = (axis.input * inner, axis.output * inner);
    executor.parallel_chunks("pad", y, inner, position_grain(axis.output, y_row), |first, y| {
        for (row, positions, y) in row_pieces(first, y, [axis.output, inner]) {
            let Some(source) = source_row(mode, outer, row) else {
                y.fill(value.clone());
                continue;
            };
            let x = &x[source * x_row..][..x_row];
            let [middle, after] =
                [axis.before, axis.before + axis.kept].map(|at| at.clamp(positions.start, positions.end));
            let place = |position: usize| (position - positions.start) * inner;
            if middle < after {
                let kept = &x[(axis.skipped + middle - axis.before) * inner..][..(after - middle) * inner];
                y[place(middle)..place(after)].clone_from_slice(kept);
            }
            if mode == PadMode::Constant {
                y[..place(middle)].fill(value.clone());
                y[place(after)..].fill(value.clone());
                continue;
            }
            for position in (positions.start..middle).chain(after..positions.end) {
                let source = axis.source(mode, position).unwrap_or_default();
                y[place(position)..][..inner].clone_from_slice(&x[source * inner..][..inner]);
            }
        }
    });
}
