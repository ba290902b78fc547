//! Raising Sardonyx's errors as the classes of `sardonyx.errors`.

use pyo3::{PyErr, PyResult, import_exception};
use sardonyx::ort::Code;
use sardonyx::{Error, ErrorKind};
use sardonyx_tensor::{try_push, try_with_capacity};

import_exception!(sardonyx.errors, Fail);
import_exception!(sardonyx.errors, InvalidArgument);
import_exception!(sardonyx.errors, InvalidGraph);
import_exception!(sardonyx.errors, InvalidProtobuf);
import_exception!(sardonyx.errors, ModelLoadCanceled);
import_exception!(sardonyx.errors, NoSuchFile);
import_exception!(sardonyx.errors, NotImplemented);
import_exception!(sardonyx.errors, RuntimeException);

pub fn raise(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let message = error.to_string();
    match Code::from(&error) {
        Code::Fail => Fail::new_err(message),
        Code::InvalidArgument => InvalidArgument::new_err(message),
        Code::InvalidGraph => InvalidGraph::new_err(message),
        Code::InvalidProtobuf => InvalidProtobuf::new_err(message),
        Code::ModelLoadCanceled => ModelLoadCanceled::new_err(message),
        Code::NoSuchFile => NoSuchFile::new_err(message),
        Code::NotImplemented => NotImplemented::new_err(message),
        Code::RuntimeException => RuntimeException::new_err(message),
    }
}

/// An `InvalidArgument` whose message may hold names from a model.
pub fn invalid(message: String) -> PyErr {
    raise(Error::new(ErrorKind::InvalidInput, message))
}

/// Collects as many items as Python gives, raising if there is no memory for them.
pub fn collect<T>(items: impl Iterator<Item = PyResult<T>>) -> PyResult<Vec<T>> {
    let mut list = try_with_capacity(items.size_hint().0).map_err(raise)?;
    for item in items {
        try_push(&mut list, item?).map_err(raise)?;
    }
    Ok(list)
}
