//! Saving models and tensors.

mod external;
mod staged;

use std::path::Path;

use sardonyx_cpu::Executor;
use sardonyx_ir::model::Model;
use sardonyx_ir::{Error, Result, bail};
use sardonyx_tensor::Tensor;
pub use staged::write_atomically;

use crate::data::stored_tensors;
use crate::load::folder_of;
use crate::text;
use crate::wire::{Rope, encode_text};
use crate::write::{Place, Writer, lone_tensor};

/// The largest message that other protobuf libraries read.
const PROTOBUF_LIMIT: u64 = i32::MAX as u64;

/// Where [`save`] puts the elements of tensors.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExternalData {
    /// Like [`Keep`](Self::Keep), unless references would break in the new folder, or the model would pass
    /// protobuf's 2 GiB. Then like [`OneFile`](Self::OneFile), with the model's file name plus `.data`.
    #[default]
    Auto,
    /// Where they were. References to external files are written as they were read, and no data is copied.
    Keep,
    /// In the model, however large that makes it. Other tools cannot read one above 2 GiB.
    Inline,
    /// In one file at this location, relative to the model's folder.
    OneFile(String),
    /// In a file each, in a folder with the model's file name plus `.tensors`.
    FilePerTensor,
}

/// How to save a model.
#[derive(Clone, Debug)]
pub struct SaveOptions {
    external_data: ExternalData,
    size_threshold: u64,
    moves_attributes: bool,
    executor: Option<Executor>,
}

impl Default for SaveOptions {
    fn default() -> Self {
        Self {
            external_data: ExternalData::Auto,
            size_threshold: 1024,
            moves_attributes: true,
            executor: None,
        }
    }
}

impl SaveOptions {
    /// Where the elements of tensors go.
    pub fn external_data(self, external_data: ExternalData) -> Self {
        Self { external_data, ..self }
    }

    /// When external files are written, tensors of fewer bytes than this stay in the model, as strings always
    /// do. The default is 1024.
    pub fn size_threshold(self, size_threshold: u64) -> Self {
        Self { size_threshold, ..self }
    }

    /// Whether tensors in attributes go to external files too, as they do by default, or only initializers.
    pub fn move_attributes(self, moves_attributes: bool) -> Self {
        Self { moves_attributes, ..self }
    }

    /// The threads that write external data. By default, as many as the process may use.
    pub fn executor(self, executor: Executor) -> Self {
        Self { executor: Some(executor), ..self }
    }
}

/// Saves a model. Whatever happens, `path` holds the old model or the new one, each with its own data, and
/// it may be the very file that `model` was mapped from. Each tensor is in memory only while it is written.
///
/// A file whose name ends in `.onnxtxt` or `.onnxtext` is written as [text](to_text), and gets no new external data.
pub fn save(model: &Model, path: impl AsRef<Path>, options: &SaveOptions) -> Result<()> {
    let path = path.as_ref();
    if text::is_text_file(path) {
        return save_text(model, path, &options.external_data);
    }
    let encoded = match &options.external_data {
        ExternalData::Keep => encode(model, false)?,
        ExternalData::Inline => encode(model, true)?,
        ExternalData::OneFile(location) => return external::save(model, path, Some(location), options),
        ExternalData::FilePerTensor => return external::save(model, path, None, options),
        ExternalData::Auto => {
            let encoded = encode(model, false)?;
            if encoded.len() > PROTOBUF_LIMIT || !references_hold(model, path) {
                let location = format!("{}.data", path.file_name().unwrap_or_default().display());
                return external::save(model, path, Some(&location), options);
            }
            encoded
        }
    };
    write_atomically(path, |out| encoded.write_to(out))
}

fn save_text(model: &Model, path: &Path, external_data: &ExternalData) -> Result<()> {
    let inline = match external_data {
        ExternalData::Keep => false,
        ExternalData::Inline => true,
        ExternalData::Auto => !references_hold(model, path),
        _ => bail!(InvalidInput, "external data can be written only beside a binary model, not beside text"),
    };
    let text = text::print(model, inline)?;
    write_atomically(path, |out| out.write_all(&encode_text(&text)).map_err(|cause| Error::io(path, &cause)))
}

/// Prints a model in ONNX's text syntax, with all its weights but those in external files, which stay references.
///
/// The syntax has no place for the documentation and metadata of anything but the model, nor for a subgraph's name
/// that is not an identifier. Sparse tensors are written as dense ones.
pub fn to_text(model: &Model) -> Result<String> {
    text::print(model, false)
}

/// Encodes a model. One that is unchanged gives the bytes that it was loaded from, so references to external
/// files stay references.
pub fn to_bytes(model: &Model) -> Result<Vec<u8>> {
    encode(model, false)?.to_vec()
}

/// Encodes a model with its external data brought in.
pub fn to_bytes_inline(model: &Model) -> Result<Vec<u8>> {
    encode(model, true)?.to_vec()
}

/// Encodes a `TensorProto`, as in a `.pb` file.
pub fn write_tensor(name: &str, tensor: &Tensor) -> Result<Vec<u8>> {
    lone_tensor(name, &tensor.clone().into())?.to_vec()
}

fn encode(model: &Model, inline: bool) -> Result<Rope> {
    Writer { place: &mut |_, _| if inline { Place::Inline } else { Place::Unchanged } }.model(model)
}

/// Whether a model saved at `path` would find its external data where it is now.
fn references_hold(model: &Model, path: &Path) -> bool {
    let folder = folder_of(path).canonicalize().unwrap_or_default();
    let file = folder.join(path.file_name().unwrap_or_default());
    let mut references = stored_tensors(model).into_iter().filter_map(|stored| stored.reference());
    references.all(|reference| reference.holds_in(&folder) && reference.path() != Some(&file))
}
