//! What differs from one operating system to another: kinds of file, permissions, and replacing a file that is in use.

pub(crate) use own::{allow_owner_to_write, change_stamp, is_pipe, replace};

#[cfg(unix)]
mod own {
    use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
    use std::path::Path;
    use std::{fs, io};

    pub fn is_pipe(kind: fs::FileType) -> bool {
        kind.is_fifo()
    }

    /// Tells apart files that have one time of modification, as archives and `cp -p` give them.
    pub fn change_stamp(file: &fs::Metadata) -> impl std::hash::Hash + use<> {
        (file.ino(), file.ctime(), file.ctime_nsec())
    }

    pub fn allow_owner_to_write(permissions: &mut fs::Permissions) {
        permissions.set_mode(permissions.mode() & 0o777 | 0o200);
    }

    pub fn replace(new: tempfile::TempPath, destination: &Path) -> io::Result<()> {
        Ok(new.persist(destination)?)
    }
}

#[cfg(windows)]
mod own {
    use std::os::windows::fs::{MetadataExt, OpenOptionsExt};
    use std::path::Path;
    use std::{fs, io};

    use windows_sys::Win32::Storage::FileSystem::{DELETE, FILE_FLAG_DELETE_ON_CLOSE};

    pub fn is_pipe(_kind: fs::FileType) -> bool {
        false
    }

    pub fn change_stamp(file: &fs::Metadata) -> impl std::hash::Hash + use<> {
        file.creation_time()
    }

    pub fn allow_owner_to_write(permissions: &mut fs::Permissions) {
        permissions.set_readonly(false);
    }

    /// A file that is mapped cannot be replaced or deleted, but it can be renamed. So it is moved aside, and goes
    /// when its last user closes it. A kill between the two moves leaves it whole, under a name that starts `.replaced-`.
    pub fn replace(new: tempfile::TempPath, destination: &Path) -> io::Result<()> {
        let refusal = match new.persist(destination) {
            Err(refusal) if destination.is_file() => refusal,
            result => return Ok(result?),
        };
        let aside = tempfile::Builder::new()
            .prefix(".replaced-")
            .disable_cleanup(true)
            .make_in(crate::load::folder_of(destination), |path| fs::rename(destination, path))?;
        if let Err(refusal) = refusal.path.persist(destination) {
            return fs::rename(aside.path(), destination).and(Err(refusal.error));
        }
        let _ = fs::File::options()
            .access_mode(DELETE)
            .custom_flags(FILE_FLAG_DELETE_ON_CLOSE)
            .open(aside.path());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use sardonyx_tensor::Bytes;

    #[test]
    fn a_mapped_file_is_replaced_and_its_reader_keeps_the_old_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.onnx");
        fs::write(&path, "old").unwrap();
        let mapped = Bytes::map(&File::open(&path).unwrap()).unwrap();
        crate::write_atomically(&path, |file| {
            file.write_all(b"newer").map_err(|cause| sardonyx_ir::Error::io(&path, &cause))
        })
        .unwrap();
        assert_eq!((&*mapped, &*fs::read(&path).unwrap()), (&b"old"[..], &b"newer"[..]));
        drop(mapped);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
