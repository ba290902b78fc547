//! Sequences and maps. Their parts are copied on the way in and on the way out.

use ort_sys::ONNXType::{ONNX_TYPE_MAP, ONNX_TYPE_SEQUENCE};
use sardonyx::model::{TensorType, Type};
use sardonyx::ort::Code;
use sardonyx::{DType, Map, Tensor};
use sardonyx_tensor::try_collect;

use super::{Content, Value};
use crate::allocator::Allocator;
use crate::boundary::{Failure, New, Out, Result};

/// The type of a value within a container, or of the container; a tensor's shape is left open.
pub fn type_of(value: &sardonyx::Value) -> Option<Type> {
    let elements = |dtype| Type::Tensor(TensorType { dtype, shape: None });
    Some(match value {
        sardonyx::Value::Tensor(tensor) => elements(Some(tensor.dtype())),
        sardonyx::Value::Sequence(items) => {
            Type::Sequence(Some(Box::new(items.first().and_then(type_of).unwrap_or(elements(None)))))
        }
        sardonyx::Value::Map(map) => {
            Type::Map(Some(map.keys().dtype()), Some(Box::new(elements(Some(map.values().dtype())))))
        }
        _ => return None,
    })
}

fn picked(tensor: &Tensor, order: &[usize]) -> Result<Tensor> {
    if let Ok(strings) = tensor.as_slice::<String>() {
        return Ok(Tensor::vector(try_collect(order.iter().map(|&index| strings[index].clone()))?));
    }
    let size = tensor.dtype().size();
    let bytes =
        try_collect(order.iter().flat_map(|index| &tensor.as_bytes()[index * size..][..size]).copied())?;
    Ok(Tensor::from_bytes(tensor.dtype(), &[order.len()], bytes.into())?)
}

/// The keys or the values, in the order of the keys, in which ONNX Runtime keeps a map.
fn sorted(map: &Map, side: &Tensor) -> Result<Tensor> {
    let mut order = try_collect(0..map.keys().len())?;
    if let Ok(keys) = map.keys().as_slice::<String>() {
        order.sort_by_key(|&index| &keys[index]);
    } else if let Ok(keys) = map.keys().as_slice::<i64>() {
        order.sort_by_key(|&index| keys[index]);
    }
    picked(side, &order)
}

impl Value {
    fn container(&self) -> Result<sardonyx::Value> {
        match &*self.0 {
            Content::Other(value) if *value.lock() != sardonyx::Value::None => Ok(value.lock().clone()),
            _ => Err(Failure::new(Code::Fail, "the value is no sequence or map")),
        }
    }
}

fn new_map(parts: &[sardonyx::Value]) -> Result<sardonyx::Value> {
    let [keys, values] = parts else {
        return Err(invalid!("a map is made of two tensors, not {}", parts.len()));
    };
    let (keys, values) = (keys.tensor()?, values.tensor()?);
    require!(matches!(keys.dtype(), DType::I64 | DType::String), "a map's keys cannot be {}", keys.dtype());
    Ok(Map::new(keys.clone(), values.clone())?.into())
}

entries! { OrtApi;
    fn CreateValue(parts: Vec<&Value> = count, count: usize, kind: i32, out: New<Value>) {
        let parts = parts.into_iter().map(Value::to_owned_value).collect::<sardonyx::Result<Vec<_>>>()?;
        out.give(Value::new(if kind == ONNX_TYPE_MAP as i32 {
            new_map(&parts)?
        } else {
            require!(kind == ONNX_TYPE_SEQUENCE as i32, "only sequences and maps are made of other values");
            let is_uniform = parts.iter().all(|part| type_of(part) == type_of(&parts[0]));
            require!(is_uniform, "the items of a sequence must have one type");
            parts.into()
        })?)
    }
    fn GetValueCount(value: &Value, out: Out<usize>) {
        out.set(value.container()?.view().sequence().map_or(2, |items| items.len()))
    }
    fn GetValue(value: &Value, index: i32, _allocator: Option<Allocator>, out: New<Value>) {
        let part = match (value.container()?, index) {
            (sardonyx::Value::Map(map), 0) => Some(sorted(&map, map.keys())?.into()),
            (sardonyx::Value::Map(map), 1) => Some(sorted(&map, map.values())?.into()),
            (sardonyx::Value::Sequence(items), 0..) => items.get(index as usize).cloned(),
            _ => None,
        };
        out.give(Value::new(part.ok_or_else(|| invalid!("the value has no part {index}"))?)?)
    }
}
