//! DeformConv: sampling each tap at an offset, then a matrix product.

use sardonyx_ir::Scratch;
use sardonyx_kernels::WindowAxis;

use crate::support::indexed::copy_grain;
use crate::support::neighbours::{NOWHERE, Neighbour, interpolate};
use crate::support::prelude::*;
use crate::support::window::{Sliding, SlidingAxis, Window, WindowParams, image_rank};

pub(super) struct DeformConv {
    groups: usize,
    patches: DeformedPatches,
}

impl DeformConv {
    pub fn parse(attrs: &Attrs) -> Result<Self> {
        let (groups, offset_groups) = (attrs.or("group", 1)?, attrs.or("offset_group", 1)?);
        ensure!(groups > 0, InvalidModel, "attribute `group` must be positive");
        ensure!(offset_groups > 0, InvalidModel, "attribute `offset_group` must be positive");
        Ok(Self { groups, patches: DeformedPatches { window: Window::parse(attrs)?, offset_groups } })
    }
}

impl Composite for DeformConv {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        image_rank(inputs, 1).and(image_rank(inputs, 2))?;
        let (weights, offsets, groups) = (inputs.shape(1)?, inputs.shape(2)?, Dim::from(self.groups));
        let samples = b.emit(self.patches.clone(), [0, 1, 2, 4].map(|index| inputs.name(index))).out();
        let (depth, pixels) = (Dim::product(&weights[1..]), Dim::product(&offsets[2..]));
        let filters =
            b.reshape(&inputs.name(1), &[groups.clone(), weights[0].floor_div(&groups), depth.clone()]);
        let product = b
            .apply("MatMul", &[&filters, &b.reshape(&samples, &[offsets[0].clone(), groups, depth, pixels])]);
        let mut y = b.reshape(&product, &[&offsets[..1], &weights[..1], &offsets[2..]].concat());
        if inputs.has(3) {
            let per_channel: Vec<Dim> =
                [weights[0].clone()].into_iter().chain(offsets[2..].iter().map(|_| Dim::ONE)).collect();
            y = b.apply("Add", &[&y, &b.reshape(&inputs.name(3), &per_channel)]);
        }
        b.define(0, &y);
        Ok(())
    }
}

/// Takes an image, the weights (for their shape alone), the offsets and optionally a mask.
/// Gives `[batch, channels, taps, output pixels]`.
#[derive(Clone, Debug)]
struct DeformedPatches {
    window: Window,
    offset_groups: usize,
}

impl Internal for DeformedPatches {
    type Inputs = [Name; 4];

    fn schema() -> Schema {
        Schema::new("DeformedPatches").stands_for("the windows of a deformable convolution").widens()
    }
}

impl Op for DeformedPatches {
    type Geometry = Vec<SlidingAxis>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<SlidingAxis>> {
        let (dtype, rank, x, weights) =
            (cx.same_dtype(0, 1..4)?, image_rank(cx, 0)?, cx.shape(0)?, cx.shape(1)?);
        ensure!(weights.len() == rank, InvalidModel, "the weights must have the input's rank");
        cx.require(x[1].modulo(self.offset_groups).equals(0), "offset_group must divide the channels")?;
        let axes = self.window.resolve(cx, Sliding::Convolution, &x[2..], Some(&weights[2..]))?;
        let (taps, outputs) = (Dim::product(&weights[2..]), axes.iter().map(|axis| axis.output.clone()));
        for (index, per_tap) in [(2, rank - 2), (3, 1)] {
            if cx.has(index) {
                ensure!(
                    cx.rank(index)? == rank,
                    InvalidModel,
                    "input `{}` must have the image's rank",
                    cx.name(index)
                );
                let wanted = [x[0].clone(), &taps * Dim::from(self.offset_groups) * per_tap as i64]
                    .into_iter()
                    .chain(outputs.clone());
                for (own, wanted) in cx.shape(index)?.iter().zip(wanted) {
                    cx.require_equal(own, wanted, "each tap of each window needs its offsets and its mask")?;
                }
            }
        }
        cx.release(1);
        cx.output(0, dtype, [x[0].clone(), x[1].clone(), taps, Dim::product(outputs)]);
        Ok(axes)
    }

