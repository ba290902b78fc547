//! Scatter, ScatterElements and ScatterND.

use num_traits::{NumCast, ToPrimitive};

use super::addressing::Addressing;
use crate::support::indexed::{Places, in_blocks, output_from_input, scatter, scatter_with};
use crate::support::prelude::*;

/// How an update is combined with what is at its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants mirror the attribute")]
pub enum ScatterReduction {
    None,
    Add,
    Mul,
    Max,
    Min,
    Mean,
}

impl ScatterReduction {
    fn parse(attrs: &Attrs) -> Result<Self> {
        use ScatterReduction::*;
        attrs.choice(
            "reduction",
            &[("none", None), ("add", Add), ("mul", Mul), ("max", Max), ("min", Min), ("mean", Mean)],
        )
    }

    /// Half floats are moved as they are, but combined as `float32`.
    fn widen(self, inputs: &Operands, builder: &Builder) -> Result<()> {
        if self != Self::None && inputs.same_dtype(0, [2])?.is_half() {
            let [data, updates] = [0, 2].map(|index| builder.cast(&inputs.name(index), DType::F32));
            let wide = builder.like(inputs.node(), &[&data, &inputs.name(1), &updates]).out();
            builder.define(0, &builder.cast(&wide, inputs.dtype(0)?));
        }
        Ok(())
    }
}

/// Writes single elements at positions along an axis. Its geometry is that axis.
pub struct ScatterElements {
    axis: i64,
    /// How updates are combined.
    pub reduction: ScatterReduction,
}

impl ScatterElements {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { axis: attrs.or("axis", 0)?, reduction: ScatterReduction::parse(attrs)? })
    }
}

impl Op for ScatterElements {
    type Geometry = usize;

    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        self.reduction.widen(inputs, builder)
    }

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        cx.set(0, cx.tensor(0)?.without_content());
        let axis = resolve_axis(self.axis, cx.rank(0)?)?;
        check_updates(Addressing::Elements { axis }, cx).map(|()| axis)
    }

    fn lower(&self, &axis: &usize, cx: &mut Lower) -> Result<Lowered> {
        lower(Addressing::Elements { axis }, self.reduction, cx)
    }
}

/// Writes slices at tuples of coordinates.
pub struct ScatterND {
    /// How updates are combined.
    pub reduction: ScatterReduction,
}

impl ScatterND {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { reduction: ScatterReduction::parse(attrs)? })
    }
}

impl Op for ScatterND {
    type Geometry = ();

    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        self.reduction.widen(inputs, builder)
    }

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.set(0, cx.tensor(0)?.without_content());
        check_updates(Addressing::Tuples { batch_axes: 0 }, cx)
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        lower(Addressing::Tuples { batch_axes: 0 }, self.reduction, cx)
    }
}

fn check_updates(addressing: Addressing, cx: &mut Infer) -> Result<()> {
    cx.same_dtype(0, [2])?;
    let (named, updates) = (addressing.infer(cx)?, cx.shape(2)?);
    ensure!(named.len() == updates.len(), InvalidModel, "the updates must have rank {}", named.len());
    named
        .iter()
        .zip(updates)
        .try_for_each(|(a, b)| cx.require_equal(a, b, "the updates must match the indices").map(drop))
}

type Apply = fn(TensorView, TensorViewMut, usize, Places) -> Result<()>;

/// An [`Apply`] that sets each element `$old` to `$combined`.
macro_rules! combining {
    ($type:ty, |$old:ident, $new:ident| $combined:expr) => {
        |from, to, run, places| {
            scatter_with::<$type>(from.as_slice()?, to.into_slice()?, run, places, |place, &$new| {
                let $old = *place;
                *place = $combined;
            });
            Ok(())
        }
    };
}

fn for_numbers<T: Number + NumCast>(reduction: ScatterReduction) -> Apply {
    match reduction {
        ScatterReduction::None => scatter,
        ScatterReduction::Add => combining!(T, |a, b| a.plus(b)),
        ScatterReduction::Mul => combining!(T, |a, b| a.times(b)),
        ScatterReduction::Max => combining!(T, |a, b| a.larger(b)),
        ScatterReduction::Min => combining!(T, |a, b| a.smaller(b)),
        ScatterReduction::Mean => mean::<T>,
    }
}

fn for_complex<T: Real>(reduction: ScatterReduction) -> Apply
where
    [T; 2]: Element,
{
    match reduction {
        ScatterReduction::Add => combining!([T; 2], |a, b| [a[0] + b[0], a[1] + b[1]]),
        _ => combining!([T; 2], |a, b| [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]),
    }
}

/// The place of each run of updates and its number, sorted.
fn by_place(runs: usize, places: Places) -> Result<Vec<(usize, usize)>> {
    let mut all = try_with_capacity(runs)?;
    in_blocks(0, runs, places, &mut |done, places| all.extend(places.iter().copied().zip(done..)));
    all.sort_unstable();
    Ok(all)
}

fn mean<T: Number + NumCast>(from: TensorView, to: TensorViewMut, run: usize, places: Places) -> Result<()> {
    let (from, to) = (from.as_slice::<T>()?, to.into_slice::<T>()?);
    for runs in by_place(from.len().checked_div(run).unwrap_or(0), places)?.chunk_by(|a, b| a.0 == b.0) {
        let place = runs[0].0;
        for (offset, to) in to[place..place + run].iter_mut().enumerate() {
            let (values, count) =
                (runs.iter().map(|&(_, at)| from[at * run + offset]).chain([*to]), runs.len() + 1);
            *to = if T::DTYPE.is_float() {
                // Scaling by a power of two is exact, and keeps a sum of large values finite.
                let is_large = values.clone().any(|x| x.as_f64().abs() > 1e280);
                let scale = if is_large { count.next_power_of_two() as f64 } else { 1.0 };
                T::from_f64(values.map(|x| x.as_f64() / scale).sum::<f64>() / count as f64 * scale)
            } else {
                let sum: i128 = values.filter_map(|x| ToPrimitive::to_i128(&x)).sum();
                NumCast::from(sum.div_euclid(count as i128)).unwrap_or_default()
            };
        }
    }
    Ok(())
}

fn lower(addressing: Addressing, reduction: ScatterReduction, cx: &mut Lower) -> Result<Lowered> {
    use ScatterReduction::{Add, Max, Min, Mul};
    let apply: Apply = match (cx.dtype(0)?, reduction) {
        (_, ScatterReduction::None) => scatter,
        (DType::Bool, Add | Max) => combining!(bool, |a, b| a | b),
        (DType::Bool, Mul | Min) => combining!(bool, |a, b| a & b),
        (DType::C64, Add | Mul) => for_complex::<f32>(reduction),
        (DType::C128, Add | Mul) => for_complex::<f64>(reduction),
        (dtype, _) => by_number!(dtype, T => for_numbers::<T>(reduction)),
    };
    cx.may_overwrite(0);
    cx.kernel(move |io| {
        let (mut y, updates) = (output_from_input(io)?, io.input(2)?);
        addressing
            .resolve(y.shape(), io.input(1)?, &mut |run, places| apply(updates, y.reborrow(), run, places))
    })
}
