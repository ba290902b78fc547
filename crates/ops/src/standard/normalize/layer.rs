//! Layer, RMS, instance and group normalisation, which all expand to `sardonyx.Norm`.

use super::{along_channels, float_input};
use crate::fused::{Norm, NormInputs};
use crate::support::number::{convert, is_real, working_type};
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    // ONNX Runtime writes the first two into models of any opset.
    let layer = |rms| move |attrs: &Attrs| LayerNormalization::parse(attrs, rms);
    dialect.composite(Schema::new("LayerNormalization").inputs(2..=3).outputs(1..=3), layer(false));
    dialect.composite(Schema::new("SimplifiedLayerNormalization").inputs(2..=2).outputs(1..=2), layer(true));
    dialect.composite(Schema::new("RMSNormalization").since(23).inputs(2..=2), layer(true));
    dialect.composite(Schema::new("InstanceNormalization").inputs(3..=3), |attrs| {
        Ok(Grouped { epsilon: attrs.or("epsilon", 1e-5)?, groups: None, scales_groups: false })
    });
    dialect.composite(Schema::new("GroupNormalization").since(18).inputs(3..=3), |attrs| {
        let groups: usize = attrs.require("num_groups")?;
        ensure!(groups > 0, InvalidModel, "num_groups must be positive");
        Ok(Grouped {
            epsilon: attrs.or("epsilon", 1e-5)?,
            groups: Some(groups),
            scales_groups: attrs.opset() < 21,
        })
    });
}

/// Layer or RMS normalisation, over the axes from `axis` on.
pub struct LayerNormalization {
    /// The first of those axes, counted from the end if negative.
    pub axis: i64,
    /// What is added to the variance.
    pub epsilon: f32,
    /// Whether the mean is taken to be zero.
    pub rms: bool,
    statistics_type: DType,
}

impl LayerNormalization {
    fn parse(attrs: &Attrs, rms: bool) -> Result<Self> {
        let (axis, epsilon) = (attrs.or("axis", -1)?, attrs.or("epsilon", 1e-5)?);
        Ok(Self { axis, epsilon, rms, statistics_type: attrs.or("stash_type", DType::F32)? })
    }
}

/// Whether a scale or bias that broadcasts to the input must have one element for each of `normalized`.
fn fills(own: &[Dim], normalized: &[Dim]) -> bool {
    let size = |shape: &[Dim], axis: usize| shape.iter().rev().nth(axis).cloned().unwrap_or(Dim::ONE);
    (0..own.len().max(normalized.len())).all(|axis| {
        let own = size(own, axis);
        own == size(normalized, axis)
            || axis < normalized.len() && own.as_const().is_some_and(|size| size > 1)
    })
}

impl Composite for LayerNormalization {
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let (dtype, result_type, shape) = (inputs.dtype_in(0, is_real)?, inputs.dtype(1)?, inputs.shape(0)?);
        let axis = resolve_axis(self.axis, shape.len())?;
        let statistics = if self.rms { [None, Some(1)] } else { [Some(1), Some(2)] }
            .map(|index| index.filter(|&index| inputs.wants(index)));
        let scale_fills = fills(inputs.shape(1)?, &shape[axis..]);
        let both_fill = scale_fills && (!inputs.has(2) || fills(inputs.shape(2)?, &shape[axis..]));
        let is_one_node = both_fill && dtype == result_type && statistics == [None; 2];
        let working = if is_one_node { dtype } else { working_type(dtype) };

        let (x, scale) =
            (float_input(inputs, builder, 0, working)?, float_input(inputs, builder, 1, working)?);
        let bias = if inputs.has(2) { float_input(inputs, builder, 2, working)? } else { Name::default() };
        let fused = 1 + usize::from(scale_fills) + usize::from(both_fill && inputs.has(2));
        let rows = NormInputs::take(&[x, scale.clone(), bias.clone()][..fused], 0);
        let norm = builder.emit(Norm { axis: axis as i64, epsilon: self.epsilon, rms: self.rms }, rows);
        let wanted = [true, false, statistics[0].is_some(), statistics[1].is_some()];
        let count = if statistics == [None; 2] { 1 } else { 4 };
        let results = norm.outs_where(wanted.into_iter().take(count));
        let mut y = results[0].clone();
        for (operator, operand) in
            [("Mul", &scale), ("Add", &bias)].into_iter().skip(fused - 1).filter(|(_, name)| !name.is_empty())
        {
            y = builder.apply(operator, &[&y, operand]);
        }
        builder.define(0, &convert(builder, &y, working, result_type));
        for (index, statistic) in statistics.into_iter().zip(results.iter().skip(2)) {
            index.into_iter().for_each(|index| {
                builder.define(index, &convert(builder, statistic, working, self.statistics_type))
            });
        }
        Ok(())
    }
}

/// Normalises each group of channels of each instance.
struct Grouped {
    epsilon: f32,
    /// Without a number of groups, each channel is one.
    groups: Option<usize>,
    /// Whether the scale and bias have an element per group, rather than per channel.
    scales_groups: bool,
}

impl Composite for Grouped {
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let (dtype, shape) = (inputs.dtype(0)?, inputs.shape(0)?);
        let [batch, channels, space @ ..] = shape else {
            bail!(InvalidModel, "the input needs an axis of channels")
        };
        let working = working_type(dtype);
        let [x, scale, bias] = [0, 1, 2].map(|index| float_input(inputs, builder, index, working));
        let (x, scale, bias) = (x?, scale?, bias?);
        let affine = |x: &Name, count: &Dim, rank| {
            let lined_up = |value| {
                along_channels(builder, &builder.reshape(value, std::slice::from_ref(count)), 1, rank)
            };
            builder.apply("Add", &[&builder.apply("Mul", &[x, &lined_up(&scale)]), &lined_up(&bias)])
        };
        let norm = |x: &Name| {
            builder.emit(Norm { axis: 2, epsilon: self.epsilon, rms: false }, NormInputs::bare(x)).out()
        };
        let y = match self.groups.map(Dim::from) {
            None => affine(&norm(&x), channels, shape.len()),
            Some(groups) => {
                let grouped =
                    [batch.clone(), groups.clone(), channels.floor_div(&groups) * Dim::product(space)];
                let y = norm(&builder.reshape(&x, &grouped));
                match self.scales_groups {
                    true => builder.reshape(&affine(&y, &groups, 3), shape),
                    false => affine(&builder.reshape(&y, shape), channels, shape.len()),
                }
            }
        };
        builder.define(0, &convert(builder, &y, working, dtype));
        Ok(())
    }
}
