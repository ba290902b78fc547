//! Checking what C passes, and turning it into Rust's types.

use std::ffi::{CStr, c_char, c_void};
use std::path::PathBuf;

use sardonyx_tensor::try_with_capacity;

use super::{Failure, Handle, Object};
use crate::system::{self, PathChar};

/// What is wrong with an argument.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Null,
    /// It is not an object of this type.
    Mistyped(&'static str),
    Lent,
    NotUtf8,
    BadArray,
}

impl Fault {
    pub fn about(self, function: &str, argument: &str) -> Failure {
        let fault = match self {
            Self::Null => "is null, or holds a null".into(),
            Self::Mistyped(name) => format!("is not an {name}"),
            Self::Lent => "belongs to another object, so it cannot be given away".into(),
            Self::NotUtf8 => "is not UTF-8".into(),
            Self::BadArray => "is misaligned, or has an impossible length".into(),
        };
        invalid!("{function}: argument `{}` {fault}", argument.trim_start_matches('_'))
    }
}

/// The type of a parameter in `entries!`.
pub trait Argument: Sized {
    /// What C passes. An enumeration is an integer here, since C may pass any value.
    type Raw: Copy;

    /// # Safety
    /// A pointer must be null, point to an object of this library, or else be valid as the header says for as long as
    /// the result is used. An array has `len` elements.
    unsafe fn read(raw: Self::Raw, len: usize) -> Result<Self, Fault>;
}

/// A pointer that is never followed.
pub type Unused = *const c_void;

macro_rules! arguments {
    ($(impl[$($generics:tt)*] $type:ty: |$raw:ident: $raw_type:ty, $len:pat_param| $read:expr;)*) => {$(
        impl<$($generics)*> Argument for $type {
            type Raw = $raw_type;

            #[allow(unused_unsafe, reason = "numbers need none")]
            unsafe fn read($raw: Self::Raw, $len: usize) -> Result<Self, Fault> {
                // SAFETY: by the caller's contract, and each pointer is checked for null before it is followed.
                unsafe { $read }
            }
        }
    )*};
}

arguments! {
    impl[] i32: |raw: i32, _| Ok(raw);
    impl[] u32: |raw: u32, _| Ok(raw);
    impl[] i64: |raw: i64, _| Ok(raw);
    impl[] usize: |raw: usize, _| Ok(raw);
    impl[] bool: |raw: u8, _| Ok(raw != 0);
    impl[T] *const T: |raw: *const T, _| Ok(raw);
    impl[T] *mut T: |raw: *mut T, _| Ok(raw);
    impl[F: Copy] Given<F>: |raw: Option<F>, _| raw.map(Given).ok_or(Fault::Null);
    impl[] &mut usize: |raw: *mut usize, _| raw.as_mut().ok_or(Fault::Null);

    impl[] &CStr: |raw: *const c_char, _| Ok(CStr::from_ptr(non_null(raw)?));
    impl[] &str: |raw: *const c_char, _| <&CStr>::read(raw, 0)?.to_str().map_err(|_| Fault::NotUtf8);
    impl[] PathBuf: |raw: *const PathChar, _| Ok(system::read_path(non_null(raw)?));

    impl[T: Object] &Handle<T>: |raw: *mut Handle<T>, _| Ok(Handle::check(raw)?.as_ref());
    impl[T: Object] &T: |raw: *mut Handle<T>, _| Ok(&**Handle::check(raw)?.as_ref());
    impl[T: Object] &mut T: |raw: *mut Handle<T>, _| Ok(&mut **Handle::check(raw)?.as_mut());
    impl[T: Object] Passed<T>: |raw: *mut Handle<T>, _| Handle::check(raw).map(|_| Passed(raw));
    impl[T: Object] Taken<T>: |raw: *mut Handle<T>, _| Handle::take(raw).map(Taken);
    impl[T: Object] TakenAll<T>: |raw: *mut *mut Handle<T>, len| {
        <Vec<&T>>::read(raw, len)?;
        let pointers = <&mut [*mut Handle<T>]>::read(raw, len)?;
        let taken = pointers.iter_mut().map(|own| Handle::take(std::mem::take(own)));
        taken.collect::<Result<_, _>>().map(TakenAll)
    };

    impl[A: Argument] Option<A>: |raw: A::Raw, len| match A::read(raw, len) {
        Err(Fault::Null) => Ok(None),
        other => other.map(Some),
    };
    impl[T: Copy] &[T]: |raw: *const T, len| Ok(&*array(raw.cast_mut(), len)?);
    impl[T: Copy] &mut [T]: |raw: *mut T, len| Ok(&mut *array(raw, len)?);
    impl[A: Argument] Vec<A>: |raw: *const A::Raw, len| {
        let items = <&[A::Raw]>::read(raw, len)?;
        let mut list = try_with_capacity(len).map_err(|_| Fault::BadArray)?;
        items.iter().try_for_each(|&item| A::read(item, 0).map(|item| list.push(item))).map(|()| list)
    };
}

/// A function that the caller gives.
#[derive(Clone, Copy)]
pub struct Given<F>(pub F);

/// An object that is only passed on to the caller's own code, which may change it.
pub struct Passed<T>(pub *mut Handle<T>);

/// An object that the caller gives away.
pub struct Taken<T>(pub T);

/// An array of objects that the caller gives away. Their pointers become null, since some callers release them anyway.
pub struct TakenAll<T>(pub Vec<T>);

fn non_null<T>(raw: *const T) -> Result<*const T, Fault> {
    if raw.is_null() { Err(Fault::Null) } else { Ok(raw) }
}

/// `len` elements at `raw`, which may be null if there are none.
pub(super) fn array<T>(raw: *mut T, len: usize) -> Result<*mut [T], Fault> {
    let start = if len == 0 { std::ptr::dangling_mut() } else { non_null(raw)?.cast_mut() };
    let is_possible = start.is_aligned() && std::alloc::Layout::array::<T>(len).is_ok();
    if is_possible { Ok(std::ptr::slice_from_raw_parts_mut(start, len)) } else { Err(Fault::BadArray) }
}
