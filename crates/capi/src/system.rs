//! What differs from one operating system to another: paths, the C heap and shared libraries.

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};

/// One unit of a path, ONNX Runtime's `ORTCHAR_T`: a byte, or on Windows a unit of UTF-16.
pub type PathChar = ort_sys::os_char;

/// # Safety
/// `path` must point to units that end with a zero.
pub unsafe fn read_path(path: *const PathChar) -> PathBuf {
    // SAFETY: by the caller's contract.
    own::decode(unsafe {
        std::slice::from_raw_parts(path.cast(), (0..).take_while(|&index| *path.add(index) != 0).count())
    })
}

/// Aligned memory, or null. It is from the C heap because some bindings pass strings to `free` themselves.
pub fn allocate(bytes: usize) -> *mut c_void {
    own::allocate(bytes)
}

/// # Safety
/// `start` must be null, or come from [`allocate`] and not be used again.
pub unsafe fn free(start: *mut c_void) {
    // SAFETY: by the caller's contract.
    unsafe { own::free(start) }
}

/// Finds `symbol` in the library at `path`, or else in the program. Gives the library's handle, which stays open,
/// and the symbol's address.
///
/// # Safety
/// Opening a library runs its code.
pub unsafe fn find_symbol(path: Option<&Path>, symbol: &CStr) -> Result<[*mut c_void; 2], libloading::Error> {
    // SAFETY: by the caller's contract, and the address is not used here.
    unsafe {
        let library = own::open(path)?;
        let address = *library.get::<*mut c_void>(symbol)?;
        Ok([library.into_raw() as _, address])
    }
}

/// Keeps this library mapped after its client closes it: worker threads and the destructors of thread-locals may
/// still run.
pub fn stay_loaded() {
    own::stay_loaded()
}

#[cfg(unix)]
mod own {
    use std::os::unix::ffi::OsStrExt;

    pub use libc::free;
    use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

    use super::*;

    pub fn decode(path: &[u8]) -> PathBuf {
        std::ffi::OsStr::from_bytes(path).into()
    }

    pub fn allocate(bytes: usize) -> *mut c_void {
        let mut start = std::ptr::null_mut();
        // SAFETY: the alignment is a power of two, and `start` is set only on success.
        unsafe { libc::posix_memalign(&mut start, sardonyx_tensor::ALIGNMENT, bytes) };
        start
    }

    pub unsafe fn open(path: Option<&Path>) -> Result<Library, libloading::Error> {
        // SAFETY: the contract of `find_symbol`.
        unsafe { Library::open(path, RTLD_NOW | RTLD_LOCAL) }
    }

    /// On Linux `build.rs` marks the library so, and macOS never unloads one that has thread-locals.
    pub fn stay_loaded() {}
}

#[cfg(windows)]
mod own {
    use std::os::windows::ffi::OsStringExt;

    pub use libc::aligned_free as free;
    use libloading::os::windows::Library;
    use windows_sys::Win32::System::LibraryLoader::{
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
    };

    use super::*;

    pub fn decode(path: &[u16]) -> PathBuf {
        std::ffi::OsString::from_wide(path).into()
    }

    pub fn allocate(bytes: usize) -> *mut c_void {
        // SAFETY: the alignment is a power of two.
        unsafe { libc::aligned_malloc(bytes, sardonyx_tensor::ALIGNMENT) }
    }

    pub unsafe fn open(path: Option<&Path>) -> Result<Library, libloading::Error> {
        // SAFETY: the contract of `find_symbol`.
        path.map_or_else(Library::this, |path| unsafe { Library::new(path) })
    }

    pub fn stay_loaded() {
        let (flags, mut module) =
            (GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, std::ptr::null_mut());
        // SAFETY: with these flags the name is any address within the library.
        unsafe { GetModuleHandleExW(flags, stay_loaded as *const u16, &mut module) };
    }
}
