//! The nodes that stand for a layer in each form. All are ones that ONNX Runtime has too.

use std::collections::HashMap;
use std::rc::Rc;

use sardonyx_ir::model::Node;
use sardonyx_ir::{Constant, Name};
use sardonyx_rounding::Treatment;
use sardonyx_tensor::{DType, Tensor};

use super::encode::Encoded;
use super::form::{Form, Input};
use super::rewrite::MICROSOFT;
use super::survey::{Role, Weight};
use crate::tools::emit::{Emitter, Names, float, given, int, node};

/// An encoded weight, with the names of its parts.
pub struct Stored<'a> {
    pub weight: &'a Weight,
    pub encoded: &'a Encoded,
    codes: Name,
    scales: Name,
    zeros: Name,
}

impl<'a> Stored<'a> {
    pub fn new(weight: &'a Weight, encoded: &'a Encoded, names: &Names) -> Self {
        let name = |part: &str| names.fresh(&format!("{}_{part}", weight.name));
        Self { weight, encoded, codes: name("quantized"), scales: name("scales"), zeros: name("zero_points") }
    }

    pub fn parts(&self) -> impl Iterator<Item = (&Name, &Constant)> {
        let Encoded { codes, scales, zeros, .. } = self.encoded;
        let parts =
            [(&self.codes, Some(codes)), (&self.scales, scales.as_ref()), (&self.zeros, zeros.as_ref())];
        parts.into_iter().filter_map(|(name, part)| Some((name, part?)))
    }

    /// Floats in the weight's own type.
    fn narrowed(&self, e: &Emitter, floats: Name) -> Name {
        if self.weight.value.dtype() == DType::F32 {
            floats
        } else {
            e.cast(&floats, self.weight.value.dtype())
        }
    }

    /// The weight as floats. Blocks have no such form.
    pub fn decoded(&self, e: &Emitter) -> Option<Name> {
        let floats = match self.encoded.form {
            Form::Blocks { .. } => return None,
            Form::Half => e.cast(&self.codes, DType::F32),
            Form::Bytes(..) => {
                let axis = i64::from(!self.weight.outputs_first());
                e.op_with("DequantizeLinear", &[&self.codes, &self.scales, &self.zeros], "axis", axis)
            }
        };
        let shape = self.weight.value.shape();
        Some(self.narrowed(
            e,
            match self.encoded.codes.shape() == shape {
                true => floats,
                false => e.op(
                    "Reshape",
                    &[&floats, &e.ints(&Vec::from_iter(shape.iter().map(|&size| size as i64)))],
                ),
            },
        ))
    }

    /// An operator on blocks that reads `inputs`, the scales and any zero points.
    fn on_blocks(&self, e: &Emitter, op_type: &str, inputs: [&Name; 2]) -> Node {
        let is_half = self.encoded.scales.as_ref().is_some_and(|own| own.dtype().is_half());
        let scales = if is_half { &e.cast(&self.scales, DType::F32) } else { &self.scales };
        let zeros = self.encoded.zeros.as_ref().map(|_| &self.zeros);
        node(op_type, &Vec::from_iter(inputs.into_iter().chain([scales]).chain(zeros))).in_domain(MICROSOFT)
    }
}

/// An input that is ready to be multiplied: its values, and if those are bytes, their step and zero point.
#[derive(Clone)]
struct Prepared {
    values: Name,
    step: Name,
    zero: Name,
}

/// The inputs that a graph has prepared already, so that layers share the work.
#[derive(Default)]
pub struct Inputs(HashMap<Preparation, Prepared>);

/// An input, the form, whether it is transposed, its zero point, the bits of its step, and whose divisors it gets.
type Preparation = (Name, Form, bool, u8, u32, Option<*const Treatment>);

/// One node that reads an encoded weight.
pub struct Layer<'a> {
    pub e: &'a Emitter<'a>,
    pub stored: &'a Stored<'a>,
    pub node: &'a Node,
    pub treatment: &'a Rc<Treatment>,
    pub opset: u32,
}

