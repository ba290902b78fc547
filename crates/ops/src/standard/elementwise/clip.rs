//! Clip.

use sardonyx_kernels as kernels;

use super::{apply_vector, choose_vector};
use crate::support::broadcast::{Pacing, for_each_piece, map};
use crate::support::formulas::{map_extremes, scalar_value};
use crate::support::number::{is_number, is_real, scalar_input};
use crate::support::prelude::*;

/// `min(max(x, low), high)`. Its geometry is the bounds as `f32`, if they are constant floats; one that is
/// absent or NaN is infinite.
pub struct Clip {
    /// Before opset 11, the bounds were attributes.
    attributes: [Option<f32>; 2],
}

fn or_unbounded(low: Option<f32>, high: Option<f32>) -> (f32, f32) {
    let bound = |given: Option<f32>, default| given.filter(|bound| !bound.is_nan()).unwrap_or(default);
    (bound(low, f32::NEG_INFINITY), bound(high, f32::INFINITY))
}

impl Clip {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { attributes: [attrs.get("min")?, attrs.get("max")?] })
    }

    fn constant_bounds(&self, cx: &Infer) -> Option<(f32, f32)> {
        let bound = |index: usize| match cx.has(index) {
            true => cx.floats(index).ok()?.first().map(|&bound| Some(bound as f32)),
            false => Some(self.attributes[index - 1]),
        };
        Some(or_unbounded(bound(1)?, bound(2)?))
    }
}

fn clip_formula(cx: &Operands, x: Dim) -> Option<Dim> {
    let x = if cx.has(1) { x.max(scalar_value(cx, 1)?) } else { x };
    Some(if cx.has(2) { x.min(scalar_value(cx, 2)?) } else { x }).filter(Dim::is_valid)
}

impl Op for Clip {
    type Geometry = Option<(f32, f32)>;

    fn infer(&self, cx: &mut Infer) -> Result<Self::Geometry> {
        cx.dtype_in(0, if self.attributes == [None; 2] { is_number } else { is_real })?;
        let (dtype, inputs) = (cx.same_dtype(0, [1, 2])?, **cx);
        cx.set(0, cx.tensor(0)?.without_content());
        cx.shape(0)?;
        for index in [1, 2].into_iter().filter(|&index| inputs.has(index)) {
            cx.require(Dim::product(cx.shape(index)?).equals(1), "a bound must be one number")?;
        }
        let clip = |x| clip_formula(&inputs, x);
        if let Some(values) = cx.values(0).and_then(|values| values.into_iter().map(clip).collect()) {
            cx.set_values(0, values);
        }
        map_extremes(cx, 0, dtype, true, &clip);
        Ok(self.constant_bounds(cx).filter(|_| dtype.is_float()))
    }

    fn lower(&self, bounds: &Self::Geometry, cx: &mut Lower) -> Result<Lowered> {
        let (dtype, bounds, attributes) = (cx.dtype(0)?, *bounds, self.attributes);
        if dtype != DType::F32 {
            return by_number!(dtype, T => cx.kernel(move |io| clip::<T>(io, attributes)));
        }
        let kernel = choose_vector(cx);
        cx.kernel(move |io| {
            let (low, high) = match bounds {
                Some(bounds) => bounds,
                None => or_unbounded(scalar_input(io, 1)?, scalar_input(io, 2)?),
            };
            apply_vector(io, kernel, kernels::Unary::Clip { low, high })
        })
    }
}

fn clip<T: Number>(io: &mut Io, attributes: [Option<f32>; 2]) -> Result<()> {
    let [low, high] = attributes.map(|bound| bound.map(|bound| T::from_f64(bound.into())));
    let low = scalar_input(io, 1)?.or(low).unwrap_or(T::from_f64(f64::NEG_INFINITY));
    let high = scalar_input(io, 2)?.or(high).unwrap_or(T::from_f64(f64::INFINITY));
    let clip = |x: T| {
        let x = if x < low { low } else { x };
        if x > high { high } else { x }
    };
    for_each_piece(io, 1, Pacing::CHEAP, &|x, y| map(x, y, clip))
}
