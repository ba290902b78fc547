//! Tensors as nested JSON lists.

use sardonyx::{DType, Result, Tensor};
use sardonyx_ir::limits::MAX_RANK;
use sardonyx_ir::{bail, ensure, error};
use sardonyx_tensor::try_claim;
use serde_json::Value;

use super::{Named, cast};

/// What an element takes as a JSON value, with its text and the lists around it.
const BYTES_PER_ELEMENT: usize = 128;

/// The values in a file: one, or in JSON Lines one for each line.
pub fn documents(bytes: &[u8]) -> Result<Vec<Value>> {
    let elements = bytes.iter().filter(|byte| matches!(byte, b',' | b'[' | b':' | b'\n')).count();
    try_claim(elements * BYTES_PER_ELEMENT + 4 * bytes.len())?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let malformed = |cause: serde_json::Error| {
        let line = text.split(|&byte| byte == b'\n').nth(cause.line().saturating_sub(1)).unwrap_or_default();
        let rest = line.get(cause.column().saturating_sub(1)..).unwrap_or_default();
        let error = error!(Format, "not UTF-8 JSON: {cause}");
        match rest.starts_with(b"NaN") || rest.starts_with(b"Infinity") {
            true => error.with_note(
                "JSON has no NaN or infinity: write null for a missing value, or save the tensor as .npy",
            ),
            false => error,
        }
    };
    let all: Vec<Value> = serde_json::Deserializer::from_slice(text)
        .into_iter()
        .collect::<Result<_, _>>()
        .map_err(malformed)?;
    ensure!(!all.is_empty(), Format, "the file is empty");
    Ok(all)
}

/// One tensor, or an object of them by name.
pub fn to_named(document: Value) -> Result<Named> {
    let named = |(name, value): (String, Value)| {
        let tensor = to_tensor(&value).map_err(|error| error.while_doing(format_args!("`{name}`")))?;
        Ok((name, tensor))
    };
    match document {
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

/// Whole numbers beyond this may have been rounded on their way into a `float64`.
pub const EXACT_WHOLE: f64 = (1u64 << 53) as f64;

/// A float; `null` is a missing one, and [`to_json`] writes what JSON lacks as text.
pub fn as_float(value: &Value) -> Option<f64> {
    match value {
        Value::Null => Some(f64::NAN),
        Value::String(text) if matches!(&**text, "NaN" | "inf" | "-inf") => text.parse().ok(),
        other => other.as_f64(),
    }
}

/// Nested lists, in the first type that holds their elements exactly.
pub fn to_tensor(value: &Value) -> Result<Tensor> {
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
    let small_whole = |x: &f64| x.fract() == 0.0 && x.abs() < EXACT_WHOLE;
    let as_whole =
        |value: &Value| value.as_i64().or_else(|| Some(value.as_f64().filter(small_whole)? as i64));
    let is_large = |whole: &i64| whole.unsigned_abs() as f64 >= EXACT_WHOLE;
    let tensor = if let Some(integers) = all.clone().map(Value::as_i64).collect() {
        Tensor::new(&shape, integers)
    } else if let Some(integers) = all.clone().map(Value::as_u64).collect() {
        Tensor::new(&shape, integers)
    } else if let Some(integers) =
        all.clone().map(as_whole).collect::<Option<Vec<_>>>().filter(|all| all.iter().any(is_large))
    {
        Tensor::new(&shape, integers)
    } else if let Some(floats) =
        all.clone().map(as_float).collect::<Option<_>>().filter(|_| !all.clone().all(Value::is_string))
    {
        Tensor::new(&shape, floats)
    } else if let Some(flags) = all.clone().map(Value::as_bool).collect() {
        Tensor::new(&shape, flags)
    } else if let Some(texts) = all.map(|value| value.as_str().map(String::from)).collect() {
        Tensor::new(&shape, texts)
    } else {
        bail!(InvalidInput, "the elements must be all numbers or null, all strings, or all true or false")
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

/// A tensor as nested lists.
pub fn to_nested(tensor: &Tensor) -> Result<Value> {
    fn nest(shape: &[usize], elements: &mut dyn Iterator<Item = Value>) -> Value {
        match shape.split_first() {
            Some((&size, inner)) => (0..size).map(|_| nest(inner, elements)).collect(),
            None => elements.next().unwrap_or_default(),
        }
    }
    // An empty tensor can still have many lists.
    let lists = tensor.shape().iter().take_while(|&&size| size > 0).product::<usize>();
    try_claim(lists.saturating_mul(BYTES_PER_ELEMENT))?;
    Ok(nest(tensor.shape(), &mut to_json(tensor)?.into_iter()))
}
