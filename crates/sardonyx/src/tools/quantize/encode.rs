//! Putting one weight in one form.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use sardonyx_ir::{Constant, Result};
use sardonyx_rounding::{Engine, Feedback, Grid, InputRounding, Rounded, Treatment, to_halves};
use sardonyx_tensor::{DType, Tensor};

use super::calibrate::{Calibration, Source, source};
use super::form::{Form, STORED_BYTES};
use super::survey::{Role, Use, Weight};
use crate::tools::cast;
use crate::tools::emit::given;

/// A weight in some form.
pub struct Encoded {
    pub form: Form,
    /// 16-bit floats or signed bytes in the weight's own layout, or the codes of MatMulNBits.
    pub codes: Constant,
    pub scales: Option<Constant>,
    pub zeros: Option<Constant>,
    /// A convolution's bias, corrected for the mean effect of the rounding.
    pub bias: Option<Constant>,
    /// What each use does to its input. Layers that share an input and a form share this too.
    pub treatments: Vec<Rc<Treatment>>,
}

/// A treatment, and the weights that its forecasts are for.
type Shared = (Rc<Treatment>, Vec<usize>);

/// Encodes weights, and remembers the results.
pub struct Encoder<'a> {
    pub weights: &'a [Weight],
    pub calibration: Calibration,
    engine: Engine<'a>,
    treatments: RefCell<HashMap<(Source, Form), Shared>>,
    encoded: RefCell<HashMap<(usize, Form), Rc<Encoded>>>,
}

impl<'a> Encoder<'a> {
    pub fn new(weights: &'a [Weight], calibration: Calibration, engine: Engine<'a>) -> Self {
        Self { weights, calibration, engine, treatments: RefCell::default(), encoded: RefCell::default() }
    }

    pub fn suits(&self, index: usize, form: Form) -> bool {
        form.suits(&self.weights[index], self.calibration.covers(&self.weights[index]))
    }

    /// The treatment of one use's input, and the forecast squared relative error of its output.
    fn treatment(&self, index: usize, own: &Use, form: Form) -> Result<Option<(Rc<Treatment>, f32)>> {
        let (Some(source), Some(seen), Some((grid, rounding))) =
            (source(own), self.calibration.of(own), form.rounding(&self.weights[index]))
        else {
            return Ok(None);
        };
        let key = (source, form);
        if !self.treatments.borrow().contains_key(&key) {
            let readers =
                Vec::from_iter(seen.readers.iter().copied().filter(|&other| self.suits(other, form)));
            let matrices =
                readers.iter().map(|&other| self.weights[other].matrix()).collect::<Result<Vec<_>>>()?;
            // Evening out changes the weights, so nothing else may read them.
            let may_divide =
                form != STORED_BYTES && readers.iter().all(|&other| self.weights[other].uses.len() == 1);
            let chosen =
                Treatment::choose(&seen.activations, &Vec::from_iter(&matrices), grid, rounding, may_divide);
            self.treatments.borrow_mut().insert(key.clone(), (Rc::new(chosen), readers));
        }
        let (treatment, readers) = &self.treatments.borrow()[&key];
        Ok(readers
            .iter()
            .position(|&other| other == index)
            .map(|at| (treatment.clone(), treatment.noise[at])))
    }

    /// The forecast squared relative error of the weight's layers, and whether their input is evened out.
    pub fn forecast(&self, index: usize, form: Form) -> Result<(f64, bool)> {
        let weight = &self.weights[index];
        for own in &weight.uses {
            if let Some((treatment, noise)) = self.treatment(index, own, form)? {
                return Ok((noise.into(), treatment.divisors.is_some()));
            }
        }
        // These are the errors on normally distributed numbers.
        let error: f64 = match form.rounding(weight) {
            None => 2e-4,
            Some((Grid::Blocks { bits: 4, block }, _)) => 0.05 + 0.006 * f64::from(block.ilog2()),
            Some((_, InputRounding::None | InputRounding::Blocks(_))) => 0.008,
            Some(_) => 0.015,
        };
        Ok((error * error, false))
    }

