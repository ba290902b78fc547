//! `OrtShapeInferContext`: what a custom operator's own shape rule works with. It sees each open size as a symbol
//! named after its formula, and can pass such names on to its outputs.

use std::collections::HashMap;

use sardonyx::DType;
use sardonyx::model::{DeclaredDim, TensorType};
use sardonyx::ops::{Descriptor, Dim, Infer};
use sardonyx_cpu::Lock;

use crate::attributes::Attribute;
use crate::boundary::{Handle, Lent, Out};
use crate::types::TensorInfo;

fn axis(size: &Dim) -> DeclaredDim {
    size.as_const().map_or_else(|| DeclaredDim::Named(size.to_string().into()), DeclaredDim::Size)
}

/// What is known of a tensor, as a file would declare it.
pub fn declared(descriptor: &Descriptor) -> TensorType {
    TensorType {
        dtype: descriptor.dtype(),
        shape: descriptor.shape().map(|shape| shape.iter().map(axis).collect()),
    }
}

pub struct ShapeContext {
    inputs: Vec<Handle<TensorInfo>>,
    knows_all_ranks: bool,
    /// The sizes of all the inputs' axes.
    sizes: Vec<Dim>,
    attributes: Vec<Handle<Attribute>>,
    outputs: Lock<HashMap<usize, TensorType>>,
}

objects!(ShapeContext = "OrtShapeInferContext");

impl ShapeContext {
    pub fn new(cx: &Infer) -> Self {
        let (positions, node) = (|| 0..cx.input_count(), cx.node());
        let info = |index| TensorInfo::of(&cx.descriptor(index).map(declared).unwrap_or_default());
        Self {
            inputs: positions().map(info).map(Handle::new).collect(),
            knows_all_ranks: positions().all(|index| !cx.has(index) || cx.shape(index).is_ok()),
            sizes: positions().filter_map(|index| cx.shape(index).ok()).flatten().cloned().collect(),
            attributes: node.attributes.iter().cloned().map(Attribute::new).map(Handle::new).collect(),
            outputs: Lock::default(),
        }
    }

    pub fn knows_all_ranks(&self) -> bool {
        self.knows_all_ranks
    }

    /// The type and the shape that the rule gave an output, if it did. A size that it left open depends on the data.
    pub fn output(&self, index: usize, cx: &mut Infer) -> (Option<DType>, Option<Vec<Dim>>) {
        let TensorType { dtype, shape } = self.outputs.lock().remove(&index).unwrap_or_default();
        let size = |own: &DeclaredDim| match own {
            DeclaredDim::Size(size) => Dim::from(*size),
            _ => self
                .sizes
                .iter()
                .find(|size| axis(size) == *own)
                .cloned()
                .unwrap_or_else(|| cx.fresh("custom", None)),
        };
        (dtype, shape.map(|shape| shape.iter().map(size).collect()))
    }
}

entries! { OrtApi;
    fn ShapeInferContext_GetInputCount(context: &ShapeContext, out: Out<usize>) {
        out.set(context.inputs.len())
    }
    fn ShapeInferContext_GetInputTypeShape(context: &ShapeContext, index: usize, out: Lent<TensorInfo>) {
        out.lend(context.inputs.get(index).ok_or_else(|| invalid!("the node has no input {index}"))?)
    }
    fn ShapeInferContext_GetAttribute(context: &ShapeContext, name: &str, out: Lent<Attribute>) {
        let attribute = context.attributes.iter().find(|own| own.attribute.name == name);
        out.lend(attribute.ok_or_else(|| invalid!("the node has no attribute `{name}`"))?)
    }
    fn ShapeInferContext_SetOutputTypeShape(context: &ShapeContext, index: usize, info: &TensorInfo) {
        context.outputs.lock().insert(index, info.to_type());
    }
}
