//! Dealing with input channels that are far larger than the rest, and forecasting what rounding will cost.
//!
//! Dividing a channel and multiplying its weights by the same number changes no result, but moves the difficulty from
//! one to the other, as SmoothQuant and AWQ do. Rounding errors are taken to be independent and uniform within a step.

use crate::activations::median;
use crate::{Activations, Grid, Weights, peak};

/// How a layer's input is rounded to 8 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InputRounding {
    /// It is not.
    None,
    /// With a step for each block of this many channels of each position, found during the run.
    Blocks(usize),
    /// With a step for each position, found during the run.
    Rows,
    /// With one step, fixed beforehand.
    Fixed {
        /// Whether rare extremes may be clipped, as they may in images.
        clips: bool,
    },
}

/// What to do to the input that some layers share.
#[derive(Clone, Debug)]
pub struct Treatment {
    /// What to divide each channel by, if that pays.
    pub divisors: Option<Vec<f32>>,
    /// The fixed step.
    pub step: f32,
    /// The byte that stands for zero, for a fixed step or one for each position.
    pub zero: u8,
    /// The forecast squared error of each layer's output, relative to its mean square.
    pub noise: Vec<f32>,
}

/// Dividing takes a pass over the input, so it must bring the squared error down to this share.
const WORTHWHILE: f32 = 0.6;
/// Evening out brings every channel near the ends of a fixed range, so other inputs need this much more.
const HEADROOM: f32 = 1.25;
/// A channel of an image may be quiet until one picture has its feature, so the samples say less of its range.
const IMAGE_HEADROOM: f32 = 2.0;
/// The rows of inputs and of weights that forecasts look at.
const SAMPLED: usize = 192;

impl Treatment {
    /// The treatment for an input of which nothing is known.
    pub fn blind() -> Self {
        Self { divisors: None, step: 1.0, zero: 128, noise: Vec::new() }
    }

    /// The best treatment of `inputs` for `layers`, whose weights will be on `grid`.
    pub fn choose(
        inputs: &Activations,
        layers: &[&Weights],
        grid: Grid,
        rounding: InputRounding,
        may_divide: bool,
    ) -> Self {
        let layers = Vec::from_iter(layers.iter().map(|layer| (*layer, layer.channel_energy())));
        let forecast = Forecast { inputs, energy: inputs.energy(), layers, grid, rounding };
        let total = |treatment: &Self| treatment.noise.iter().sum::<f32>();
        let plain = forecast.with(None);
        let powers = [(0.25, 0.0), (0.5, 0.0), (0.5, 0.5), (0.75, 0.25), (1.0, 0.0)];
        let divided =
            powers.into_iter().filter(|_| may_divide).filter_map(|powers| forecast.divisors(powers));
        let best = divided.map(|own| forecast.with(Some(own))).min_by(|a, b| total(a).total_cmp(&total(b)));
        best.filter(|best| total(best) < WORTHWHILE * total(&plain)).unwrap_or(plain)
    }
}

struct Forecast<'a> {
    inputs: &'a Activations,
    energy: Vec<f32>,
    /// Each with the energy of its channels.
    layers: Vec<(&'a Weights, Vec<f32>)>,
    grid: Grid,
    rounding: InputRounding,
}

/// Each size over their median. Small ones are raised, since they may be small only in the samples.
fn relative(sizes: Vec<f32>) -> Option<Vec<f32>> {
    let middle = median(sizes.iter().copied())?;
    Some(sizes.into_iter().map(|size| (size / middle).max(0.25)).collect())
}

