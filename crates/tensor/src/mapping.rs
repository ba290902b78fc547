//! Mapping a file once, however many sessions read it. Each further mapping would take address space for nothing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, LazyLock, Weak};

use memmap2::Mmap;
use sardonyx_cpu::Lock;

use crate::system::{FileIdentity, file_identity};

/// Maps a file for reading. It must not be changed in place while the mapping lives.
pub(crate) fn map(file: &File) -> io::Result<Arc<Mmap>> {
    // Not a hash table, which leak checkers take for lost memory since it points into the middle of its block.
    static MAPPED: LazyLock<Lock<BTreeMap<FileIdentity, Weak<Mmap>>>> = LazyLock::new(Lock::default);
    let identity = file_identity(file);
    if let Some(map) = identity.and_then(|identity| MAPPED.lock().get(&identity)?.upgrade()) {
        return Ok(map);
    }
    // SAFETY: the mapping is read-only. That no other process rewrites the file cannot be enforced;
    // it is a documented condition of loading by mapping.
    let map = Arc::new(unsafe { Mmap::map(file) }?);
    let mut mapped = MAPPED.lock();
    if mapped.len().is_power_of_two() {
        mapped.retain(|_, map| map.strong_count() > 0);
    }
    mapped.extend(identity.map(|identity| (identity, Arc::downgrade(&map))));
    Ok(map)
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn one_file_has_one_mapping_until_it_changes() {
        let [mut first, mut second] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        [&mut first, &mut second].into_iter().for_each(|file| file.write_all(b"same").unwrap());
        let mapped = map(&first).unwrap();
        assert!(Arc::ptr_eq(&mapped, &map(&first).unwrap()) && !Arc::ptr_eq(&mapped, &map(&second).unwrap()));
        first.write_all(b" and more").unwrap();
        assert_eq!(&map(&first).unwrap()[..], b"same and more");
    }
}
