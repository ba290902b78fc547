//! Loading models and tensors.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use sardonyx_ir::model::Model;
use sardonyx_ir::{ConstantId, Error, ErrorKind, Result, bail, error};
use sardonyx_tensor::{Buffer, Bytes, Tensor, catch_refusal};

use crate::data::{ExternalFiles, relative_location, stored_tensors};
use crate::identity::{Identify, file_id};
use crate::read::Reader;
use crate::wire::{Span, decode_text};
use crate::{ort, text};

/// How to load a model.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    pub(crate) copy: bool,
    pub(crate) follow_any_link: bool,
    /// The contents of external files that are not on disk, by their locations.
    pub(crate) in_memory: HashMap<PathBuf, Bytes>,
    pub(crate) identify: Option<Identify>,
}

// Loading only reads the options, so a panic cannot leave them half changed.
impl std::panic::UnwindSafe for LoadOptions {}
impl std::panic::RefUnwindSafe for LoadOptions {}

impl LoadOptions {
    /// Reads files into memory instead of mapping them, so that they may be changed afterwards. A mapped
    /// file may be replaced or deleted, but changing it in place changes the model, and shortening it can
    /// end the process.
    ///
    /// External files are read when first needed; [`verify_external_data`] reads them all.
    pub fn copy(self, copy: bool) -> Self {
        Self { copy, ..self }
    }

    /// Lets external data be behind a symbolic link to anywhere. By default a link must stay within the
    /// model's folder or its model hub cache, so that a stranger's model cannot read other files.
    pub fn follow_any_link(self, follow_any_link: bool) -> Self {
        Self { follow_any_link, ..self }
    }

    /// Takes the external file that the model calls `location` from `contents`, rather than from its folder.
    pub fn external_file(mut self, location: &str, contents: impl Into<Bytes>) -> Result<Self> {
        self.in_memory.insert(relative_location(location)?, contents.into());
        Ok(self)
    }

    /// Has `identify` give the ids of the model's file and then of its external ones, which are opened at once. It
    /// gets a file's path, the id that its place and times give it, and its contents.
    #[doc(hidden)]
    pub fn identify_with(
        self,
        identify: impl Fn(Option<&Path>, Option<ConstantId>, &Bytes) -> Option<ConstantId> + Send + Sync + 'static,
    ) -> Self {
        Self { identify: Some(Identify(std::sync::Arc::new(identify))), ..self }
    }

    pub(crate) fn id(
        &self,
        path: Option<&Path>,
        id: Option<ConstantId>,
        bytes: &Bytes,
    ) -> Option<ConstantId> {
        self.identify.as_ref().map_or(id, |identify| identify.0(path, id, bytes))
    }

    /// Loads the model at `path`; see [`load`].
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Model> {
        let path = path.as_ref();
        let before = file_id(path);
        let model = read_file(path, self).and_then(|bytes| {
            if text::is_text_file(path) {
                let encoded = catch_refusal(|| text::encode(&decode_text(&bytes)))?;
                return parse(&encoded, Reader::new(ExternalFiles::beside(path, self), None));
            }
            if let Some(encoded) = catch_refusal(|| ort::encode(&bytes))? {
                return parse(&encoded, Reader::default());
            }
            let mapped = (!self.copy && path.is_file()).then(|| File::open(path).ok()).flatten();
            let id = self.id(Some(path), before.filter(|_| before == file_id(path)), &bytes);
            parse(&bytes, Reader::new(ExternalFiles::beside(path, self), mapped).of_file(id))
        });
        model.map_err(|error| error.in_file(path))
    }

    /// Loads a model from memory; see [`load_bytes`].
    pub fn load_bytes(&self, bytes: Bytes, base_dir: Option<&Path>) -> Result<Model> {
        let bytes = catch_refusal(|| ort::encode(&bytes))?.unwrap_or(bytes);
        let id = self.id(None, None, &bytes);
        parse(&bytes, Reader::new(ExternalFiles::in_folder(base_dir, self), None).of_file(id))
    }
}

/// Maps the model at `path`. No weight is read and no external file is opened until it is asked for.
///
/// A file whose name ends in `.onnxtxt` or `.onnxtext` is read as [text](from_text). One in ONNX Runtime's `.ort`
/// format is converted in memory.
pub fn load(path: impl AsRef<Path>) -> Result<Model> {
    LoadOptions::default().load(path)
}

/// Loads a model that shares `bytes`, and whose external data, if any, is in `base_dir`.
pub fn load_bytes(bytes: Bytes, base_dir: Option<&Path>) -> Result<Model> {
    LoadOptions::default().load_bytes(bytes, base_dir)
}

/// Parses a model in ONNX's text syntax, whose external data, if any, is in `base_dir`. An error gives the line
/// and column of the fault.
pub fn from_text(text: &str, base_dir: Option<&Path>) -> Result<Model> {
    load_bytes(catch_refusal(|| text::encode(text))?, base_dir)
}

/// Checks that every external file is present and long enough. This opens them, so from then on they may be
/// replaced or deleted without harm to the model.
pub fn verify_external_data(model: &Model) -> Result<()> {
    stored_tensors(model).into_iter().try_for_each(|stored| stored.raw().map(drop))
}

/// The external files that a model refers to, sorted, whether or not they exist.
pub fn external_files(model: &Model) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        stored_tensors(model).into_iter().filter_map(|stored| stored.reference()?.path()).collect();
    paths.sort();
    paths.dedup();
    paths.into_iter().map(Path::to_owned).collect()
}

/// Decodes a `TensorProto`, as in a `.pb` file, into its name and contents.
pub fn read_tensor(bytes: impl Into<Bytes>) -> Result<(String, Tensor)> {
    let tensor = catch_refusal(|| Reader::default().tensor(Span::new(&bytes.into())))?;
    Ok((tensor.name.as_str().to_owned(), tensor.value.load()?))
}

fn parse(bytes: &Bytes, mut reader: Reader) -> Result<Model> {
    let model = catch_refusal(|| reader.model(Span::new(bytes))).map_err(|error| {
        let foreign = (error.kind() == ErrorKind::Format).then(|| crate::foreign::identify(bytes)).flatten();
        foreign.map_or(error, |foreign| error!(Format, "not an ONNX model: the file is {foreign}"))
    })?;
    // Reading each header brought in the pages around it.
    bytes.release_pages();
    Ok(model)
}

pub(crate) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(crate) fn read_file(path: &Path, options: &LoadOptions) -> Result<Bytes> {
    let io = |error| Error::io(path, &error);
    let kind = fs::metadata(path).map_err(io)?.file_type();
    if crate::system::is_pipe(kind) {
        return Ok(fs::read(path).map_err(io)?.into());
    }
    if !kind.is_file() {
        bail!(
            Format,
            "not an ONNX model: this is {}",
            if kind.is_dir() { "a folder" } else { "a device or socket" }
        );
    }
    let mut file = File::open(path).map_err(io)?;
    // Some file systems cannot map.
    if !options.copy
        && let Ok(bytes) = Bytes::map(&file)
    {
        return Ok(bytes);
    }
    let mut buffer =
        Buffer::zeroed(usize::try_from(file.metadata().map_err(io)?.len()).unwrap_or(usize::MAX))?;
    file.read_exact(buffer.as_mut_bytes()).map_err(io)?;
    Ok(buffer.into())
}
