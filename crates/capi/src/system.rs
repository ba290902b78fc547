//! What differs from one operating system to another: paths, the C heap and shared libraries.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use sardonyx_tensor::ALIGNMENT;

/// One unit of a path, ONNX Runtime's `ORTCHAR_T`.
pub type PathChar = ort_sys::os_char;

/// # Safety
/// `path` must point to units that end with a zero.
pub unsafe fn read_path(path: *const PathChar) -> PathBuf {
    // SAFETY: by the caller's contract.
    OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()).into()
}

/// Aligned memory, or null. It is from the C heap because some bindings pass strings to `free` themselves.
pub fn allocate(bytes: usize) -> *mut c_void {
    let mut start = std::ptr::null_mut();
    // SAFETY: the alignment is a power of two, and `start` is set only on success.
    unsafe { libc::posix_memalign(&mut start, ALIGNMENT, bytes) };
    start
}

/// # Safety
/// `start` must be null, or come from [`allocate`] and not be used again.
pub unsafe fn free(start: *mut c_void) {
    // SAFETY: by the caller's contract.
    unsafe { libc::free(start) }
}

/// Finds `symbol` in the library at `path`, or else in the program. Gives the library's handle, which stays open,
/// and the symbol's address.
///
/// # Safety
/// Opening a library runs its code.
pub unsafe fn find_symbol(path: Option<&Path>, symbol: &CStr) -> Result<[*mut c_void; 2], libloading::Error> {
    // SAFETY: by the caller's contract, and the address is not used here.
    unsafe {
        let library = Library::open(path, RTLD_NOW | RTLD_LOCAL)?;
        let address = library.get::<*mut c_void>(symbol)?.into_raw();
        Ok([library.into_raw(), address])
    }
}
