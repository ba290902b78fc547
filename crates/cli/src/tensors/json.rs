//! Tensors as nested JSON lists.

use sardonyx::{DType, Result, Tensor};
use sardonyx_ir::limits::MAX_RANK;
use sardonyx_ir::{bail, ensure, error};
use sardonyx_tensor::try_claim;
use serde_json::Value;

use super::{Named, cast};

/// What an element takes as a JSON value, with its text and the lists around it.
const BYTES_PER_ELEMENT: usize = 128;

/// A file with one tensor, or with an object of them by name.
pub fn read(bytes: &[u8]) -> Result<Named> {
    let elements = bytes.iter().filter(|byte| matches!(byte, b',' | b'[' | b':')).count();
    try_claim(elements * BYTES_PER_ELEMENT + 4 * bytes.len())?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let named = |(name, value): (String, Value)| {
        let tensor = to_tensor(&value).map_err(|error| error.while_doing(format_args!("`{name}`")))?;
        Ok((name, tensor))
    };
    let malformed = |cause: serde_json::Error| {
        let line = text.split(|&byte| byte == b'\n').nth(cause.line().saturating_sub(1)).unwrap_or_default();
        let rest = line.get(cause.column().saturating_sub(1)..).unwrap_or_default();
        let error = error!(Format, "not UTF-8 JSON: {cause}");
        match rest.starts_with(b"NaN") || rest.starts_with(b"Infinity") {
            true => error.with_note("JSON has no NaN or infinity: save such a tensor as .npy"),
            false => error,
        }
    };
    match serde_json::from_slice(text).map_err(malformed)? {
        Value::Object(fields) => fields.into_iter().map(named).collect(),
        value => Ok(vec![(String::new(), to_tensor(&value)?)]),
    }
}

/// The tensor that `text` writes out; `None` if it is rather a file's name.
pub fn parse_literal(text: &str) -> Option<Result<Tensor>> {
    match serde_json::from_str(text) {
        Ok(value) => Some(to_tensor(&value)),
        Err(cause) => {
            text.trim_start().starts_with('[').then(|| Err(error!(InvalidInput, "not a JSON list: {cause}")))
        }
    }
}

fn to_tensor(value: &Value) -> Result<Tensor> {
    let (mut shape, mut level) = (Vec::new(), vec![value]);
    while let Some(Value::Array(first)) = level.first() {
        let (axis, size) = (shape.len(), first.len());
        let rows = level.iter().map(|row| row.as_array().filter(|row| row.len() == size));
        let Some(rows) = rows.collect::<Option<Vec<_>>>() else {
            bail!(InvalidInput, "the lists on axis {axis} differ in length")
        };
        ensure!(axis < MAX_RANK, Limit, "the lists nest more than {MAX_RANK} deep");
        shape.push(size);
        level = rows.into_iter().flatten().collect();
    }
    let all = level.iter().copied();
    let tensor = if let Some(integers) = all.clone().map(Value::as_i64).collect() {
        Tensor::new(&shape, integers)
    } else if let Some(floats) = all.clone().map(Value::as_f64).collect() {
        Tensor::new(&shape, floats)
    } else if let Some(flags) = all.clone().map(Value::as_bool).collect() {
        Tensor::new(&shape, flags)
    } else if let Some(texts) = all.map(|value| value.as_str().map(String::from)).collect() {
        Tensor::new(&shape, texts)
    } else {
        bail!(InvalidInput, "the elements must be all numbers, all strings, or all true or false")
    };
    Ok(tensor?)
}

/// The elements in row-major order. JSON has no NaN or infinity, so those are strings.
pub fn to_json(tensor: &Tensor) -> Result<Vec<Value>> {
    fn each<T: sardonyx::Element>(tensor: &Tensor, convert: impl Fn(T) -> Value) -> Result<Vec<Value>> {
        Ok(cast(tensor, T::DTYPE)?.as_slice::<T>()?.iter().cloned().map(convert).collect())
    }
    let texts = tensor.as_slice::<String>().map_or(0, |texts| texts.iter().map(String::len).sum());
    try_claim(tensor.len().saturating_mul(BYTES_PER_ELEMENT) + 16 * texts)?;
    // Going through the shortest text keeps 0.1 from becoming 0.10000000149011612.
    let float = |text: String| {
        text.parse::<f64>().ok().filter(|x| x.is_finite()).map_or_else(|| text.into(), Value::from)
    };
    match tensor.dtype() {
        DType::String => each::<String>(tensor, Value::from),
        DType::Bool => each::<bool>(tensor, Value::from),
        DType::U64 => each::<u64>(tensor, Value::from),
        DType::F64 => each(tensor, |x: f64| float(x.to_string())),
        DType::C64 => each::<[f32; 2]>(tensor, Value::from),
        DType::C128 => each::<[f64; 2]>(tensor, Value::from),
        dtype if dtype.is_float() => each(tensor, |x: f32| float(x.to_string())),
        _ => each::<i64>(tensor, Value::from),
    }
}
