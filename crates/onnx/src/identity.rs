//! Telling that a file is the same as before, without reading it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use sardonyx_ir::ConstantId;

/// A file can be written twice within one tick of its clock, which on some file systems is this long.
const LONGEST_TICK: Duration = Duration::from_secs(2);

/// Identifies a file's contents by its place, size and times. A file that has only just been written has no id.
pub fn file_id(path: &Path) -> Option<ConstantId> {
    let path = path.canonicalize().ok()?;
    let metadata = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
    let modified =
        metadata.modified().ok().filter(|time| time.elapsed().is_ok_and(|age| age > LONGEST_TICK))?;
    // Archives and `cp -p` give different files one time of modification.
    #[cfg(unix)]
    let modified = {
        use std::os::unix::fs::MetadataExt;
        (modified, metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
    };
    Some(ConstantId::of(&(path, metadata.len(), modified)))
}
