//! Declared types. They have no `Extra`, so each part is paired with the same part of the original.

use sardonyx_ir::model::{DeclaredDim, MessageKind, TensorType, Type, ValueInfo};
use sardonyx_ir::{Result, bail};
use sardonyx_tensor::DType;

use super::message;
use crate::read::Reader;
use crate::schema::{
    self, container_type, dimension, map_type, opaque_type, shape, tensor_type, type_proto::*,
};
use crate::wire::{Builder, Rope, Span};

pub fn value_info(info: &ValueInfo) -> Result<Rope> {
    let mut out = message(MessageKind::ValueInfo, &info.extra);
    out.optional_text(schema::value_info::NAME, &info.name);
    set_type(&mut out, schema::value_info::TYPE, info.r#type.as_ref())
        .map_err(|error| error.while_doing(format_args!("value `{}`", info.name)))?;
    Ok(out.finish())
}

pub fn r#type(r#type: &Type, original: Option<Span>) -> Result<Rope> {
    let number = match r#type {
        Type::Tensor(_) => TENSOR,
        Type::SparseTensor(_) => SPARSE_TENSOR,
        Type::Sequence(_) => SEQUENCE,
        Type::Map(..) => MAP,
        Type::Optional(_) => OPTIONAL,
        Type::Opaque { .. } => OPAQUE,
        _ => bail!(Unsupported, "ONNX cannot express the type {}", r#type),
    };
    let mut out = Builder::new(original);
    let mut inner = Builder::new(out.originals(number).pop());
    match r#type {
        Type::Tensor(tensor) | Type::SparseTensor(tensor) => set_tensor(&mut inner, tensor),
        Type::Sequence(element) | Type::Optional(element) => {
            set_type(&mut inner, container_type::ELEM_TYPE, element.as_deref())?;
        }
        Type::Map(key, value) => {
            set_dtype(&mut inner, map_type::KEY_TYPE, *key);
            set_type(&mut inner, map_type::VALUE_TYPE, value.as_deref())?;
        }
        Type::Opaque { domain, name } => {
            inner.optional_text(opaque_type::DOMAIN, domain);
            inner.optional_text(opaque_type::NAME, name);
        }
        _ => unreachable!("other types were refused above"),
    }
    out.remove(&[TENSOR, SPARSE_TENSOR, SEQUENCE, MAP, OPTIONAL, OPAQUE]);
    out.bytes(number, inner.finish());
    Ok(out.finish())
}

/// `None` removes a type that we understood, and keeps one that we did not.
fn set_type(out: &mut Builder, number: u32, value: Option<&Type>) -> Result<()> {
    match (value, out.originals(number).pop()) {
        (Some(value), original) => out.bytes(number, r#type(value, original)?),
        (None, Some(original)) if Reader::default().r#type(original)?.is_some() => out.remove(&[number]),
        (None, _) => {}
    }
    Ok(())
}

/// `None` removes an element type that we understood, and keeps one that we did not.
fn set_dtype(out: &mut Builder, number: u32, dtype: Option<DType>) {
    match dtype {
        Some(dtype) => out.int(number, dtype.code()),
        None if out.original(number).and_then(|code| DType::from_code(code.int().ok()?)).is_some() => {
            out.int(number, 0)
        }
        None => {}
    }
}

fn set_tensor(out: &mut Builder, tensor: &TensorType) {
    set_dtype(out, tensor_type::ELEM_TYPE, tensor.dtype);
    let Some(dims) = &tensor.shape else { return out.remove(&[tensor_type::SHAPE]) };
    let mut shape = Builder::new(out.originals(tensor_type::SHAPE).pop());
    // What the original says about each axis applies only while the rank is the same.
    let mut originals =
        Some(shape.originals(shape::DIM)).filter(|old| old.len() == dims.len()).into_iter().flatten();
    shape.remove(&[shape::DIM]);
    for dim in dims {
        let mut axis = Builder::new(originals.next());
        axis.remove(&[dimension::DIM_VALUE, dimension::DIM_PARAM]);
        match dim {
            DeclaredDim::Unknown => {}
            DeclaredDim::Size(size) => axis.int(dimension::DIM_VALUE, *size),
            DeclaredDim::Named(name) => axis.text(dimension::DIM_PARAM, name),
        }
        shape.bytes(shape::DIM, axis.finish());
    }
    out.bytes(tensor_type::SHAPE, shape.finish());
}
