//! DFT and STFT.

use rustfft::num_complex::Complex;

use super::transform::{Lines, Precision, Signal, Transform};
use crate::support::axes::axes_operand;
use crate::support::number::is_real;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("DFT").since(17).inputs(1..=3).widens(), |attrs| {
        let axis = if attrs.opset() < 20 { attrs.or("axis", 1)? } else { -2 };
        Ok(Dft { axis, inverse: attrs.or("inverse", false)?, one_sided: attrs.or("onesided", false)? })
    });
    dialect.op(Schema::new("STFT").since(17).inputs(2..=4).widens(), |attrs| {
        Ok(Stft { one_sided: attrs.or("onesided", true)? })
    });
}

fn require_parts(cx: &mut Infer, parts: &Dim) -> Result<()> {
    cx.require(
        parts.ge(1).and(parts.le(2)),
        "the last axis must hold a real number or the two parts of a complex one",
    )
}

/// `value` in a precision that is no lower.
#[inline]
fn widened<T: Real, P: Precision>(value: T) -> P {
    <P as Number>::from_f64(value.as_f64())
}

/// The lines of a tensor along one axis.
struct Along<'a, T> {
    x: &'a [T],
    /// The sizes of that axis, of those after it, and of the last.
    sizes: [usize; 3],
    /// Whether the line is the first half of the spectrum of a real signal.
    mirrors: bool,
}

impl<T: Real> Signal for Along<'_, T> {
    fn load<P: Precision>(&self, outer: usize, column: usize, line: &mut [Complex<P>]) {
        let ([given, inner, parts], length) = (self.sizes, line.len());
        for index in 0..given.min(if self.mirrors { length / 2 + 1 } else { length }) {
            let number = &self.x[((outer * given + index) * inner + column) * parts..][..parts];
            line[index] =
                Complex::new(widened(number[0]), number.get(1).map_or(P::zero(), |&im| widened(im)));
            if self.mirrors && index > 0 {
                line[length - index] = line[index].conj();
            }
        }
    }
}

/// The windowed frames of a batch of signals.
struct Frames<'a, T> {
    x: &'a [T],
    window: &'a [T],
    /// The samples and the frames of one signal.
    samples: usize,
    frames: usize,
    step: usize,
    parts: usize,
}

impl<T: Real> Signal for Frames<'_, T> {
    fn load<P: Precision>(&self, frame: usize, _: usize, line: &mut [Complex<P>]) {
        let start = frame / self.frames * self.samples + frame % self.frames * self.step;
        let x = &self.x[start * self.parts..];
        match self.parts {
            1 => line.iter_mut().zip(x).for_each(|(value, &re)| value.re = widened(re)),
            _ => line
                .iter_mut()
                .zip(x.as_chunks().0)
                .for_each(|(value, &[re, im])| *value = Complex::new(widened(re), widened(im))),
        }
        line.iter_mut().zip(self.window).for_each(|(value, &weight)| *value = value.scale(widened(weight)));
    }
}

/// Its geometry is the axis and the length of the transform.
struct Dft {
    axis: i64,
    inverse: bool,
    one_sided: bool,
}

impl Op for Dft {
    type Geometry = (usize, Dim);

    fn infer(&self, cx: &mut Infer) -> Result<Self::Geometry> {
        let dtype = cx.dtype_in(0, is_real)?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        let mut shape = cx.shape(0)?.to_vec();
        let [axis] = axes_operand(cx, 2, Some(&[self.axis]))?[..] else {
            bail!(InvalidModel, "the axis must be one number")
        };
        let (axis, last) = (resolve_axis(axis, shape.len())?, shape.len() - 1);
        ensure!(
            axis < last,
            InvalidModel,
            "the last axis holds the parts of a number, and cannot be transformed"
        );
        require_parts(cx, &shape[last])?;
        let to_real = self.inverse && self.one_sided;
        let length = match to_real {
            _ if cx.has(1) => cx.dim(1)?,
            true => (&shape[axis] - 1) * 2,
            false => shape[axis].clone(),
        };
        cx.require(length.gt(0), "the length of the transform must be positive")?;
        shape[axis] = if self.one_sided && !to_real { length.floor_div(2) + 1 } else { length.clone() };
        shape[last] = if to_real { 1 } else { 2 }.into();
        cx.output(0, dtype, shape);
        Ok((axis, length))
    }

