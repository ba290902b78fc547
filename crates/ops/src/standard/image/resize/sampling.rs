//! Where in the input each output position lies, and how it is computed from its neighbours there.

use std::ops::Range;

use crate::support::prelude::*;

/// How a value between positions is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpolation {
    /// From one neighbour.
    Nearest(Rounding),
    /// From two.
    Linear,
    /// From four, by the cubic with this coefficient.
    Cubic(f32),
}

/// Which neighbour is the nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants mirror `nearest_mode`")]
pub enum Rounding {
    PreferFloor,
    PreferCeil,
    Floor,
    Ceil,
    /// Down when enlarging and up when shrinking, as before opset 11.
    ByScale,
}

/// How output positions map to input positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants mirror `coordinate_transformation_mode`")]
pub enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PyTorchHalfPixel,
    HalfPixelForNearest,
    AlignCorners,
    Asymmetric,
    CropAndResize,
}

/// All that says how an output position is computed from the input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// How a value between positions is made.
    pub interpolation: Interpolation,
    /// How output positions map to input positions.
    pub coordinates: Coordinates,
    /// Whether shrinking widens the filter.
    pub antialias: bool,
    /// Whether neighbours beyond the edge are left out, rather than read from the edge.
    pub exclude_outside: bool,
    /// The value outside the input, when cropping.
    pub extrapolation: f32,
}

/// One axis of a run.
#[derive(Clone, Copy)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub scale: f64,
    /// The part of the input that is used when cropping, as fractions.
    pub region: [f64; 2],
}

impl Axis {
    pub fn new(input: usize, output: usize, scale: Option<f32>) -> Self {
        Self {
            input,
            output,
            scale: scale.map_or(output as f64 / input as f64, f64::from),
            region: [0.0, 1.0],
        }
    }

    pub fn is_unchanged(&self) -> bool {
        self.input == self.output && self.scale == 1.0 && self.region == [0.0, 1.0]
    }
}

/// The weight of a neighbour at `distance` in cubic convolution with coefficient `a`.
pub fn cubic_weight(a: f64, distance: f64) -> f64 {
    match distance.abs() {
        x if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        x if x < 2.0 => ((a * x - 5.0 * a) * x + 8.0 * a) * x - 4.0 * a,
        _ => 0.0,
    }
}

impl Sampling {
    /// `is_old` says that the operator has only the `mode` attribute.
    pub(super) fn parse(attrs: &Attrs, is_old: bool) -> Result<Self> {
        use {Coordinates::*, Interpolation::*, Rounding::*};
        let roundings = [
            ("round_prefer_floor", PreferFloor),
            ("round_prefer_ceil", PreferCeil),
            ("floor", Floor),
            ("ceil", Ceil),
        ];
        let nearest = Nearest(if is_old { ByScale } else { attrs.choice("nearest_mode", &roundings)? });
        let cubic = Cubic(attrs.or("cubic_coeff_a", -0.75)?);
        let coordinates = [
            ("half_pixel", HalfPixel),
            ("half_pixel_symmetric", HalfPixelSymmetric),
            ("pytorch_half_pixel", PyTorchHalfPixel),
            ("tf_half_pixel_for_nn", HalfPixelForNearest),
            ("align_corners", AlignCorners),
            ("asymmetric", Asymmetric),
            ("tf_crop_and_resize", CropAndResize),
        ];
        Ok(Self {
            interpolation: attrs.choice(
                "mode",
                &[("nearest", nearest), ("linear", Linear), ("bilinear", Linear), ("cubic", cubic)],
            )?,
            coordinates: if is_old {
                Asymmetric
            } else {
                attrs.choice("coordinate_transformation_mode", &coordinates)?
            },
            antialias: attrs.or("antialias", false)?,
            exclude_outside: attrs.or("exclude_outside", false)?,
            extrapolation: attrs.or("extrapolation_value", 0.0)?,
        })
    }

    /// Whether every element of the output is one of the input.
    pub fn only_copies(&self) -> bool {
        matches!(self.interpolation, Interpolation::Nearest(_))
            && self.coordinates != Coordinates::CropAndResize
    }

