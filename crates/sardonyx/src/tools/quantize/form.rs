//! The forms that a weight can take, and what each costs.

use std::fmt;

use sardonyx_rounding::{Grid, InputRounding, Sums};
use sardonyx_tensor::{DType, f16};

use super::survey::{Role, Weight};
use super::{Goal, Recipe};

/// What a layer with 8-bit weights for each channel does with its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Float,
    PerRow,
    Calibrated,
}

/// How a weight is stored and multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Half,
    /// Bytes with a scale for each output channel.
    Bytes(Input, Sums),
    /// MatMulNBits, which rounds its input to 8 bits in the same blocks.
    Blocks {
        bits: usize,
        block: usize,
    },
}

/// Bytes that are decoded before they are multiplied.
pub const STORED_BYTES: Form = Form::Bytes(Input::Float, Sums::Wide);

/// The deepest sum of products of bytes that cannot overflow 32 bits.
const DEEPEST_SUM: usize = 33_000;

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Half => f.write_str("float16 weights"),
            Self::Bytes(Input::Float, _) => f.write_str("int8 weights"),
            Self::Bytes(Input::PerRow, _) => f.write_str("int8 with per-row activations"),
            Self::Bytes(Input::Calibrated, _) => f.write_str("int8 with calibrated activations"),
            Self::Blocks { bits, block } => write!(f, "{bits}-bit blocks of {block}"),
        }
    }
}

impl Form {
    /// How the weights and the input of `weight`'s layers are rounded; `None` for 16-bit floats.
    pub fn rounding(self, weight: &Weight) -> Option<(Grid, InputRounding)> {
        Some(match self {
            Self::Half => return None,
            Self::Blocks { bits, block } => (Grid::Blocks { bits, block }, InputRounding::Blocks(block)),
            Self::Bytes(Input::Float, sums) => (Grid::Rows(sums), InputRounding::None),
            Self::Bytes(Input::PerRow, sums) => (Grid::Rows(sums), InputRounding::Rows),
            Self::Bytes(Input::Calibrated, sums) => {
                (Grid::Rows(sums), InputRounding::Fixed { clips: weight.has(Role::Convolution) })
            }
        })
    }

    /// The bytes that `weight` takes in a file.
    pub fn bytes(self, weight: &Weight) -> usize {
        let depth = weight.depth();
        match self {
            Self::Half => 2 * weight.value.len(),
            Self::Bytes(..) => weight.outputs() * (depth + 5),
            Self::Blocks { bits, block } => {
                let blocks = depth.div_ceil(block);
                weight.outputs()
                    * (blocks * (block * bits / 8 + 2) + if bits == 4 { blocks.div_ceil(2) } else { 0 })
            }
        }
    }

    /// Whether `weight` can take this form and be smaller for it. `is_observed` says that its inputs have been seen.
    pub fn suits(self, weight: &Weight, is_observed: bool) -> bool {
        let (is_product, is_convolution) = (weight.has(Role::Product), weight.has(Role::Convolution));
        let is_integer = !weight.is_decoded() && weight.depth() <= DEEPEST_SUM;
        let is_possible = match self {
            Self::Half => weight.peak <= f16::MAX.to_f32(),
            Self::Bytes(Input::Float, _) => true,
            Self::Bytes(Input::PerRow, _) => is_integer && is_product,
            Self::Bytes(Input::Calibrated, _) => {
                let is_single = weight.value.dtype() == DType::F32;
                is_integer && is_observed && (is_product || (is_convolution && is_single))
            }
            Self::Blocks { block, .. } => {
                let is_whole = weight.depth().is_multiple_of(block) || !weight.has(Role::Lookup);
                !weight.is_decoded() && !is_convolution && is_whole
            }
        };
        is_possible && weight.peak.is_finite() && self.bytes(weight) < weight.bytes()
    }

    /// The smallest form with blocks of at most `longest`.
    fn blocks(weight: &Weight, bits: usize, longest: usize) -> Self {
        let forms = [32, 64, 128]
            .into_iter()
            .filter(|&block| block <= longest)
            .map(|block| Self::Blocks { bits, block });
        forms.min_by_key(|form| form.bytes(weight)).unwrap_or(Self::Blocks { bits, block: longest })
    }

