//! Telling that a file is the same as before, without reading it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use sardonyx_ir::ConstantId;
use sardonyx_tensor::Bytes;

type IdentifyFn = dyn Fn(Option<&Path>, Option<ConstantId>, &Bytes) -> Option<ConstantId> + Send + Sync;

/// Gives a file of a model another id, from its path and [`file_id`], if it has those, and its contents.
#[derive(Clone)]
pub struct Identify(pub Arc<IdentifyFn>);

impl fmt::Debug for Identify {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Identify")
    }
}

/// A file can be written twice within one tick of its clock, which on some file systems is this long.
const LONGEST_TICK: Duration = Duration::from_secs(2);

/// Identifies a file's contents by its place, size and times. A file that has only just been written has no id.
pub fn file_id(path: &Path) -> Option<ConstantId> {
    let path = path.canonicalize().ok()?;
    let metadata = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
    let modified =
        metadata.modified().ok().filter(|time| time.elapsed().is_ok_and(|age| age > LONGEST_TICK))?;
    Some(ConstantId::of(&(path, metadata.len(), modified, crate::system::change_stamp(&metadata))))
}
