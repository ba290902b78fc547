//! The synchronisation primitives: the standard library's, or under `--cfg loom` the model checker's.

#[cfg(not(loom))]
pub(super) use std::{
    sync::{Arc, Condvar, Mutex, atomic},
    thread,
};

#[cfg(loom)]
pub(super) use loom::{
    cell::UnsafeCell,
    sync::{Arc, Condvar, Mutex, atomic},
    thread,
};

/// The standard cell behind `loom`'s interface.
#[cfg(not(loom))]
pub(super) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(loom))]
impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// Keeps a value off its neighbours' cache lines, which some processors fetch in pairs.
#[repr(align(128))]
pub(super) struct Padded<T>(pub T);