    fn lower(&self, (axis, length): &Self::Geometry, cx: &mut Lower) -> Result<Lowered> {
        let (axis, length) = (*axis, cx.param(length));
        by_real!(cx.dtype(0)?, T => {
            let transform = Transform::<T>::new(self.inverse);
            cx.kernel(move |io| dft(io, &transform, axis, io.param(length) as usize))
        })
    }
}

fn dft<T: Precision>(io: &mut Io, transform: &Transform<T>, axis: usize, length: usize) -> Result<()> {
    let (shape, x, y) = (io.input(0)?.shape(), io.read::<T>(0)?, io.output(0)?);
    let last = shape.len() - 1;
    let (_, given, inner) = around_axis(&shape[..last], axis);
    let lines =
        Lines { length, bins: y.shape()[axis], inner, parts: y.shape()[last], is_real: shape[last] == 1 };
    let signal = Along { x, sizes: [given, inner, shape[last]], mirrors: lines.parts == 1 };
    transform.run(io.executor(), lines, &signal, y.into_slice::<T>()?)
}

/// Its geometry is the step between frames and their length.
struct Stft {
    one_sided: bool,
}

impl Op for Stft {
    type Geometry = [Dim; 2];

    fn infer(&self, cx: &mut Infer) -> Result<[Dim; 2]> {
        cx.dtype_in(0, is_real)?;
        let dtype = cx.same_dtype(0, [2])?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        // Exporters leave out the axis of parts for a real signal, and ONNX Runtime accepts that.
        let (batch, samples, parts) = match cx.shape(0)? {
            [batch, samples] => (batch, samples, &Dim::ONE),
            [batch, samples, parts] => (batch, samples, parts),
            other => bail!(InvalidModel, "the signal must have rank 3, not {}", other.len()),
        };
        require_parts(cx, parts)?;
        let step = cx.dim(1)?;
        let mut length = if cx.has(3) { cx.dim(3)? } else { samples.clone() };
        if cx.has(2) {
            let [window] = cx.shape_of_rank(2)?;
            length = if cx.has(3) {
                cx.require_equal(length, window, "the window must be one frame long")?
            } else {
                window.clone()
            };
        }
        cx.require(step.gt(0).and(length.gt(0)), "the step and length of a frame must be positive")?;
        cx.require(length.le(samples), "the signal must be at least one frame long")?;
        let bins = if self.one_sided { length.floor_div(2) + 1 } else { length.clone() };
        cx.output(0, dtype, [batch.clone(), (samples - &length).floor_div(&step) + 1, bins, 2.into()]);
        Ok([step, length])
    }

    fn lower(&self, geometry: &[Dim; 2], cx: &mut Lower) -> Result<Lowered> {
        let sizes = geometry.each_ref().map(|size| cx.param(size));
        by_real!(cx.dtype(0)?, T => {
            let transform = Transform::<T>::new(false);
            cx.kernel(move |io| stft(io, &transform, sizes.map(|size| io.param(size) as usize)))
        })
    }
}

fn stft<T: Precision>(io: &mut Io, transform: &Transform<T>, [step, length]: [usize; 2]) -> Result<()> {
    let ((_, samples, parts), x) = (around_axis(io.input(0)?.shape(), 1), io.read::<T>(0)?);
    let (window, y) = (io.read_optional::<T>(2)?, io.output(0)?);
    let (frames, bins) = (y.shape()[1], y.shape()[2]);
    let signal = Frames { x, window: window.unwrap_or_default(), samples, frames, step, parts };
    let lines = Lines { length, bins, inner: 1, parts: 2, is_real: parts == 1 };
    transform.run(io.executor(), lines, &signal, y.into_slice::<T>()?)
}