impl Forecast<'_> {
    /// The size of each channel to one power, over the size of its weights to another.
    fn divisors(&self, (of_input, of_weights): (f32, f32)) -> Option<Vec<f32>> {
        let Activations { low, high, .. } = self.inputs;
        if self.rounding == (InputRounding::Fixed { clips: true }) {
            // Only the channels that are always loud are turned down, and none is turned up.
            let sizes = relative(self.energy.iter().map(|energy| energy.sqrt()).collect())?;
            return (of_weights == 0.0)
                .then(|| sizes.iter().map(|size| size.max(1.0).powf(of_input)).collect());
        }
        let inputs = relative(match self.rounding {
            InputRounding::Fixed { .. } => low.iter().zip(high).map(|(low, high)| high.max(-low)).collect(),
            _ => self.energy.iter().map(|energy| energy.sqrt()).collect(),
        })?;
        let size = |at: usize| self.layers.iter().map(|(_, energy)| energy[at]).sum::<f32>().sqrt();
        let weights = relative((0..inputs.len()).map(size).collect())?;
        Some(inputs.iter().zip(weights).map(|(x, w)| x.powf(of_input) / w.powf(of_weights)).collect())
    }

    fn with(&self, divisors: Option<Vec<f32>>) -> Treatment {
        let ones = vec![1.0; self.energy.len()];
        let by = divisors.as_deref().unwrap_or(&ones);
        let (step, zero, squared_steps) = self.input_steps(by, divisors.is_some());
        let noise = self.layers.iter().map(|(layer, gains)| {
            let signal: f32 = gains.iter().zip(&self.energy).map(|(gain, energy)| gain * energy).sum();
            let of_input: f32 =
                gains.iter().zip(by).zip(&squared_steps).map(|((a, by), b)| a * by * by * b).sum();
            (of_input + self.weight_noise(layer, by)) / 12.0 / signal.max(f32::MIN_POSITIVE)
        });
        Treatment { noise: noise.collect(), step, zero, divisors }
    }

    /// The fixed step, the zero point, and the mean squared step of each channel.
    fn input_steps(&self, by: &[f32], is_divided: bool) -> (f32, u8, Vec<f32>) {
        let divided = |row: &[f32]| Vec::from_iter(row.iter().zip(by).map(|(x, by)| x / by));
        let ends = |row: &[f32]| row.iter().fold((0f32, 0f32), |(low, high), &x| (low.min(x), high.max(x)));
        let rows = self.inputs.rows().step_by(self.inputs.rows().len().div_ceil(SAMPLED)).map(divided);
        let share = 1.0 / rows.len() as f32;
        match self.rounding {
            InputRounding::None => (1.0, 128, vec![0.0; by.len()]),
            InputRounding::Blocks(block) => {
                let mut squares = vec![0.0; by.len()];
                for row in rows {
                    for (squares, values) in squares.chunks_mut(block).zip(row.chunks(block)) {
                        let square = (peak(values) / 127.0).powi(2) * share;
                        squares.iter_mut().for_each(|sum| *sum += square);
                    }
                }
                (1.0, 128, squares)
            }
            InputRounding::Rows => {
                let ends = Vec::from_iter(rows.map(|row| ends(&row)));
                let square = |zero: f32| {
                    let steps = ends.iter().map(|(low, high)| (-low / zero).max(high / (255.0 - zero)));
                    steps.map(|step| step * step * share).sum::<f32>()
                };
                let choices = (8..=248).step_by(8).map(|zero| (zero, square(f32::from(zero))));
                let (zero, square) = choices.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((128, 0.0));
                (1.0, zero, vec![square; by.len()])
            }
            InputRounding::Fixed { clips } => {
                let (low, high) = (ends(&divided(&self.inputs.low)).0, ends(&divided(&self.inputs.high)).1);
                let (low, high) = match (is_divided, clips) {
                    (true, true) => (low * IMAGE_HEADROOM, high * IMAGE_HEADROOM),
                    (true, false) => (low * HEADROOM, high * HEADROOM),
                    (false, true) => self.inputs.best_range(low, high),
                    (false, false) => (low, high),
                };
                let step = ((high - low) / 255.0).max(1e-12);
                (step, (-low / step).round() as u8, vec![step * step; by.len()])
            }
        }
    }

    /// The sum over all weights of the squared step times the energy of the input.
    fn weight_noise(&self, layer: &Weights, by: &[f32]) -> f32 {
        let (outputs, block) = (layer.outputs(), self.grid.block(layer.depth));
        let sampled = (0..outputs).step_by(if layer.groups == 1 { outputs.div_ceil(SAMPLED) } else { 1 });
        let (count, mut total) = (sampled.len(), 0.0);
        let (mut row, mut energy) = (vec![0.0; layer.depth], vec![0.0; layer.depth]);
        for output in sampled {
            let channels =
                layer.of_group(by, output).iter().zip(layer.of_group(&self.energy, output)).cycle();
            for (at, (weight, (by, own))) in layer.row(output).iter().zip(channels).enumerate() {
                (row[at], energy[at]) = (weight * by, own / (by * by));
            }
            for (values, energy) in row.chunks(block).zip(energy.chunks(block)) {
                total += self.grid.rough_step(values).powi(2) * energy.iter().sum::<f32>();
            }
        }
        total * outputs as f32 / count as f32
    }
}