    /// Where `position` lies in the input, computed in `F`.
    fn source<F: Real>(&self, axis: &Axis, position: usize) -> F {
        let [x, input, output, scale, start, end, half, one] = [
            position as f64,
            axis.input as f64,
            axis.output as f64,
            axis.scale,
            axis.region[0],
            axis.region[1],
            0.5,
            1.0,
        ]
        .map(F::from_f64);
        let (centred, is_single) = ((x + half) / scale, axis.output == 1);
        match self.coordinates {
            Coordinates::PyTorchHalfPixel | Coordinates::AlignCorners if is_single => F::zero(),
            Coordinates::HalfPixel | Coordinates::PyTorchHalfPixel => centred - half,
            Coordinates::HalfPixelSymmetric => {
                input * half * (one - output / (scale * input)) + centred - half
            }
            Coordinates::HalfPixelForNearest => centred,
            Coordinates::AlignCorners => x * (input - one) / (output - one),
            Coordinates::Asymmetric => x / scale,
            Coordinates::CropAndResize if is_single => half * (start + end) * (input - one),
            Coordinates::CropAndResize => {
                start * (input - one) + x * (end - start) * (input - one) / (output - one)
            }
        }
    }

    /// The nearest input position. Ties fall as they do in the frameworks, which compute in `float32`.
    pub(super) fn nearest(&self, axis: &Axis, position: usize) -> usize {
        if axis.is_unchanged() {
            return position;
        }
        let x: f32 = self.source(axis, position);
        let rounded = match self.interpolation {
            Interpolation::Nearest(Rounding::PreferFloor) if x.fract() == 0.5 => x.floor(),
            Interpolation::Nearest(Rounding::ByScale) if axis.scale < 1.0 => x.ceil(),
            Interpolation::Nearest(Rounding::Floor | Rounding::ByScale) => x.floor(),
            Interpolation::Nearest(Rounding::Ceil) => x.ceil(),
            _ => x.round(),
        };
        (rounded as usize).min(axis.input - 1)
    }

    /// How far from a point its neighbours count, in input positions; `None` if only the nearest does.
    fn reach(&self, axis: &Axis) -> Option<f64> {
        let radius = match self.interpolation {
            Interpolation::Linear if !axis.is_unchanged() => 1.0,
            Interpolation::Cubic(_) if !axis.is_unchanged() => 2.0,
            _ => return None,
        };
        Some(radius / self.squeeze(axis))
    }

    /// What distances are multiplied by, so that shrinking averages over more neighbours.
    fn squeeze(&self, axis: &Axis) -> f64 {
        if self.antialias { axis.scale.min(1.0) } else { 1.0 }
    }

    /// The most weights that an output position on this axis has.
    pub(super) fn most_weights(&self, axis: &Axis) -> usize {
        self.reach(axis).map_or(1, |reach| ((2.0 * reach) as usize).saturating_add(2).min(axis.input).max(1))
    }

    /// Gives the input positions that make an output position, and writes their weights over the zeros in `weights`.
    /// There are none for a position that is cropped from outside the input.
    pub(super) fn weigh(&self, axis: &Axis, position: usize, weights: &mut [f64]) -> Range<usize> {
        let (x, last) = (self.source::<f64>(axis, position), axis.input as i64 - 1);
        // The region is usually given in `float32`, whose rounding must not push an edge outside.
        let slack = last as f64 * f64::from(f32::EPSILON);
        if self.coordinates == Coordinates::CropAndResize && !(-slack..=last as f64 + slack).contains(&x) {
            return 0..0;
        }
        let Some(reach) = self.reach(axis) else {
            let nearest = self.nearest(axis, position);
            weights[0] = 1.0;
            return nearest..nearest + 1;
        };
        let (low, high) = ((x - reach).floor() as i64 + 1, (x + reach).floor() as i64);
        let (first, squeeze) = (low.clamp(0, last), self.squeeze(axis));
        let len = (high.clamp(first, last) - first) as usize + 1;
        let weights = &mut weights[..len];
        for neighbour in (low..=high).filter(|at| !self.exclude_outside || (0..=last).contains(at)) {
            let distance = (neighbour as f64 - x) * squeeze;
            weights[(neighbour.clamp(0, last) - first) as usize] += match self.interpolation {
                Interpolation::Cubic(a) => cubic_weight(a.into(), distance),
                _ => (1.0 - distance.abs()).max(0.0),
            };
        }
        let total: f64 = weights.iter().sum();
        if (self.antialias || self.exclude_outside) && total != 0.0 {
            weights.iter_mut().for_each(|weight| *weight /= total);
        }
        first as usize..first as usize + len
    }
}

/// The output positions of one axis after the other.
pub(super) fn output_positions(axes: &[Axis]) -> impl Iterator<Item = (&Axis, usize)> {
    axes.iter().flat_map(|axis| (0..axis.output).map(move |position| (axis, position)))
}
