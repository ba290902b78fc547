//! What differs from one operating system to another: reserving address space, and giving pages back.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

/// A file's device, inode, length and time of change.
pub(crate) type FileIdentity = (u64, u64, u64, i64, i64);
