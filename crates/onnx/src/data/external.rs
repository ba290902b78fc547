//! Finds and opens the files of external data.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io::ErrorKind::NotFound;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use sardonyx_cpu::Lock;
use sardonyx_ir::{ConstantId, Error, ErrorKind, Result, bail, ensure, error};
use sardonyx_tensor::Bytes;

use crate::LoadOptions;
use crate::identity::file_id;
use crate::load::{folder_of, read_file};

/// The external files of one model.
#[derive(Default)]
pub struct ExternalFiles {
    /// Where locations start from, in order of preference. It is empty for a model without a folder.
    folders: Vec<PathBuf>,
    options: LoadOptions,
    files: Lock<HashMap<PathBuf, Arc<ExternalFile>>>,
}

#[derive(Default)]
struct ExternalFile {
    path: PathBuf,
    folders: Vec<PathBuf>,
    options: LoadOptions,
    /// The state of the file when the model was read, to notice if it is replaced before it is opened.
    stamp: Option<(u64, Option<SystemTime>)>,
    id: Option<ConstantId>,
    contents: Lock<Option<Bytes>>,
}

/// A range of an external file.
pub struct Reference {
    location: PathBuf,
    file: Option<Arc<ExternalFile>>,
    offset: u64,
    length: u64,
}

/// A location as a path that stays within the folder that it starts from.
pub fn relative_location(location: &str) -> Result<PathBuf> {
    let refuse = |fault| error!(InvalidModel, "the external data location `{location}` {fault}");
    // Exporters on Windows separate folders with backslashes.
    let portable = location.replace('\\', "/");
    if matches!(portable.as_bytes(), [drive, b':', b'/', ..] if drive.is_ascii_alphabetic()) {
        return Err(refuse("is absolute"));
    }
    let mut path = PathBuf::new();
    for component in Path::new(&portable).components() {
        match component {
            Component::Normal(part) => path.push(part),
            Component::CurDir => {}
            Component::ParentDir if path.pop() => {}
            Component::ParentDir => return Err(refuse("climbs outside the model's folder")),
            Component::RootDir | Component::Prefix(_) => return Err(refuse("is absolute")),
        }
    }
    if path.as_os_str().is_empty() { Err(refuse("names no file")) } else { Ok(path) }
}

fn stamp(metadata: &Metadata) -> (u64, Option<SystemTime>) {
    (metadata.len(), metadata.modified().ok())
}

impl ExternalFiles {
    /// The files in `folder`.
    pub fn in_folder(folder: Option<&Path>, options: &LoadOptions) -> Self {
        // Files are opened later, when the working directory may have changed.
        let absolute = |folder: &Path| {
            let folder = Path::new(".").join(folder);
            folder.canonicalize().unwrap_or(folder)
        };
        Self {
            folders: folder.map(absolute).into_iter().collect(),
            options: options.clone(),
            ..Self::default()
        }
    }

    /// The files beside `model` or, if that is a link, beside what it leads to.
    pub fn beside(model: &Path, options: &LoadOptions) -> Self {
        let mut files = Self::in_folder(Some(folder_of(model)), options);
        files.folders.extend(model.canonicalize().ok().map(|real| folder_of(&real).to_owned()));
        files.folders.dedup();
        files
    }

    /// Interprets the `external_data` of a tensor of `length` bytes. No file is opened.
    pub fn reference(&self, entries: &[(String, String)], length: u64) -> Result<Reference> {
        let value = |key| entries.iter().rfind(|entry| entry.0 == key).map(|entry| entry.1.as_str());
        let number = |key| {
            let parse = |text: &str| {
                text.parse()
                    .map_err(|_| error!(InvalidModel, "the external data {key} `{text}` is not a size"))
            };
            value(key).map_or(Ok(0), parse)
        };
        let location = relative_location(value("location").unwrap_or_default())?;
        let given: u64 = number("length")?;
        ensure!(
            given == 0 || given == length,
            InvalidModel,
            "it needs {length} bytes, but its external data has {given}"
        );
        let mut files = self.files.lock();
        if !files.contains_key(&location) {
            let found = self.given(&location).or_else(|| Some(self.find(self.folders.first()?, &location)));
            files.extend(found.map(|file| (location.clone(), Arc::new(file))));
        }
        let file = files.get(&location).cloned();
        Ok(Reference { location, file, offset: number("offset")?, length })
    }

    /// The file at `location`, if the caller has given its contents.
    fn given(&self, location: &Path) -> Option<ExternalFile> {
        let contents = Lock::new(Some(self.options.in_memory.get(location)?.clone()));
        Some(ExternalFile { path: location.to_owned(), contents, ..ExternalFile::default() })
    }

