//! BatchNormalization.

use super::{along_channels, float_input, moments};
use crate::support::number::{convert, working_type};
use crate::support::prelude::*;

/// Normalises each channel: one `Mul` and one `Add`, unless it is training.
pub struct BatchNormalization {
    /// What is added to the variance.
    pub epsilon: f32,
    /// Whether it uses the batch's own statistics, and updates the running ones.
    pub training: bool,
    momentum: f32,
}

impl BatchNormalization {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let gives_statistics = attrs.node().outputs.iter().skip(1).any(|name| !name.is_empty());
        let training =
            if attrs.opset() < 14 { gives_statistics } else { attrs.or("training_mode", false)? };
        Ok(Self { epsilon: attrs.or("epsilon", 1e-5)?, training, momentum: attrs.or("momentum", 0.9)? })
    }
}

impl Composite for BatchNormalization {
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let (dtype, rank, own) = (inputs.dtype(0)?, inputs.rank(0)?, inputs.rank(1)?);
        let working = working_type(dtype);
        let input = |index| float_input(inputs, builder, index, working);
        let number = |value: f32| builder.scalar(value.into(), working);
        let (mut x, mut statistics) = (input(0)?, [input(3)?, input(4)?]);
        if self.training {
            let axes: Vec<i64> = (0..rank as i64).filter(|axis| !(1..=own as i64).contains(axis)).collect();
            let [mean, centred, variance] = moments(builder, &x, &axes);
            for (index, (statistic, current)) in statistics.iter_mut().zip([mean, variance]).enumerate() {
                let current = builder.reshape(&current, inputs.shape(1)?);
                let kept = builder.apply("Mul", &[statistic, &number(self.momentum)]);
                let running = builder
                    .apply("Add", &[&kept, &builder.apply("Mul", &[&current, &number(1.0 - self.momentum)])]);
                for (output, value) in [(1 + index, &running), (3 + index, &current)]
                    .into_iter()
                    .filter(|(output, _)| inputs.wants(*output))
                {
                    builder.define(output, &convert(builder, value, working, inputs.dtype(3)?));
                }
                *statistic = current;
            }
            x = centred;
        }
        let [mean, variance] = statistics;
        let deviation = builder.apply("Sqrt", &[&builder.apply("Add", &[&variance, &number(self.epsilon)])]);
        let factor = builder.apply("Div", &[&input(1)?, &deviation]);
        let shift = if self.training {
            input(2)?
        } else {
            builder.apply("Sub", &[&input(2)?, &builder.apply("Mul", &[&mean, &factor])])
        };
        let [factor, shift] = [factor, shift].map(|value| along_channels(builder, &value, own, rank));
        builder.define(
            0,
            &convert(
                builder,
                &builder.apply("Add", &[&builder.apply("Mul", &[&x, &factor]), &shift]),
                working,
                dtype,
            ),
        );
        Ok(())
    }
}