impl Layer<'_> {
    /// Emits what replaces the node, and gives its result; `None` if the node can stay and read the decoded weight.
    pub fn emit(&self, role: Role, inputs: &mut Inputs) -> Option<Name> {
        match (role, self.stored.encoded.form) {
            (Role::Lookup, _) => Some(self.lookup()),
            (Role::Convolution, Form::Bytes(input, _)) => Some(self.convolution(input, inputs)),
            (Role::Product, Form::Blocks { .. } | Form::Bytes(Input::PerRow | Input::Calibrated, _)) => {
                Some(self.product(inputs))
            }
            _ => None,
        }
    }

    /// Only the rows that are asked for are decoded.
    fn lookup(&self) -> Name {
        let (e, stored, indices) = (self.e, self.stored, &self.node.inputs[1]);
        let rows = |table: &Name| e.op("Gather", &[table, indices]);
        let floats = match stored.encoded.form {
            Form::Half => e.cast(&rows(&stored.codes), DType::F32),
            Form::Bytes(..) => {
                let codes = e.cast(&rows(&stored.codes), DType::F32);
                e.op("Mul", &[&codes, &e.op("Unsqueeze", &[&rows(&stored.scales), &e.ints(&[-1])])])
            }
            Form::Blocks { bits, block } => {
                let table = e.op("Reshape", &[&stored.codes, &e.ints(&[0, -1])]);
                let gather = stored.on_blocks(e, "GatherBlockQuantized", [&table, indices]);
                e.add(gather.with("bits", bits).with("block_size", block))
            }
        };
        stored.narrowed(e, floats)
    }

    fn convolution(&self, input: Input, inputs: &mut Inputs) -> Name {
        let (e, mut conv) = (self.e, self.node.clone());
        if input != Input::Float {
            let Prepared { values, step, zero } = self.prepared(inputs);
            conv.inputs[0] = e.op("DequantizeLinear", &[&values, &step, &zero]);
        }
        if let Some(bias) = &self.stored.encoded.bias {
            conv.inputs.truncate(2);
            conv.inputs.push(e.constant(bias.clone()));
        }
        e.add(conv)
    }

    fn product(&self, inputs: &mut Inputs) -> Name {
        let (e, stored, weight) = (self.e, self.stored, self.stored.weight);
        let Prepared { values, step, zero } = self.prepared(inputs);
        let mut result = match stored.encoded.form {
            Form::Blocks { bits, block } => {
                let product = stored.on_blocks(e, "MatMulNBits", [&values, &stored.codes]);
                let product = product.with("K", weight.depth()).with("N", weight.outputs());
                e.add(product.with("bits", bits).with("block_size", block).with("accuracy_level", 4))
            }
            form => {
                let right =
                    if weight.outputs_first() { &e.op("Transpose", &[&stored.codes]) } else { &stored.codes };
                let sums = e.cast(&e.op("MatMulInteger", &[&values, right, &zero]), DType::F32);
                match form {
                    Form::Bytes(Input::PerRow, _) => {
                        e.op("Mul", &[&e.op("Mul", &[&sums, &stored.scales]), &step])
                    }
                    _ => e.op("Mul", &[&sums, &e.op("Mul", &[&stored.scales, &step])]),
                }
            }
        };
        // What else a Gemm does.
        let scaled = |value: Name, factor: &str| match float(self.node, factor) {
            None | Some(1.0) => value,
            Some(factor) => e.op("Mul", &[&value, &e.float(factor)]),
        };
        result = scaled(result, "alpha");
        if let Some(bias) = given(self.node, 2).filter(|_| float(self.node, "beta") != Some(0.0)) {
            result = e.op("Add", &[&result, &scaled(self.widened(bias), "beta")]);
        }
        stored.narrowed(e, result)
    }

    fn widened(&self, value: &Name) -> Name {
        if self.stored.weight.value.dtype() == DType::F32 {
            value.clone()
        } else {
            self.e.cast(value, DType::F32)
        }
    }

    fn prepared(&self, inputs: &mut Inputs) -> Prepared {
        let (treatment, is_transposed) = (self.treatment, int(self.node, "transA").unwrap_or(0) != 0);
        let divisors = treatment.divisors.as_ref().map(|_| Rc::as_ptr(treatment));
        let (name, form) = (self.node.inputs[0].clone(), self.stored.encoded.form);
        let key = (name, form, is_transposed, treatment.zero, treatment.step.to_bits(), divisors);
        inputs.0.entry(key).or_insert_with(|| self.prepare(is_transposed)).clone()
    }

    fn prepare(&self, is_transposed: bool) -> Prepared {
        let (e, mut x) = (self.e, self.widened(&self.node.inputs[0]));
        if is_transposed {
            x = e.op("Transpose", &[&x]);
        }
        if let Some(divisors) = &self.treatment.divisors {
            // A convolution has an axis after its channels for each of its kernel's.
            let mut shape = vec![1; self.stored.weight.value.shape().len() - 1];
            shape[0] = divisors.len();
            let factors = Tensor::new(&shape, divisors.iter().map(|by| by.recip()).collect());
            x = e.op("Mul", &[&x, &e.constant(factors.expect("the shape was made to fit"))]);
        }
        let zero = e.constant(Tensor::scalar(self.treatment.zero));
        let (values, step) = match self.stored.encoded.form {
            Form::Bytes(Input::Calibrated, _) => {
                let step = e.float(self.treatment.step);
                (e.op("QuantizeLinear", &[&x, &step, &zero]), step)
            }
            Form::Bytes(Input::PerRow, _) => {
                let step = self.row_steps(&x);
                (e.op("QuantizeLinear", &[&e.op("Div", &[&x, &step]), &e.float(1.0), &zero]), step)
            }
            _ => (x, Name::default()),
        };
        Prepared { values, step, zero }
    }

    /// For each row of `x`, the least step with which both its ends fit in a byte.
    fn row_steps(&self, x: &Name) -> Name {
        let (e, zero) = (self.e, f32::from(self.treatment.zero));
        let step = |reduction: &str, codes: f32| {
            let end = match self.opset {
                18.. => e.op(reduction, &[x, &e.ints(&[-1])]),
                _ => e.op_with(reduction, &[x], "axes", vec![-1i64]),
            };
            e.op("Mul", &[&end, &e.float(codes.recip())])
        };
        // A row of zeros must not be divided by zero.
        e.op("Max", &[&step("ReduceMax", 255.0 - zero), &step("ReduceMin", -zero), &e.float(1e-30)])
    }
}
