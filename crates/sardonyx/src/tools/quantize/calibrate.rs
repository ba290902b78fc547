//! Watching what the layers get as inputs.

use sardonyx_ir::claims::try_copy;
use sardonyx_ir::model::{Model, ValueInfo};
use sardonyx_ir::{Name, NameMap, Result};
use sardonyx_rounding::{Activations, transposed};
use sardonyx_tensor::DType;

use super::QuantizeOptions;
use super::form::Load;
use super::survey::{Role, Use, Weight};
use crate::shapes::ShapesContext;
use crate::tools::cast;
use crate::tools::compare::samples::{Padding, Sample};
use crate::tools::compare::tally::run;
use crate::tools::emit::{int, ints};

/// The positions of an input that are kept for rounding its weights, and for a convolution's.
const KEPT_ROWS: usize = 2048;
const KEPT_PIXELS: usize = 256;

/// A layer's input, and whether its channels come before its positions.
pub type Source = (Name, bool);

/// The input of a use, if it can be watched.
pub fn source(own: &Use) -> Option<Source> {
    let is_plain =
        matches!(own.role, Role::Product | Role::Convolution) && int(&own.node, "transA").unwrap_or(0) == 0;
    (own.is_visible && is_plain).then(|| (own.node.inputs[0].clone(), own.role == Role::Convolution))
}

/// What one input held.
pub struct Observation {
    pub activations: Activations,
    /// The mean number of positions in a run, padding included.
    positions: f64,
    /// The weights that multiply it.
    pub readers: Vec<usize>,
}

/// What the inputs of the layers held on some samples.
#[derive(Default)]
pub struct Calibration([NameMap<Observation>; 2]);

impl Calibration {
    pub fn new(
        (model, shapes): (&Model, &ShapesContext),
        weights: &[Weight],
        samples: &[&Sample],
        options: &QuantizeOptions,
    ) -> Result<Self> {
        let mut all = Self::default();
        for (index, weight) in weights.iter().enumerate() {
            for (name, channels_first) in weight.uses.iter().filter_map(source) {
                let (channels, groups) = weight.channels();
                let blank = || Observation {
                    activations: Activations::new(channels * groups),
                    positions: 0.0,
                    readers: Vec::new(),
                };
                all.0[usize::from(channels_first)].entry(name).or_insert_with(blank).readers.push(index);
            }
        }
        let mut watched = try_copy(model)?;
        let names = std::collections::BTreeSet::from_iter(all.0.iter().flat_map(NameMap::keys));
        watched.graph.outputs = names.into_iter().map(|name| ValueInfo::new(name, None)).collect();
        if samples.is_empty() || watched.graph.outputs.is_empty() {
            return Ok(Self::default());
        }
        let session = options.session.load_model(watched)?;
        for (done, sample) in samples.iter().enumerate() {
            options.report("calibrating", done, samples.len())?;
            let (outputs, padding) = (run(&session, sample)?, Padding::of(sample, &model.graph.inputs));
            // Each sample's share, such that the shares add up to `total`.
            let share = |total: usize| (done + 1) * total / samples.len() - done * total / samples.len();
            for (channels_first, observations) in [false, true].into_iter().zip(&mut all.0) {
                for (name, own) in observations {
                    let (tensor, channels) =
                        (cast(outputs.tensor(name)?, DType::F32)?, own.activations.channels());
                    let (values, shape) = (tensor.as_slice()?, tensor.shape());
                    own.positions += (tensor.len() / channels) as f64 / samples.len() as f64;
                    if channels_first && !tensor.is_empty() {
                        let pixels = transposed(values, channels, shape[2..].iter().product())?;
                        own.activations.add(&pixels, None, share(KEPT_PIXELS));
                    } else {
                        let dims = shapes.get(name).and_then(|own| own.shape());
                        let real = padding.as_ref().and_then(|padding| padding.over(shape, dims));
                        let real = real.filter(|(run, _)| *run == channels).map(|(_, real)| real);
                        own.activations.add(values, real.as_deref(), share(KEPT_ROWS));
                    }
                }
            }
        }
        let finish = |(name, own): (Name, Observation)| {
            Some((name, Observation { activations: own.activations.finish()?, ..own }))
        };
        Ok(Self(all.0.map(|observations| observations.into_iter().filter_map(finish).collect())))
    }

    pub fn of(&self, own: &Use) -> Option<&Observation> {
        let (name, channels_first) = source(own)?;
        self.0[usize::from(channels_first)].get(&name)
    }

    /// Whether the input of each layer that multiplies by `weight` has been seen.
    pub fn covers(&self, weight: &Weight) -> bool {
        weight.uses.iter().all(|own| own.role == Role::Lookup || self.of(own).is_some())
    }

    /// The work of `weight`'s layers. One that could not be watched is taken to be like the median layer.
    pub fn load(&self, weight: &Weight) -> Load {
        let typical = || {
            let mut all = Vec::from_iter(self.0.iter().flat_map(NameMap::values).map(|own| own.positions));
            all.sort_by(f64::total_cmp);
            all.get(all.len() / 2).copied().unwrap_or(16.0)
        };
        let (mut load, (channels, groups)) = (Load::default(), weight.channels());
        for own in weight.uses.iter().filter(|own| matches!(own.role, Role::Product | Role::Convolution)) {
            let (positions, readers) =
                self.of(own).map_or_else(|| (typical(), 1), |x| (x.positions, x.readers.len()));
            load.positions +=
                positions / ints(&own.node, "strides").unwrap_or_default().iter().product::<i64>() as f64;
            load.inputs += positions * (channels * groups) as f64 / readers as f64;
        }
        load
    }
}