    /// The forms that a search may give `weight`, if they suit it.
    pub fn candidates(weight: &Weight, goal: Goal, processor: Processor) -> Vec<Self> {
        let mut forms = vec![Self::Half, STORED_BYTES];
        // Without a byte dot product, only the narrowest weights make 8-bit convolutions faster than Winograd's method.
        let narrow = (goal == Goal::Speed && !processor.has_byte_dot).then_some(Sums::Quads);
        for sums in [Sums::Pairs].into_iter().chain(narrow) {
            forms.extend([Self::Bytes(Input::PerRow, sums), Self::Bytes(Input::Calibrated, sums)]);
        }
        let is_multiplied = weight.has(Role::Product);
        let blocks = [(8, 128, is_multiplied), (4, 128, true), (4, 32, true)];
        for (bits, longest, applies) in blocks {
            let form = Self::blocks(weight, bits, longest);
            if applies && (is_multiplied || goal == Goal::Size) && !forms.contains(&form) {
                forms.push(form);
            }
        }
        forms
    }

    /// The forms that a recipe gives `weight`, best first.
    pub fn of_recipe(weight: &Weight, recipe: Recipe) -> Vec<Self> {
        let bytes = Self::blocks(weight, 8, 64);
        let mut forms = Vec::new();
        match recipe {
            Recipe::Float16 => return vec![Self::Half],
            _ if weight.has(Role::Other) => return forms,
            // Tables, and the last layers that share them, lose most from 4 bits.
            Recipe::Int4
                if weight.has(Role::Product) && !weight.has(Role::Lookup) && weight.depth() >= 32 =>
            {
                forms.push(Self::blocks(weight, 4, 32));
            }
            _ => {}
        }
        if weight.has(Role::Product) {
            // Blocks confine the harm of an outlier, but short or ragged ones waste room.
            forms.extend((bytes.bytes(weight) * 25 <= weight.value.len() * 26).then_some(bytes));
            forms.push(Self::Bytes(Input::PerRow, Sums::Pairs));
        }
        forms.extend([Self::Bytes(Input::Calibrated, Sums::Pairs), STORED_BYTES]);
        forms
    }
}

/// What the speed of the forms depends on.
#[derive(Clone, Copy)]
pub struct Processor {
    /// Whether it has VNNI or NEON's dot product.
    pub has_byte_dot: bool,
}

/// What the layers of one weight do in an average run.
#[derive(Clone, Copy, Default)]
pub struct Load {
    /// The positions that the weight is applied at.
    pub positions: f64,
    /// The elements of their inputs, each divided by the number of layers that read it.
    pub inputs: f64,
}

// Times are in multiply-adds of a large `float32` product. They are estimates rather than measurements, so that a
// search gives the same file each time.
/// Reading a byte of weights.
const BYTE: f64 = 2.0;
/// One pass over one element.
const PASS: f64 = 10.0;
/// Starting a kernel.
const CALL: f64 = 20_000.0;

impl Processor {
    /// The time of `weight`'s layers in `form`. `is_divided` says that their input is evened out first.
    pub fn time(self, weight: &Weight, form: Option<Form>, load: Load, is_divided: bool) -> f64 {
        if load.positions == 0.0 {
            return 0.0;
        }
        let ((channels, groups), either) =
            (weight.channels(), |with, without| if self.has_byte_dot { with } else { without });
        let has_winograd = weight.value.shape().get(2..) == Some(&[3, 3]) && groups == 1;
        let float = if has_winograd { 0.6 } else { 1.0 };
        let rate = match form {
            None | Some(Form::Half) => float,
            Some(Form::Bytes(Input::Float, _)) => float * 1.02,
            // Few channels leave most of a vector of bytes empty.
            Some(Form::Bytes(..)) if channels < 16 => 1.0,
            Some(Form::Bytes(_, Sums::Quads)) => either(0.3, 0.38),
            Some(Form::Bytes(..)) => either(0.3, 0.5),
            Some(Form::Blocks { bits, block }) => either(0.08, 0.11) * bits as f64 + 6.0 / block as f64,
        };
        let (input_passes, output_passes, calls) = match form {
            Some(Form::Bytes(Input::PerRow, _)) => (3.0, 1.0, 6.0),
            Some(Form::Bytes(Input::Calibrated, _)) => (1.0, 0.0, 1.0),
            Some(Form::Blocks { .. }) => (1.0, 0.0, 0.0),
            _ => (0.0, 0.0, 0.0),
        };
        // A convolution with float inputs has its weights decoded at load.
        let is_packed =
            |form: &Form| *form != STORED_BYTES || !weight.is_decoded() && weight.has(Role::Product);
        let bytes = form.filter(is_packed).map_or(weight.bytes(), |form| form.bytes(weight));
        let extra = f64::from(u8::from(is_divided));
        load.positions * (weight.value.len() as f64 * rate + weight.outputs() as f64 * output_passes * PASS)
            + load.inputs * (input_passes + extra) * PASS
            + bytes as f64 * BYTE
            + (calls + extra) * CALL
    }
}