    pub fn encode(&self, index: usize, form: Form) -> Result<Rc<Encoded>> {
        if let Some(known) = self.encoded.borrow().get(&(index, form)) {
            return Ok(known.clone());
        }
        let weight = &self.weights[index];
        let treated =
            |own| Ok(self.treatment(index, own, form)?.map_or_else(|| Treatment::blind().into(), |x| x.0));
        let treatments = weight.uses.iter().map(treated).collect::<Result<Vec<_>>>()?;
        let encoded = Rc::new(match form.rounding(weight) {
            Some((grid, _)) => self.round(weight, form, grid, treatments)?,
            None => {
                let halves = Tensor::new(weight.value.shape(), to_halves(weight.value.load()?.as_slice()?)?)?;
                Encoded { form, codes: halves.into(), scales: None, zeros: None, bias: None, treatments }
            }
        });
        self.encoded.borrow_mut().insert((index, form), encoded.clone());
        Ok(encoded)
    }

    fn round(
        &self,
        weight: &Weight,
        form: Form,
        grid: Grid,
        treatments: Vec<Rc<Treatment>>,
    ) -> Result<Encoded> {
        let (mut matrix, divisors) = (weight.matrix()?, treatments[0].divisors.as_deref());
        divisors.inspect(|divisors| matrix.scale_channels(divisors));
        let divided = |list: Vec<f32>, power: i32| match divisors {
            Some(divisors) => list.iter().zip(divisors).map(|(x, by)| x / by.powi(power)).collect(),
            None => list,
        };
        let seen =
            |role| Some(&self.calibration.of(weight.sole_use().filter(|own| own.role == role)?)?.activations);

        let (mut importance, mut feedback) = (None, None);
        // The error of 8-bit blocks is too small to be worth the time.
        if let Some(inputs) = seen(Role::Product).filter(|_| !matches!(grid, Grid::Blocks { bits: 8, .. })) {
            // A channel that is quiet in the samples may not always be.
            let energy: Vec<f32> = divided(inputs.energy(), 2);
            let mean = energy.iter().sum::<f32>() / energy.len() as f32;
            importance = Some(Vec::from_iter(energy.iter().map(|own| own / mean + 0.25)));
            feedback = Feedback::new(self.engine, inputs, divisors)?;
        }
        let rounded = Rounded::new(self.engine, &matrix, grid, importance.as_deref(), feedback.as_ref())?;

        let mut bias = None;
        if let Some(inputs) = seen(Role::Convolution) {
            let (own, shifts) = (&weight.uses[0], rounded.mean_shift(&matrix, &divided(inputs.means(), 1)));
            let old = match &own.bias {
                Some(old) => Some(cast(&old.load()?, DType::F32)?.as_slice::<f32>()?.to_vec()),
                None => given(&own.node, 2).is_none().then(|| vec![0.0; shifts.len()]),
            };
            let new = old
                .map(|old| Tensor::vector(old.iter().zip(shifts).map(|(old, shift)| old - shift).collect()));
            bias = new.map(|new| cast(&new, weight.value.dtype())).transpose()?.map(Constant::from);
        }

        let (outputs, depth, channels) = (weight.outputs(), matrix.depth, matrix.channels);
        let bytes = |dtype, shape: &[usize], bytes: Vec<u8>| Tensor::from_bytes(dtype, shape, bytes.into());
        let (codes, scales, zeros) = match grid {
            Grid::Rows(_) => {
                let codes = match weight.outputs_first() {
                    true => rounded.transposed_codes(depth / channels, channels)?,
                    false => rounded.transposed_codes(outputs, depth)?,
                };
                let is_reshaped = weight.outputs_first() && weight.value.shape()[0] != outputs;
                let shape = if is_reshaped { &[outputs, depth] } else { weight.value.shape() };
                let zeros = Tensor::vector(vec![0i8; outputs]);
                (bytes(DType::I8, shape, codes)?, Tensor::vector(rounded.steps()), Some(zeros))
            }
            Grid::Blocks { bits, block } => {
                let blocks = depth.div_ceil(block);
                let zeros = bytes(DType::U8, &[outputs, blocks.div_ceil(2)], rounded.packed_zeros()?)?;
                let codes = bytes(DType::U8, &[outputs, blocks, block * bits / 8], rounded.packed_codes()?)?;
                let steps = match rounded.has_half_steps() {
                    true => Tensor::new(&[outputs, blocks], to_halves(&rounded.steps())?)?,
                    false => Tensor::new(&[outputs, blocks], rounded.steps())?,
                };
                (codes, steps, (bits == 4).then_some(zeros))
            }
        };
        let (scales, zeros) = (Some(scales.into()), zeros.map(Constant::from));
        Ok(Encoded { form, codes: codes.into(), scales, zeros, bias, treatments })
    }
}
