//! Reading an input file, within limits, as what its name or its first bytes say that it is.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use sardonyx::{Error, Result, Tensor};
use sardonyx_ir::text::bytes;
use sardonyx_ir::{bail, ensure, error};
use serde_json::Value;

use super::rows::{self, Table};
use crate::tensors::{self, Named, json, sequence};

/// The largest file of text, a picture or sound, and the most that is taken from a pipe.
const LARGEST_DECODED: u64 = 256 << 20;
const LARGEST_STREAM: u64 = 2 << 30;

const OF_TENSORS: [&str; 4] = ["npy", "npz", "safetensors", "pb"];
const OF_PICTURES: [&str; 9] = ["png", "jpg", "jpeg", "bmp", "webp", "tif", "tiff", "ppm", "pgm"];
const OTHERS: [&str; 6] = ["json", "jsonl", "ndjson", "csv", "tsv", "wav"];

pub enum Content {
    Tensors(Named),
    Sequence(String, Vec<Tensor>),
    /// A list of numbers, or an object.
    Json(Value),
    Table(Table),
    Picture(Vec<u8>),
    Sound(Vec<u8>),
}

/// Whether a file's name says that it holds inputs.
pub fn is_input(path: &Path) -> bool {
    [&OF_TENSORS[..], &OF_PICTURES, &OTHERS].concat().contains(&&*tensors::extension(path))
}

/// The extension that fits a file's first bytes, where they tell.
fn by_signature(data: &[u8]) -> Option<&'static str> {
    Some(match data {
        [0x89, b'P', b'N', b'G', ..] => "png",
        [0xff, 0xd8, 0xff, ..] => "jpg",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'A', b'V', b'E', ..] => "wav",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "webp",
        [b'P', b'K', 3, 4, ..] => "npz",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "safetensors",
        _ if tensors::is_npy(data) => "npy",
        _ => return None,
    })
}

fn contents(path: &Path, limit: Option<u64>) -> Result<Vec<u8>> {
    let (io, mut data) = (|cause| Error::io(path, &cause), Vec::new());
    let too_large =
        |limit| error!(Limit, "the file is larger than the limit of {} for its kind", bytes(limit));
    ensure!(!path.is_dir(), InvalidInput, "this is a folder, and one run takes files");
    if path.is_file() {
        return match limit {
            Some(limit) if path.metadata().map_err(io)?.len() > limit => Err(too_large(limit)),
            _ => std::fs::read(path).map_err(io),
        };
    }
    let stream: Box<dyn Read> =
        if path == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path).map_err(io)?) };
    // The start tells whether it is tensors, which may be larger.
    let mut stream = stream.take(LARGEST_DECODED + 1);
    stream.read_to_end(&mut data).map_err(io)?;
    let limit = if by_signature(&data).is_some_and(|kind| OF_TENSORS.contains(&kind)) {
        LARGEST_STREAM
    } else {
        LARGEST_DECODED
    };
    stream.set_limit((limit + 1).saturating_sub(data.len() as u64));
    stream.read_to_end(&mut data).map_err(io)?;
    if data.len() as u64 > limit { Err(too_large(limit)) } else { Ok(data) }
}

/// `takes_sequence` tells an empty sequence from an empty tensor.
pub fn read(path: &Path, takes_sequence: bool) -> Result<Content> {
    let named = tensors::extension(path);
    let data = contents(path, (!OF_TENSORS.contains(&&*named)).then_some(LARGEST_DECODED))?;
    let is_nameless = !path.is_file() && !is_input(path);
    let text = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&data).trim_ascii_start();
    let kind = match (by_signature(&data), text.first()) {
        (Some("npz"), _) if !is_nameless && !OF_TENSORS.contains(&&*named) => {
            bail!(
                Format,
                "the file is a ZIP archive; save a spreadsheet as CSV, and call NumPy's archives .npz"
            )
        }
        (Some(kind), _) if named != "pb" => kind,
        (_, Some(b'[' | b'{')) if is_nameless => "json",
        _ if is_nameless => "csv",
        _ => &named,
    };
    Ok(match kind {
        "csv" | "tsv" => Content::Table(rows::of_csv(&data)?),
        "json" | "jsonl" | "ndjson" => {
            let mut documents = json::documents(&data)?;
            let is_lines = kind != "json" || documents.len() > 1;
            match if is_lines { Value::Array(documents) } else { documents.remove(0) } {
                Value::Array(records) if records.first().is_some_and(Value::is_object) => {
                    Content::Table(rows::of_records(records)?)
                }
                other => Content::Json(other),
            }
        }
        "wav" => Content::Sound(data),
        _ if OF_PICTURES.contains(&kind) => Content::Picture(data),
        _ => {
            let data = data.into();
            match (kind == "pb").then(|| sequence::read(&data, takes_sequence)).flatten().transpose()? {
                Some((name, items)) => Content::Sequence(name, items),
                None => Content::Tensors(tensors::parse(kind, data)?),
            }
        }
    })
}
