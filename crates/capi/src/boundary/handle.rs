//! The objects that C holds pointers to.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::{Argument, Fault};

/// A type that C sees as an opaque struct.
pub trait Object: Sized + 'static {
    /// That struct's name.
    const NAME: &str;
}

/// An object behind a mark of its type, by which a pointer to any other is recognised.
#[repr(C)]
pub struct Handle<T> {
    mark: u64,
    /// Whether C may release it. Otherwise it is static, or part of another object.
    is_released_by_caller: bool,
    object: T,
}

impl<T: Object> Handle<T> {
    /// The FNV-1a hash of the name.
    const MARK: u64 = {
        let (mut hash, mut index) = (0xcbf2_9ce4_8422_2325_u64, 0);
        while index < T::NAME.len() {
            hash = (hash ^ T::NAME.as_bytes()[index] as u64).wrapping_mul(0x100_0000_01b3);
            index += 1;
        }
        hash
    };

    /// An object that C is only lent.
    pub const fn new(object: T) -> Self {
        Self { mark: Self::MARK, is_released_by_caller: false, object }
    }

    /// An object that C owns.
    pub fn give(object: T) -> *mut Self {
        Box::into_raw(Box::new(Self { is_released_by_caller: true, ..Self::new(object) }))
    }

    /// # Safety
    /// `raw` must be null, or point to a live object of this library, of any type.
    pub(super) unsafe fn check(raw: *mut Self) -> Result<NonNull<Self>, Fault> {
        let handle = NonNull::new(raw).ok_or(Fault::Null)?;
        // SAFETY: every object starts with its mark.
        let mark = unsafe { handle.cast::<u64>().read_unaligned() };
        if mark == Self::MARK { Ok(handle) } else { Err(Fault::Mistyped(T::NAME)) }
    }

    /// Takes back an object from [`give`](Self::give).
    ///
    /// # Safety
    /// As for [`check`](Self::check), and C must not use the object again.
    pub unsafe fn take(raw: *mut Self) -> Result<T, Fault> {
        // SAFETY: the mark shows the type, and only `give`, which boxes, sets the flag.
        unsafe {
            match Self::check(raw)?.as_ref().is_released_by_caller {
                true => Ok(Box::from_raw(raw).object),
                false => Err(Fault::Lent),
            }
        }
    }
}

impl<T: Object + Clone> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self::new(self.object.clone())
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

impl<T> DerefMut for Handle<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.object
    }
}

/// The argument of a `Release` function, which is dropped with this. Null, and what is not C's to release, are let be.
pub struct Released<T>(#[allow(dead_code, reason = "it is only dropped")] Option<T>);

impl<T: Object> Argument for Released<T> {
    type Raw = *mut Handle<T>;

    unsafe fn read(raw: Self::Raw, _: usize) -> Result<Self, Fault> {
        // SAFETY: by the caller's contract.
        Ok(Self(unsafe { Handle::take(raw) }.ok()))
    }
}