    fn lower(&self, axes: &Vec<SlidingAxis>, cx: &mut Lower) -> Result<Lowered> {
        ensure!(axes.len() <= MOST_AXES, Unsupported, "more than {MOST_AXES} spatial axes are not supported");
        let (groups, window, dtype) = (self.offset_groups, WindowParams::new(cx, axes), cx.dtype(0)?);
        let points = Dim::product(cx.shape(2)?).floor_div(axes.len());
        let corners = cx.scratch(DType::U64, points * (2i64 << axes.len()));
        by_real!(dtype, T => cx.kernel(move |io| sample_patches::<T>(io, groups, &window.get(io), corners)))
    }
}

/// Each point has two neighbours on every axis.
const MOST_AXES: usize = 8;

/// The channels of a group share their points, so the neighbours of those are found first.
fn sample_patches<T: Real>(
    io: &mut Io,
    groups: usize,
    window: &[WindowAxis],
    corners: Scratch,
) -> Result<()> {
    let (x, offsets, mask, y) =
        (io.read::<T>(0)?, io.read::<T>(2)?, io.read_optional::<T>(3)?, io.output(0)?);
    let &[_, channels, taps, pixels] = y.shape() else { bail!(Internal, "the patches have four axes") };
    let (plane_len, each) = (window.iter().map(|axis| axis.input).product::<usize>(), 1 << window.len());
    let (corners, executor) = (bytemuck::cast_slice_mut(io.scratch::<u64>(corners)?), io.executor());
    executor.parallel_chunks("deform", corners, each, 256, |first, points| {
        for (point, corners) in (first..).zip(points.chunks_exact_mut(each)) {
            let (field, pixel) = (point / pixels, point % pixels);
            let offset = |axis: usize| offsets[(field * window.len() + axis) * pixels + pixel].as_f64();
            find_corners::<T>(window, pixel, field % taps, offset, corners);
        }
    });
    let (points, own_channels) = (taps * pixels, channels / groups);
    for (group, y) in y.into_slice::<T>()?.chunks_exact_mut(own_channels * points).enumerate() {
        let planes = &x[group * own_channels * plane_len..][..own_channels * plane_len];
        interpolate(executor, planes, &corners[group * points * each..][..points * each], each, y);
        if let Some(mask) = mask {
            executor.parallel_chunks("deform", y, points, copy_grain(points), |_, y| {
                for y in y.chunks_exact_mut(points) {
                    y.iter_mut().zip(&mask[group * points..]).for_each(|(y, &scale)| *y *= scale);
                }
            });
        }
    }
    Ok(())
}

/// Lists the neighbours between which one tap of one output pixel is interpolated linearly.
fn find_corners<T: Real>(
    window: &[WindowAxis],
    mut pixel: usize,
    mut tap: usize,
    offset: impl Fn(usize) -> f64,
    corners: &mut [Neighbour],
) {
    corners[0] = Neighbour::new(0, T::one());
    let (mut found, mut stride) = (1, 1);
    for (index, axis) in window.iter().enumerate().rev() {
        let start =
            (pixel % axis.output * axis.stride + tap % axis.kernel * axis.dilation) as isize - axis.pad_begin;
        let position = start as f64 + offset(index);
        let below = position.floor();
        let moved = |own: Neighbour, to: f64, share: f64| match own.place != NOWHERE
            && share > 0.0
            && (0.0..axis.input as f64).contains(&to)
        {
            true => Neighbour::new(own.place + to as u64 * stride, own.weight::<T>() * T::from_f64(share)),
            false => Neighbour::new(NOWHERE, T::zero()),
        };
        for own in 0..found {
            corners[found + own] = moved(corners[own], below + 1.0, position - below);
            corners[own] = moved(corners[own], below, 1.0 - (position - below));
        }
        (pixel, tap) = (pixel / axis.output, tap / axis.kernel);
        (found, stride) = (2 * found, stride * axis.input as u64);
    }
}
