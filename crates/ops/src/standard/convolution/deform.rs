//! DeformConv: sampling each tap at an offset, then a matrix product.

use sardonyx_kernels::WindowAxis;
use smallvec::SmallVec;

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
        let (groups, window) = (self.offset_groups, WindowParams::new(cx, axes));
        by_real!(cx.dtype(0)?, T => cx.kernel(move |io| sample_patches::<T>(io, groups, &window.get(io))))
    }
}

fn sample_patches<T: Real>(io: &mut Io, groups: usize, window: &[WindowAxis]) -> Result<()> {
    let (x, offsets, mask, y) =
        (io.read::<T>(0)?, io.read::<T>(2)?, io.read_optional::<T>(3)?, io.output(0)?);
    let &[_, channels, taps, pixels] = y.shape() else { bail!(Internal, "the patches have four axes") };
    let plane_len: usize = window.iter().map(|axis| axis.input).product();
    io.executor().parallel_chunks(
        "deform",
        y.into_slice::<T>()?,
        pixels,
        1 + 1024 / pixels,
        |first, rows| {
            for (row, samples) in (first..).zip(rows.chunks_exact_mut(pixels)) {
                let (plane, tap) = (row / taps, row % taps);
                let field = plane / (channels / groups) * taps + tap;
                for (pixel, sample) in samples.iter_mut().enumerate() {
                    let (mut outputs, mut steps, mut point) =
                        (pixel, tap, SmallVec::<[f64; 3]>::from_elem(0.0, window.len()));
                    for (index, axis) in window.iter().enumerate().rev() {
                        let start = (outputs % axis.output * axis.stride
                            + steps % axis.kernel * axis.dilation)
                            as isize
                            - axis.pad_begin;
                        point[index] =
                            start as f64 + offsets[(field * window.len() + index) * pixels + pixel].as_f64();
                        (outputs, steps) = (outputs / axis.output, steps / axis.kernel);
                    }
                    let weight = mask.map_or(1.0, |mask| mask[field * pixels + pixel].as_f64());
                    *sample = T::from_f64(
                        weight * interpolate(&x[plane * plane_len..][..plane_len], window, &point),
                    );
                }
            }
        },
    );
    Ok(())
}

/// The linear interpolation of `plane`, which is zero outside, at `point`.
fn interpolate<T: Real>(plane: &[T], window: &[WindowAxis], point: &[f64]) -> f64 {
    let Some((axis, inner)) = window.split_first() else { return plane[0].as_f64() };
    let (below, fraction) = (point[0].floor(), point[0] - point[0].floor());
    let neighbours = [(below, 1.0 - fraction), (below + 1.0, fraction)].into_iter();
    let inside =
        neighbours.filter(|&(position, weight)| weight > 0.0 && (0.0..axis.input as f64).contains(&position));
    let step = plane.len() / axis.input.max(1);
    inside
        .map(|(position, weight)| {
            weight * interpolate(&plane[position as usize * step..][..step], inner, &point[1..])
        })
        .sum()
}
