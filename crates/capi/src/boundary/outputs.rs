//! The places that C gives for results. They may be uninitialised, so they are only written.

use std::ptr::NonNull;

use super::arguments::array;
use super::{Argument, Fault, Handle, Object, Result};

/// The place for one result.
pub struct Out<T>(NonNull<T>);

impl<T> Argument for Out<T> {
    type Raw = *mut T;

    unsafe fn read(raw: *mut T, _: usize) -> Result<Self, Fault> {
        NonNull::new(raw).map(Self).ok_or(Fault::Null)
    }
}

impl<T> Out<T> {
    pub fn set(&self, value: T) {
        // SAFETY: `read` was promised that the pointer is valid.
        unsafe { self.0.write_unaligned(value) }
    }
}

/// The place for an object that the caller will own.
pub type New<T> = Out<*mut Handle<T>>;

impl<T: Object> New<T> {
    pub fn give(&self, object: T) {
        self.set(Handle::give(object));
    }
}

/// The place for an object that stays the library's.
pub type Lent<T> = Out<*const Handle<T>>;

impl<T> Lent<T> {
    /// `None` is null.
    pub fn lend<'a>(&self, object: impl Into<Option<&'a Handle<T>>>)
    where
        T: 'a,
    {
        self.set(object.into().map(std::ptr::from_ref).unwrap_or_default());
    }
}

/// The places for an array of results.
pub struct Outs<T>(*mut [T]);

impl<T> Argument for Outs<T> {
    type Raw = *mut T;

    unsafe fn read(raw: *mut T, len: usize) -> Result<Self, Fault> {
        array(raw, len)?;
        Ok(Self(std::ptr::slice_from_raw_parts_mut(raw, len)))
    }
}

impl<T: Copy> Outs<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Writes as many of `values` as there is room for.
    pub fn fill(&self, values: impl IntoIterator<Item = T>) {
        for (index, value) in values.into_iter().take(self.len()).enumerate() {
            // SAFETY: `read` was promised this many elements, and checked their alignment.
            unsafe { self.0.cast::<T>().add(index).write(value) }
        }
    }

    /// Sets `size` to the number of `values`, and writes them unless the caller gave no array, to learn that size.
    pub fn reply(places: Option<Self>, size: &mut usize, values: &[T]) -> Result<()> {
        *size = values.len();
        if let Some(places) = places.filter(|places| !places.0.is_null()) {
            let room = places.len();
            require!(room >= values.len(), "the buffer has room for {room}, but the result needs {size}");
            places.fill(values.iter().copied());
        }
        Ok(())
    }
}

impl Outs<u8> {
    /// [`reply`](Self::reply) with `text` and the zero that ends it.
    pub fn reply_text(places: Option<Self>, size: &mut usize, text: impl AsRef<[u8]>) -> Result<()> {
        Self::reply(places, size, &[text.as_ref(), &[0]].concat())
    }
}
