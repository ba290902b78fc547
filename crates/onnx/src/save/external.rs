//! Saves a model together with files of external data.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use sardonyx_cpu::Executor;
use sardonyx_ir::model::Model;
use sardonyx_ir::{Constant, ConstantId, Result, ensure, error};
use sardonyx_tensor::DType;

use super::SaveOptions;
use super::staged::{Staged, cannot_write, write_atomically};
use crate::data::{packed_len, relative_location};
use crate::load::folder_of;
use crate::wire::Rope;
use crate::write::{Place, Writer, elements};

/// Which tensors go where in which files.
#[derive(Default)]
struct Layout {
    locations: Vec<String>,
    tensors: Vec<Constant>,
    /// The index of each tensor's file, and its offset there.
    places: HashMap<ConstantId, (usize, u64)>,
}

/// Saves `model` with its large tensors in the file `location` or, without one, in a file each.
pub fn save(model: &Model, path: &Path, location: Option<&str>, options: &SaveOptions) -> Result<()> {
    let layout = Layout::new(model, path, location, options)?;
    let stage = |location: &String| {
        let destination = folder_of(path).join(location);
        fs::create_dir_all(folder_of(&destination)).map_err(|error| cannot_write(&destination, &error))?;
        Staged::new(&destination)
    };
    let mut files = layout.locations.iter().map(stage).collect::<Result<Vec<_>>>()?;
    let executor = options.executor.clone().unwrap_or_else(|| Executor::new(0));
    in_parallel(&executor, &layout.tensors, |tensor| {
        let (file, offset) = layout.places[&tensor.id()];
        files[file].write_at(offset, |out| elements(tensor).write_to(out))
    })?;
    in_parallel(&executor, &files, Staged::sync)?;

    let write_model = |locations: &[String]| {
        let encoded = layout.encode(model, locations)?;
        write_atomically(path, |out| encoded.write_to(out))
    };
    if !(path.exists() && files.iter().any(Staged::replaces)) {
        files.into_iter().try_for_each(Staged::commit)?;
        return write_model(&layout.locations);
    }
    // Several files cannot be replaced at once, and the old model must never meet the new data. So a model
    // that refers to the temporary files stands in while the data takes its proper names.
    let duplicates = files.iter().map(Staged::duplicate).collect::<Result<Vec<_>>>()?;
    let temporary = |(location, file): (&String, &Staged)| {
        portable(&Path::new(location).with_file_name(file.temporary_path().file_name().unwrap_or_default()))
    };
    write_model(&layout.locations.iter().zip(&files).map(temporary).collect::<Vec<_>>())?;
    files.iter_mut().for_each(|file| file.keep(true));
    duplicates.into_iter().try_for_each(Staged::commit)?;
    write_model(&layout.locations)?;
    files.iter_mut().for_each(|file| file.keep(false));
    Ok(())
}

/// Runs `task` on every item, and returns the error of the first that failed.
fn in_parallel<T: Sync>(
    executor: &Executor,
    items: &[T],
    task: impl Fn(&T) -> Result<()> + Sync,
) -> Result<()> {
    let mut results = vec![None; items.len()];
    executor.parallel_chunks("save external data", &mut results, 1, 1, |first, results| {
        results.iter_mut().zip(&items[first..]).for_each(|(result, item)| *result = Some(task(item)));
    });
    results
        .into_iter()
        .try_for_each(|result| result.unwrap_or_else(|| Err(error!(Cancelled, "saving was cancelled"))))
}

fn portable(location: &Path) -> String {
    location.to_string_lossy().replace('\\', "/")
}

impl Layout {
    fn new(model: &Model, path: &Path, location: Option<&str>, options: &SaveOptions) -> Result<Self> {
        let model_name = PathBuf::from(path.file_name().unwrap_or_default());
        let location = location.map(relative_location).transpose()?;
        ensure!(
            location.as_ref() != Some(&model_name),
            InvalidInput,
            "a model and its external data cannot share a file"
        );

        let mut layout = Self::default();
        let (mut end, mut taken) = (0u64, HashSet::new());
        let initializers = model.graph.with_subgraphs().into_iter().flat_map(|graph| &graph.initializers);
        let initializers: HashSet<ConstantId> = initializers.map(|own| own.value.id()).collect();
        let mut place = |name: &str, tensor: &Constant| {
            let length = packed_len(tensor.dtype(), tensor.len());
            let moves = tensor.dtype() != DType::String
                && length >= options.size_threshold.max(1)
                && (options.moves_attributes || initializers.contains(&tensor.id()));
            if moves && !layout.places.contains_key(&tensor.id()) {
                match &location {
                    Some(location) if layout.locations.is_empty() => {
                        layout.locations.push(portable(location))
                    }
                    Some(_) => {}
                    None => {
                        layout.locations.push(own_file(&model_name, name, &mut taken));
                        end = 0;
                    }
                }
                let offset = end.checked_next_multiple_of(alignment(length)).unwrap_or(u64::MAX);
                end = offset.saturating_add(length);
                layout.places.insert(tensor.id(), (layout.locations.len() - 1, offset));
                layout.tensors.push(tensor.clone());
            }
            Place::Inline
        };
        Writer { place: &mut place }.model(model)?;
        Ok(layout)
    }

    fn encode(&self, model: &Model, locations: &[String]) -> Result<Rope> {
        let mut place = |_: &str, tensor: &Constant| match self.places.get(&tensor.id()) {
            Some(&(file, offset)) => Place::External { location: locations[file].clone(), offset },
            None => Place::Inline,
        };
        Writer { place: &mut place }.model(model)
    }
}

/// Every tensor starts on a cache line, and a large one where any system can map it by itself.
fn alignment(length: u64) -> u64 {
    if length >= 1 << 20 { 1 << 16 } else { 64 }
}

/// The location of a tensor's own file. It is safe, and unique even where file names ignore case.
fn own_file(model_name: &Path, tensor: &str, taken: &mut HashSet<String>) -> String {
    let safe =
        |character: char| if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' };
    let mut stem: String = tensor.chars().map(safe).take(100).collect();
    if stem.is_empty() || !taken.insert(stem.to_ascii_lowercase()) {
        // No other stem has a dot.
        stem = format!("{stem}.{}", taken.len());
        taken.insert(stem.clone());
    }
    format!("{}.tensors/{stem}.bin", portable(model_name))
}
