//! Writing a run's outputs in the format that a file's name says.

use std::collections::HashSet;
use std::path::Path;

use sardonyx::{DType, Outputs, Result, Tensor, Value};
use sardonyx_ir::{bail, ensure, error};
use serde_json::Value as Json;

use crate::report::write_file;
use crate::tensors::json::to_nested;
use crate::tensors::{Named, extension, to_json, write_npy, write_npz, write_safetensors};

pub fn write(path: &Path, outputs: &Outputs) -> Result<()> {
    let only = |format: &str| match <[_; 1]>::try_from(flattened(outputs)) {
        Ok([only]) => Ok(only),
        Err(all) => Err(error!(
            InvalidInput,
            "a .{format} file holds one tensor, but there are {}: write .npz",
            all.len()
        )),
    };
    let contents = match extension(path).as_str() {
        "csv" => table(outputs, b','),
        "tsv" => table(outputs, b'\t'),
        "json" => distinct(outputs)
            .map(|(name, value)| Ok((name, as_json(value)?)))
            .collect::<Result<Json>>()
            .map(|all| format!("{all}\n").into()),
        "safetensors" => write_safetensors(&flattened(outputs)),
        "npy" => only("npy").and_then(|(name, tensor)| write_npy(&name, &tensor)),
        "pb" => only("pb").and_then(|(name, tensor)| sardonyx_onnx::write_tensor(&name, &tensor)),
        other @ ("png" | "jpg" | "jpeg" | "wav" | "jsonl" | "xlsx" | "parquet" | "txt") => Err(error!(
            Unsupported,
            "outputs can be written as .npz, .npy, .safetensors, .pb, .json, .csv or .tsv, not .{other}"
        )),
        _ => write_npz(&flattened(outputs)),
    };
    write_file(path, &contents.map_err(|error| error.in_file(path))?)
}

/// A model may list an output twice.
pub fn distinct(outputs: &Outputs) -> impl Iterator<Item = (&str, &Value)> {
    let mut seen = HashSet::new();
    outputs.iter().filter(move |(name, _)| seen.insert(*name))
}

/// The outputs as tensors: item 2 of a sequence `s` is `s/2`, and a map `m` is `m/keys` and `m/values`.
pub fn flattened(outputs: &Outputs) -> Named {
    distinct(outputs).flat_map(|(name, value)| tensors_in(name.to_owned(), value)).collect()
}

pub fn tensors_in(name: String, value: &Value) -> Named {
    match value {
        Value::Tensor(tensor) => vec![(name, tensor.clone())],
        Value::Sequence(items) => items
            .iter()
            .enumerate()
            .flat_map(|(index, item)| tensors_in(format!("{name}/{index}"), item))
            .collect(),
        Value::Map(map) => [("keys", map.keys()), ("values", map.values())]
            .map(|(part, x)| (format!("{name}/{part}"), x.clone()))
            .into(),
        _ => Vec::new(),
    }
}

/// What ZipMap gives, a list of maps with the same keys, as those keys and a matrix with a row for each map.
pub fn as_matrix(value: &Value) -> Option<(&Tensor, Tensor)> {
    let Value::Sequence(items) = value else { return None };
    let maps = items.iter().map(|item| item.view().map().ok()).collect::<Option<Vec<_>>>()?;
    let (keys, dtype) = (maps.first()?.keys(), maps[0].values().dtype());
    (dtype != DType::String && maps.iter().all(|map| map.keys() == keys)).then_some(())?;
    let bytes = Vec::from_iter(maps.iter().map(|map| map.values().as_bytes())).concat();
    Some((keys, Tensor::from_bytes(dtype, &[maps.len(), keys.len()], bytes.into()).ok()?))
}

fn plain(value: Json) -> String {
    if let Json::String(text) = value { text } else { value.to_string() }
}

fn as_json(value: &Value) -> Result<Json> {
    match value {
        Value::Tensor(tensor) => to_nested(tensor),
        Value::Sequence(items) => items.iter().map(as_json).collect(),
        Value::Map(map) => {
            Ok(to_json(map.keys())?.into_iter().map(plain).zip(to_json(map.values())?).collect())
        }
        _ => Ok(Json::Null),
    }
}

/// Text that a spreadsheet shows rather than evaluates.
fn inert(text: String) -> String {
    let is_formula = text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}") } else { text }
}

/// A row for each item of the first axis, and a column for each element of an item.
fn table(outputs: &Outputs, delimiter: u8) -> Result<Vec<u8>> {
    let (mut header, mut blocks, mut count) = (Vec::new(), Vec::new(), None);
    for (name, value) in distinct(outputs) {
        let (keys, tensor) = match (value, as_matrix(value)) {
            (_, Some((keys, matrix))) => (Some(keys), matrix),
            (Value::Tensor(tensor), _) => (None, tensor.clone()),
            (Value::Sequence(items), _) if items.is_empty() => continue,
            _ => bail!(
                Unsupported,
                "output `{name}` is {}, which makes no table: write .json",
                value.view().kind()
            ),
        };
        let (rows, item) = tensor.shape().split_first().map_or((1, &[][..]), |(rows, item)| (*rows, item));
        let (first, wanted) = *count.get_or_insert((name, rows));
        ensure!(
            rows == wanted,
            Unsupported,
            "`{first}` has {wanted} rows and `{name}` has {rows}, so they make no table: write .json"
        );
        let width: usize = item.iter().product();
        sardonyx_tensor::try_claim(width.saturating_mul(2 * name.len() + 128))?;
        let index = |at: usize| {
            (0..item.len()).map(move |axis| {
                format!("[{}]", at / item[axis + 1..].iter().product::<usize>() % item[axis])
            })
        };
        match keys {
            Some(keys) => {
                header.extend(to_json(keys)?.into_iter().map(|key| format!("{name}[{}]", plain(key))))
            }
            None if width == 1 => header.push(name.to_owned()),
            None => header.extend((0..width).map(|at| name.to_owned() + &index(at).collect::<String>())),
        }
        blocks.push((width, tensor.dtype() == DType::String, to_json(&tensor)?.into_iter()));
    }
    let failed = |cause: &dyn std::fmt::Display| error!(Io, "cannot make the table: {cause}");
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
    writer.write_record(header.into_iter().map(inert)).map_err(|cause| failed(&cause))?;
    for _ in 0..count.map_or(0, |(_, rows)| rows) {
        let cells = blocks.iter_mut().flat_map(|(width, is_text, elements)| {
            elements.take(*width).map(|element| match plain(element) {
                missing if missing == "NaN" && !*is_text => String::new(),
                text if *is_text => inert(text),
                number => number,
            })
        });
        writer.write_record(cells).map_err(|cause| failed(&cause))?;
    }
    writer.into_inner().map_err(|cause| failed(&cause))
}