    fn find(&self, preferred: &Path, location: &Path) -> ExternalFile {
        let mut candidates = self.folders.iter().map(|folder| folder.join(location));
        let found = candidates.find_map(|path| Some((stamp(&fs::metadata(&path).ok()?), path)));
        let (stamp, path) = found.unzip();
        let path = path.unwrap_or_else(|| preferred.join(location));
        let mut file = ExternalFile {
            id: file_id(&path),
            path,
            folders: self.folders.clone(),
            options: self.options.clone(),
            stamp,
            contents: Lock::default(),
        };
        if self.options.identify.is_some() {
            let id = |bytes| {
                self.options.id(Some(&file.path), file.id.filter(|_| file.id == file_id(&file.path)), &bytes)
            };
            file.id = file.contents().ok().and_then(id);
        }
        file
    }
}

impl ExternalFile {
    fn contents(&self) -> Result<Bytes> {
        let mut contents = self.contents.lock();
        match &*contents {
            Some(bytes) => Ok(bytes.clone()),
            None => Ok(contents.insert(self.open()?).clone()),
        }
    }

    fn open(&self) -> Result<Bytes> {
        let shown = self.path.display();
        let unreadable = |error: std::io::Error| match error.kind() {
            NotFound => error!(NotFound, "the weights file `{shown}` is missing").with_note(
                "the model keeps its weights in separate files, which must be copied along with it",
            ),
            _ => error!(Io, "the weights file `{shown}` cannot be read: {error}"),
        };
        let real = self.path.canonicalize().map_err(unreadable)?;
        ensure!(
            self.options.follow_any_link || self.folders.iter().any(|folder| belongs_to(&real, folder)),
            InvalidModel,
            "the weights file `{shown}` is a link that leads outside the model's folder"
        );
        let metadata = fs::metadata(&real).map_err(unreadable)?;
        ensure!(metadata.is_file(), InvalidModel, "the weights file `{shown}` is not a regular file");
        let unchanged = self.stamp.is_none_or(|earlier| earlier == stamp(&metadata));
        ensure!(unchanged, Io, "the weights file `{shown}` has changed since the model was loaded");
        read_file(&real, &self.options)
    }
}

/// Whether a file is in `folder`, or in the store that a model hub's cache links `folder` to: the cache
/// fills `snapshots/REVISION` with links into its sibling `blobs`.
fn belongs_to(file: &Path, folder: &Path) -> bool {
    let in_store = |ancestor: &Path| {
        ancestor.ends_with("snapshots") && file.starts_with(ancestor.with_file_name("blobs"))
    };
    file.starts_with(folder) || folder.ancestors().any(in_store)
}

impl Reference {
    /// The file that is referred to, if the model has a folder.
    pub fn path(&self) -> Option<&Path> {
        self.file.as_ref().map(|file| file.path.as_path())
    }

    /// What identifies the contents of that file, if anything does.
    pub fn file_id(&self) -> Option<ConstantId> {
        self.file.as_ref()?.id
    }

    /// The reference as the entries of `external_data`.
    pub fn entries(&self) -> [(&'static str, String); 3] {
        let location = self.location.to_string_lossy().replace('\\', "/");
        [("location", location), ("offset", self.offset.to_string()), ("length", self.length.to_string())]
    }

    /// Whether the same reference would be right in a model in `folder`, which is canonical.
    pub fn holds_in(&self, folder: &Path) -> bool {
        self.path() == Some(&folder.join(&self.location))
    }

    /// Opens the file if need be, and gives the range. Mapped bytes are not touched.
    pub fn bytes(&self) -> Result<Bytes> {
        let Some(file) = &self.file else {
            let location = self.location.display();
            bail!(
                NotFound,
                "its data is in the file `{location}`, but the model was loaded without a folder"
            );
        };
        let contents = file.contents()?;
        let end = self.offset.saturating_add(self.length);
        let range = usize::try_from(end).ok().and_then(|end| contents.slice(self.offset as usize..end));
        let foreign = crate::foreign::placeholder(&contents, range.is_none());
        let fault = match (range, foreign) {
            (_, Some(foreign)) => format!("is {foreign}"),
            (Some(bytes), None) => return Ok(bytes),
            (None, None) => {
                format!("is truncated or incomplete: it has {} bytes, but needs {end}", contents.len())
            }
        };
        Err(Error::new(ErrorKind::Format, format!("the weights file `{}` {fault}", file.path.display())))
    }
}
