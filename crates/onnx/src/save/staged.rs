//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use sardonyx_ir::{Error, Result};
use tempfile::TempPath;

use crate::load::folder_of;
use crate::system::{allow_owner_to_write, replace};

/// A temporary file beside its destination. Dropping it removes it.
pub struct Staged {
    temporary: TempPath,
    destination: PathBuf,
}

impl Staged {
    /// Makes an empty file, with the permissions of the one that it will replace.
    pub fn new(destination: &Path) -> Result<Self> {
        let create = |path: &Path| {
            let file = File::create_new(path)?;
            if let Ok(old) = fs::metadata(destination) {
                let mut permissions = old.permissions();
                allow_owner_to_write(&mut permissions);
                // Some file systems have no permissions to set.
                let _ = file.set_permissions(permissions);
            }
            Ok(())
        };
        Self::make(destination, create)
    }

    fn make(destination: &Path, create: impl FnMut(&Path) -> io::Result<()>) -> Result<Self> {
        let file = tempfile::Builder::new().prefix(".saving-").make_in(folder_of(destination), create);
        let file = file.map_err(|error| cannot_write(destination, &error))?;
        Ok(Self { temporary: file.into_temp_path(), destination: destination.to_owned() })
    }

    /// A second file with the same contents and destination: a link, where the file system has them.
    pub fn duplicate(&self) -> Result<Self> {
        Self::make(&self.destination, |path| fs::hard_link(&self.temporary, path)).or_else(|_| {
            let copy = Self::new(&self.destination)?;
            fs::copy(&self.temporary, &copy.temporary)
                .map_err(|error| cannot_write(&self.destination, &error))?;
            copy.sync().map(|()| copy)
        })
    }

    pub fn temporary_path(&self) -> &Path {
        &self.temporary
    }

    /// Whether committing would replace something.
    pub fn replaces(&self) -> bool {
        self.destination.exists()
    }

    /// Writes from `offset` on. Several threads may do so at once.
    pub fn write_at(&self, offset: u64, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let file = self.open().and_then(|mut file| file.seek(SeekFrom::Start(offset)).map(|_| file));
        fill(file, &self.destination, write)
    }

    fn open(&self) -> io::Result<File> {
        File::options().write(true).open(&self.temporary)
    }

    /// Waits until the contents are on the disk.
    pub fn sync(&self) -> Result<()> {
        self.open().and_then(|file| file.sync_all()).map_err(|error| cannot_write(&self.destination, &error))
    }

    /// Sets whether the temporary file outlives this value.
    pub fn keep(&mut self, keep: bool) {
        self.temporary.disable_cleanup(keep);
    }

    /// Puts the file in place. Whoever has the old one open or mapped keeps the old one.
    pub fn commit(self) -> Result<()> {
        replace(self.temporary, &self.destination).map_err(|error| cannot_write(&self.destination, &error))
    }
}

pub fn cannot_write(path: &Path, error: &io::Error) -> Error {
    sardonyx_ir::error!(Io, "cannot write the file: {error}").in_file(path)
}

fn fill(file: io::Result<File>, path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, file.map_err(|error| cannot_write(path, &error))?);
    write(&mut out).map_err(|error| error.in_file(path))?;
    out.flush().map_err(|error| cannot_write(path, &error))
}

/// Replaces the file at `path` with what `write` writes. A failure or a kill leaves the old file whole.
///
/// A symbolic link is replaced, not followed. A pipe or a device is simply written to.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if fs::metadata(path).is_ok_and(|old| !old.is_file()) {
        return fill(File::options().write(true).open(path), path, write);
    }
    let staged = Staged::new(path)?;
    staged.write_at(0, write)?;
    // A power cut must not leave an unwritten file in place of a good one. A new name has nothing to lose.
    if staged.replaces() {
        staged.sync()?;
    }
    staged.commit()
}
