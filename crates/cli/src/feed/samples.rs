//! Many sets of inputs, from files and folders.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sardonyx::tools::Sample;
use sardonyx::{Error, Result, Session};
use sardonyx_ir::{ensure, quoted};

use super::{Feed, Reader, file, split};
use crate::arguments::Sources;

/// How deep the folders within a folder of samples are searched.
const DEEPEST: usize = 4;

/// The input files in a folder and those within it, in order.
fn files_in(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let paths: BTreeSet<PathBuf> = entries.map_err(|cause| Error::io(folder, &cause))?;
    let mut files = Vec::new();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        // ONNX's test data has the expected outputs beside the inputs.
        let is_skipped = name.starts_with('.') || (name.starts_with("output_") && name.ends_with(".pb"));
        match path.is_dir() {
            _ if is_skipped => {}
            true if depth < DEEPEST => files.extend(files_in(&path, depth + 1)?),
            false if file::is_input(&path) => files.push(path),
            _ => {}
        }
    }
    Ok(files)
}

/// A sample for each file, where a folder stands for its files. Files for different inputs are paired in their order,
/// and an input that is given just once is the same in all samples.
pub fn samples(session: &Session, sources: &Sources) -> Result<Vec<Sample>> {
    let (reader, mut groups) = (Reader::new(session, sources), Vec::<(BTreeSet<String>, Vec<Sample>)>::new());
    for argument in &sources.arguments {
        let (name, source) = split(argument);
        let files = if source.is_dir() { files_in(source, 0)? } else { vec![source.to_owned()] };
        ensure!(!files.is_empty(), InvalidInput, "the folder {} has no file of inputs", source.display());
        for (index, path) in files.iter().enumerate() {
            reader.is_quiet.set(index > 0);
            let mut feed = Feed::default();
            reader.read(name, path, &mut feed)?;
            ensure!(
                feed.1.is_empty(),
                Unsupported,
                "{} is a sequence, and samples must be tensors",
                path.display()
            );
            let names = feed.0.iter().map(|(name, _)| name.clone()).collect();
            match groups.iter_mut().find(|(own, _)| *own == names) {
                Some((_, parts)) => parts.push(feed.0),
                None => groups.push((names, vec![feed.0])),
            }
        }
    }
    let count = groups.iter().map(|(_, parts)| parts.len()).max().unwrap_or(0);
    for (names, parts) in &groups {
        let (names, own) = (quoted(names.iter().map(String::as_str)), parts.len());
        ensure!(
            own == 1 || own == count,
            InvalidInput,
            "there are {own} files for {names}, but {count} for other inputs"
        );
    }
    let sample =
        |index: usize| groups.iter().flat_map(|(_, parts)| parts[index % parts.len()].clone()).collect();
    Ok((0..count).map(sample).collect())
}
