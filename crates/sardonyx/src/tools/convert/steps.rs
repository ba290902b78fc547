//! Taking one node across one version of its operator, in either direction.

mod down;
mod up;

use sardonyx_dim::Dim;
use sardonyx_ir::model::{AttributeValue, Node};
use sardonyx_ir::{Name, Result, error};
use sardonyx_tensor::{DType, Tensor};

use super::opset::Surroundings;
use crate::tools::emit::{Emitter, given};

/// A node, and the opset in which its operator changed. A step emits nodes of the opset on the other side.
pub struct Step<'a> {
    pub node: Node,
    pub version: u32,
    pub around: Surroundings<'a>,
    pub e: &'a Emitter<'a>,
}

/// The coefficients of HammingWindow before it had attributes for them, whose defaults differ.
const HAMMING: [(&str, f32); 2] = [("alpha", 25.0 / 46.0), ("beta", 21.0 / 46.0)];

/// The tensor that an attribute becomes.
#[derive(Clone, Copy)]
enum Kind {
    Ints,
    /// One integer, in a list.
    ListedInt,
    Int,
    Floats,
    Float,
    /// A scalar of the first input's type.
    Element,
}

/// The attributes that became inputs 1, 2 and so on in a version.
fn moved(op_type: &str, version: u32) -> &'static [(&'static str, Kind)] {
    use Kind::*;
    match (op_type, version) {
        ("Reshape", 5) => &[("shape", Ints)],
        ("Upsample", 9) => &[("scales", Floats)],
        ("Slice", 10) => &[("starts", Ints), ("ends", Ints), ("axes", Ints)],
        ("TopK", 10) => &[("k", ListedInt)],
        ("Clip", 11) => &[("min", Element), ("max", Element)],
        ("Pad", 11) => &[("pads", Ints), ("value", Element)],
        ("Dropout", 12) => &[("ratio", Float)],
        ("Split", 13) => &[("split", Ints)],
        ("ReduceSum" | "Squeeze" | "Unsqueeze", 13) => &[("axes", Ints)],
        (reduction, 18) if reduction.starts_with("Reduce") => &[("axes", Ints)],
        ("DFT", 20) => &[("", Int), ("axis", Int)],
        _ => &[],
    }
}

impl Step<'_> {
    fn name(&self, input: usize) -> Result<&Name> {
        given(&self.node, input).ok_or_else(|| error!(InvalidModel, "input {input} is missing"))
    }

    /// The first input and the first output.
    pub fn ends(&self) -> Result<(Name, Name)> {
        let output =
            self.node.outputs.first().ok_or_else(|| error!(InvalidModel, "the node has no output"))?;
        Ok((self.name(0)?.clone(), output.clone()))
    }

    fn unknown(&self, what: &str, input: usize) -> sardonyx_ir::Error {
        error!(
            Unsupported,
            "across opset {}, the {what} of input {input} must be known before the run", self.version
        )
    }

    pub fn dtype(&self, input: usize) -> Result<DType> {
        self.around.describe(self.name(input)?).dtype().ok_or_else(|| self.unknown("type", input))
    }

    pub fn shape(&self, input: usize) -> Result<&[Dim]> {
        self.around.describe(self.name(input)?).shape().ok_or_else(|| self.unknown("rank", input))
    }

    pub fn size(&self, input: usize, axis: usize) -> Result<i64> {
        self.shape(input)?.get(axis).and_then(Dim::as_const).ok_or_else(|| self.unknown("size", input))
    }

    /// An axis of the first input, counted from the front.
    pub fn resolved(&self, axis: i64) -> Result<i64> {
        Ok(if axis < 0 { axis + self.shape(0)?.len() as i64 } else { axis })
    }

    /// The contents of an input.
    fn constant(&self, input: usize) -> Result<Tensor> {
        self.around.describe(self.name(input)?).constant().ok_or_else(|| self.unknown("value", input))?.load()
    }

    pub fn numbers(&self, input: usize) -> Result<Vec<f64>> {
        sardonyx_ir::elements::to_floats(self.constant(input)?.view())
    }

    pub fn integers(&self, input: usize) -> Result<Vec<i64>> {
        sardonyx_ir::elements::to_ints(self.constant(input)?.view())
    }

    /// A scalar of the first input's type.
    pub fn element(&self, value: f64) -> Result<Name> {
        Ok(self.e.constant(crate::tools::cast(&Tensor::scalar(value), self.dtype(0)?)?))
    }

    fn take(&mut self, name: &str) -> Option<AttributeValue> {
        let position = self.node.attributes.iter().position(|own| own.name == name)?;
        Some(self.node.attributes.remove(position).value)
    }

    fn set(&mut self, name: &str, value: impl Into<AttributeValue>) {
        self.node = std::mem::take(&mut self.node).with(name, value);
    }

    fn set_input(&mut self, input: usize, name: Name) {
        if self.node.inputs.len() <= input {
            self.node.inputs.resize(input + 1, Name::default());
        }
        self.node.inputs[input] = name;
    }

    /// Drops the outputs after the first that nothing reads.
    fn drop_unused_outputs(&mut self) {
        while self.node.outputs.len() > 1
            && self.node.outputs.last().is_some_and(|last| !self.around.used.contains(last))
        {
            self.node.outputs.pop();
        }
    }

    /// Emits the node as it now is.
    fn keep(mut self) -> Result<()> {
        // `onnx.checker` fails on this operator's own default.
        if self.node.op_type == "MeanVarianceNormalization" && self.node.attribute("axes").is_none() {
            self.set("axes", vec![0i64, 2, 3]);
        }
        for names in [&mut self.node.inputs, &mut self.node.outputs] {
            while names.pop_if(|name| name.is_empty()).is_some() {}
        }
        self.e.push(self.node);
        Ok(())
    }
}
