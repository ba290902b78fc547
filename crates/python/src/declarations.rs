//! A model's inputs and outputs, spelled as `onnxruntime` spells them.

use pyo3::prelude::*;
use sardonyx::DType;
use sardonyx::model::{DeclaredDim, Type, ValueInfo};

/// The name, the type and the shape.
pub type Declaration = (String, String, Vec<Option<Axis>>);

#[derive(IntoPyObject)]
pub enum Axis {
    Size(i64),
    Name(String),
}

pub fn declarations(values: &[ValueInfo]) -> Vec<Declaration> {
    let axis = |dim: &DeclaredDim| match dim {
        DeclaredDim::Size(size @ 0..) => Some(Axis::Size(*size)),
        DeclaredDim::Named(name) => Some(Axis::Name(name.to_string())),
        _ => None,
    };
    let declare = |value: &ValueInfo| {
        let shape = shape_of(value.r#type.as_ref()).iter().map(axis).collect();
        (value.name.to_string(), type_text(value.r#type.as_ref()), shape)
    };
    values.iter().map(declare).collect()
}

fn shape_of(declared: Option<&Type>) -> &[DeclaredDim] {
    match declared {
        Some(Type::Tensor(tensor) | Type::SparseTensor(tensor)) => {
            tensor.shape.as_deref().unwrap_or_default()
        }
        Some(Type::Optional(content)) => shape_of(content.as_deref()),
        _ => &[],
    }
}

fn type_text(declared: Option<&Type>) -> String {
    let name = |dtype: Option<DType>| dtype.map_or("undefined", DType::onnx_name);
    match declared {
        Some(Type::Tensor(tensor)) => format!("tensor({})", name(tensor.dtype)),
        Some(Type::SparseTensor(tensor)) => format!("sparse_tensor({})", name(tensor.dtype)),
        Some(Type::Sequence(item)) => format!("seq({})", type_text(item.as_deref())),
        Some(Type::Map(key, value)) => format!("map({},{})", name(*key), type_text(value.as_deref())),
        Some(Type::Optional(content)) => format!("optional({})", type_text(content.as_deref())),
        Some(Type::Opaque { domain, name }) => format!("opaque({domain},{name})"),
        _ => name(None).to_owned(),
    }
}

/// The code, NumPy's name and ONNX's name of each element type.
#[pyfunction]
pub fn element_types() -> Vec<(i64, &'static str, &'static str)> {
    DType::ALL.iter().map(|dtype| (dtype.code(), dtype.name(), dtype.onnx_name())).collect()
}
