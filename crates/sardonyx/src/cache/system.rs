//! What differs from one operating system to another: limits on files, their permissions and their times.

pub(super) use own::{may_write, readable_by_all, would_show_a_change};

#[cfg(unix)]
mod own {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::path::Path;
    use std::time::{Duration, UNIX_EPOCH};

    use rustix::process::{Resource, getrlimit};

    /// Writing past the limit on a file's size would end the process with a signal.
    pub fn may_write(bytes: u64) -> bool {
        getrlimit(Resource::Fsize).current.is_none_or(|most| bytes <= most)
    }

    /// An image is often filled by one user and run by another.
    pub fn readable_by_all() -> tempfile::Builder<'static, 'static> {
        let mut options = tempfile::Builder::new();
        options.permissions(PermissionsExt::from_mode(0o644));
        options
    }

    /// Whether any later write would give the file another time of change, which unlike that of modification no program
    /// can set. A time in whole seconds is from a coarse clock, or from an image whose files all have one fixed time.
    pub fn would_show_a_change(path: &Path) -> bool {
        const LONGEST_TICK: Duration = Duration::from_millis(100);
        let age = |file: fs::Metadata| {
            let nanoseconds = u32::try_from(file.ctime_nsec()).ok().filter(|&nanoseconds| nanoseconds > 0)?;
            UNIX_EPOCH.checked_add(Duration::new(file.ctime().try_into().ok()?, nanoseconds))?.elapsed().ok()
        };
        fs::metadata(path).ok().and_then(age).is_some_and(|age| age > LONGEST_TICK)
    }
}

#[cfg(windows)]
mod own {
    pub fn may_write(_bytes: u64) -> bool {
        true
    }

    /// A file takes the permissions of its folder.
    pub fn readable_by_all() -> tempfile::Builder<'static, 'static> {
        tempfile::Builder::new()
    }

    /// A program can set every one of a file's times here.
    pub fn would_show_a_change(_path: &std::path::Path) -> bool {
        false
    }
}
