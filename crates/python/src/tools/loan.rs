//! Calling a Python function from within the engine, with something that the engine only lends.

use std::panic::resume_unwind;

use pyo3::PyClass;
use pyo3::prelude::*;

use crate::errors::InvalidArgument;

/// A class whose objects hold borrowed data, with its lifetime erased.
pub trait Borrower: PyClass {
    /// Drops the borrowed data. It is called on the lending thread, once no method of the object is running.
    fn give_back(&self);
}

/// Runs `call` with `borrower` as a Python object, and takes the loan back however that ends.
pub fn lend<T: Borrower + Into<PyClassInitializer<T>>, R>(
    py: Python<'_>,
    borrower: T,
    call: impl FnOnce(&Bound<'_, T>) -> PyResult<R>,
) -> PyResult<R> {
    struct Return<'py, T: Borrower>(Bound<'py, T>);

    impl<T: Borrower> Drop for Return<'_, T> {
        fn drop(&mut self) {
            self.0.borrow().give_back();
        }
    }

    call(&Return(Bound::new(py, borrower)?).0)
}

/// The error for using a loan that has ended.
pub fn expired(what: &str) -> PyErr {
    InvalidArgument::new_err(format!("{what} only during the call that it was given to"))
}

/// Ends the engine's work when a callback raises. The load, run or `optimize` fails with this message.
pub fn or_abandon<T>(what: &str, result: PyResult<T>) -> T {
    result.unwrap_or_else(|cause| resume_unwind(Box::new(format!("{what} raised {cause}"))))
}
