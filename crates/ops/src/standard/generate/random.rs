//! RandomNormal, RandomUniform, their `Like` forms, Bernoulli and Multinomial.

use std::f64::consts::TAU;

use fastrand::Rng;
use sardonyx_ir::elements::to_floats;

use crate::standard::cast::Conversion;
use crate::support::number::{is_number, is_real};
use crate::support::prelude::*;
use crate::support::random::Generator;

/// The normal numbers that a thread draws at a time.
const BLOCK: usize = 256;

pub(super) fn register(dialect: &mut Dialect) {
    let mut add = |name, since, inputs, parse: fn(&Attrs) -> Result<Distribution>| {
        dialect.op(Schema::new(name).since(since).inputs(inputs..=inputs).impure(), move |attrs| {
            Ok(Random {
                distribution: parse(attrs)?,
                shape: (inputs == 0).then(|| attrs.require("shape")).transpose()?,
                dtype: attrs.get("dtype")?,
                generator: Generator::new(attrs.get::<f32>("seed")?.map(|seed| seed.to_bits().into())),
            })
        });
    };
    let normal = |attrs: &Attrs| {
        Ok(Distribution::Normal { mean: attrs.or("mean", 0.0)?, scale: attrs.or("scale", 1.0)? })
    };
    let uniform = |attrs: &Attrs| {
        Ok(Distribution::Uniform { low: attrs.or("low", 0.0)?, high: attrs.or("high", 1.0)? })
    };
    add("RandomNormal", 1, 0, normal);
    add("RandomNormalLike", 1, 1, normal);
    add("RandomUniform", 1, 0, uniform);
    add("RandomUniformLike", 1, 1, uniform);
    add("Bernoulli", 15, 1, |_| Ok(Distribution::Bernoulli));
    add("Multinomial", 7, 1, |attrs| Ok(Distribution::Multinomial { samples: attrs.or("sample_size", 1)? }));
}

#[derive(Clone, Copy)]
enum Distribution {
    Normal { mean: f32, scale: f32 },
    Uniform { low: f32, high: f32 },
    Bernoulli,
    Multinomial { samples: usize },
}

struct Random {
    distribution: Distribution,
    /// The output's shape, where there is no input.
    shape: Option<Vec<usize>>,
    dtype: Option<DType>,
    generator: Generator,
}

impl Op for Random {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let dtype = match (self.dtype, self.distribution) {
            (Some(dtype), _) => dtype,
            (None, Distribution::Multinomial { .. }) => DType::I32,
            (None, _) if self.shape.is_some() => DType::F32,
            (None, _) => cx.dtype(0)?,
        };
        let allowed = match self.distribution {
            Distribution::Bernoulli => is_number(dtype) || dtype == DType::Bool,
            Distribution::Multinomial { .. } => matches!(dtype, DType::I32 | DType::I64),
            _ => is_real(dtype),
        };
        ensure!(allowed, InvalidModel, "the output cannot be {dtype}");
        cx.set(0, TensorDescriptor::unranked(dtype));
        match (&self.shape, self.distribution) {
            (Some(shape), _) => cx.output(0, dtype, shape.iter().copied()),
            (None, Distribution::Multinomial { samples }) => {
                let [batch, classes] = cx.shape_of_rank(0)?;
                cx.require(classes.gt(0), "there must be a class to draw")?;
                cx.output(0, dtype, [batch.clone(), samples.into()]);
            }
            (None, _) => cx.output(0, dtype, cx.shape(0)?),
        }
        match self.distribution {
            Distribution::Bernoulli | Distribution::Multinomial { .. } => drop(cx.dtype_in(0, is_real)?),
            _ => cx.release(0),
        }
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let (distribution, generator) = (self.distribution, self.generator.clone());
        cx.kernel(move |io| draw(io, distribution, generator.next_run()))
    }
}

/// A generator of the next [`BLOCK`] fractions, which `random` skips. Skipping is one addition, so threads can draw
/// the blocks side by side.
fn take_block(random: &mut Rng) -> Rng {
    let start = random.clone();
    (0..BLOCK).for_each(|_| _ = random.u64(..));
    start
}

fn draw(io: &mut Io, distribution: Distribution, mut random: Rng) -> Result<()> {
    let y = io.output(0)?;
    match distribution {
        Distribution::Normal { mean, scale } => {
            let starts = try_collect((0..y.len().div_ceil(BLOCK)).map(|_| take_block(&mut random)))?;
            let (conversion, size) = (Conversion::new(DType::F64, y.dtype()), y.dtype().size());
            io.executor().parallel_chunks("random", y.into_bytes(), BLOCK * size, 2, |first, y| {
                for (y, start) in y.chunks_mut(BLOCK * size).zip(&starts[first..]) {
                    let (mut random, mut pairs) = (start.clone(), [[0.0; 2]; BLOCK / 2]);
                    // Box and Muller's transform turns two uniform numbers into two normal ones.
                    for pair in &mut pairs[..(y.len() / size).div_ceil(2)] {
                        let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
                        let (sine, cosine) = (TAU * random.f64()).sin_cos();
                        *pair = [cosine, sine].map(|own| f64::from(mean) + f64::from(scale) * (radius * own));
                    }
                    conversion.apply(bytemuck::cast_slice(&pairs.as_flattened()[..y.len() / size]), y);
                }
            });
        }
        Distribution::Uniform { low, high } => {
            // A fraction with no more bits than the output has is not rounded up to 1.
            let bits = match y.dtype() {
                DType::BF16 => 8,
                DType::F16 => 11,
                DType::F32 => 24,
                _ => 53,
            };
            let step = (f64::from(high) - f64::from(low)) / (1u64 << bits) as f64;
            Conversion::fill(y, || f64::from(low) + step * (random.u64(..) >> (64 - bits)) as f64);
        }
        Distribution::Bernoulli => {
            let mut chances = to_floats(io.input(0)?)?.into_iter();
            Conversion::fill(y, || chances.next().is_some_and(|chance| random.f64() < chance).into());
        }
        Distribution::Multinomial { samples } => {
            let (classes, mut totals) = (io.input(0)?.shape()[1], to_floats(io.input(0)?)?);
            for row in totals.chunks_mut(classes) {
                let (peak, mut total) = (row.iter().copied().fold(f64::MIN, f64::max), 0.0);
                for logit in row {
                    total += if *logit == peak { 1.0 } else { (*logit - peak).exp() };
                    *logit = total;
                }
                ensure!(total > 0.0, InvalidInput, "a row of logits gives no class a chance");
            }
            let mut rows = totals.chunks(classes).flat_map(|row| std::iter::repeat_n(row, samples));
            Conversion::fill(y, || {
                rows.next().map_or(0.0, |row| {
                    let point = random.f64() * row[classes - 1];
                    row[..classes - 1].partition_point(|&total| total <= point) as f64
                })
            });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_continue_one_stream() {
        let (mut whole, mut skipping) = (Rng::with_seed(5), Rng::with_seed(5));
        for mut block in [(); 3].map(|()| take_block(&mut skipping)) {
            assert!((0..BLOCK).all(|_| block.f64() == whole.f64()));
        }
    }
}
