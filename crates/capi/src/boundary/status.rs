//! Failures, and the statuses that carry them to C.

use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ort_sys::OrtStatusPtr;
use sardonyx::ort::Code;
use sardonyx::{Error, ErrorKind, TensorError};
use sardonyx_tensor::{OutOfMemory, catch_refusal};

use super::{Handle, Released};
use crate::pairs::c_string;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// An `OrtStatus`.
#[derive(Debug)]
pub struct Failure {
    code: i32,
    message: CString,
}

objects!(Failure = "OrtStatus");

impl Failure {
    pub fn new(code: Code, message: impl AsRef<str>) -> Self {
        Self { code: code as i32, message: c_string(message.as_ref()) }
    }

    pub fn with_code(self, code: Code) -> Self {
        Self { code: code as i32, ..self }
    }

    /// The outcome of a call to the client's own code, which made any status with `CreateStatus`.
    ///
    /// # Safety
    /// `status` must be null, or an object of this library that the client gives away.
    pub unsafe fn take(status: OrtStatusPtr) -> Result<()> {
        // SAFETY: by the caller's contract.
        let failure = unsafe { Handle::<Self>::take(status.0.cast()) };
        failure.ok().filter(|failure| failure.code != 0).map_or(Ok(()), Err)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(Code::from(&error), error.to_string())
    }
}

impl From<TensorError> for Failure {
    fn from(error: TensorError) -> Self {
        Error::from(error).into()
    }
}

impl From<OutOfMemory> for Failure {
    fn from(error: OutOfMemory) -> Self {
        Error::from(error).into()
    }
}

impl From<Failure> for Error {
    /// For the failure of a custom operator, which reaches the caller through the session.
    fn from(failure: Failure) -> Self {
        use ErrorKind::*;
        let has_code = |&kind: &ErrorKind| Code::from(&Self::new(kind, "")) as i32 == failure.code;
        let kind =
            [NotFound, Format, InvalidModel, Unsupported, InvalidInput, Internal].into_iter().find(has_code);
        // `Io` is one of the kinds that come back as `ORT_FAIL`.
        Self::new(kind.unwrap_or(Io), failure.message.to_string_lossy())
    }
}

/// Does `work`, and turns refused memory and any panic into a failure.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(|| catch_refusal(work))).unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure::new(Code::RuntimeException, format!("internal error: {}", message.unwrap_or("a panic"))))
    })
}

/// The result type of a function in `entries!`.
pub trait Reply: Sized {
    /// What C gets.
    type Raw;

    /// A function that returns no status gives null or zero if it fails.
    fn from_result(result: Result<Self>) -> Self::Raw;
}

impl Reply for () {
    type Raw = OrtStatusPtr;

    fn from_result(result: Result<()>) -> OrtStatusPtr {
        result.map_or_else(|failure| OrtStatusPtr(Handle::give(failure).cast()), |()| OrtStatusPtr::default())
    }
}

/// The result of a function that returns nothing, not even a status.
pub struct Void;

impl Reply for Void {
    type Raw = ();

    fn from_result(_: Result<Self>) {}
}

macro_rules! plain_replies {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Reply for $type {
            type Raw = Self;

            fn from_result(result: Result<Self>) -> Self {
                result.unwrap_or_default()
            }
        }
    )*};
}

plain_replies!([] bool, [] i32, [] u32, [T] *const T, [T] *mut T);

entries! { OrtApi;
    fn CreateStatus(code: i32, message: Option<&CStr>) -> *mut Handle<Failure> {
        Handle::give(Failure { code, message: message.unwrap_or_default().into() })
    }
    fn GetErrorCode(status: Option<&Failure>) -> i32 { status.map_or(0, |status| status.code) }
    fn GetErrorMessage(status: Option<&Failure>) -> *const c_char {
        status.map_or(c"", |status| &status.message).as_ptr()
    }
    fn ReleaseStatus(_status: Released<Failure>) -> Void { Void }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        let failure = guarded::<()>(|| panic!("a\0fault")).unwrap_err();
        assert_eq!((failure.code, failure.message.to_str()), (6, Ok("internal error: a\u{fffd}fault")));
    }
}
