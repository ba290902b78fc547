//! ONNX Runtime's behaviour, for the C library and the Python package: its options and configuration entries, how it
//! describes a model, outputs in the caller's memory, its profiles and its error codes.
//!
//! This module is internal to those two front ends, and changes with them.

mod declarations;
mod entries;
mod load;
mod log;
mod options;
mod session;
mod trace;

pub use entries::{Entries, misspelling, own_options};
pub use load::Source;
pub use log::{Level, Logger, Sink};
pub use options::{Adapter, Options, RunOptions};
pub use sardonyx_tensor::Destination;
pub use session::{Request, Session};
pub use trace::TraceForm;

use crate::{Error, ErrorKind};

/// The release of ONNX Runtime whose interface is followed.
pub const VERSION: &str = "1.32.0";

/// The one execution provider.
pub const PROVIDER: &str = "CPUExecutionProvider";

/// What ONNX Runtime gives as the description of its build.
pub fn build_info() -> String {
    format!(
        "ORT Build Info: Sardonyx {}, with the interface of ONNX Runtime {VERSION}",
        env!("CARGO_PKG_VERSION")
    )
}

/// The error codes of ONNX Runtime that have a counterpart here. Python has an exception for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants mirror `OrtErrorCode`")]
pub enum Code {
    Fail = 1,
    InvalidArgument = 2,
    NoSuchFile = 3,
    RuntimeException = 6,
    InvalidProtobuf = 7,
    NotImplemented = 9,
    InvalidGraph = 10,
    ModelLoadCanceled = 12,
}

impl From<&Error> for Code {
    fn from(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::NoSuchFile,
            ErrorKind::Format => Self::InvalidProtobuf,
            ErrorKind::InvalidModel => Self::InvalidGraph,
            ErrorKind::Unsupported => Self::NotImplemented,
            ErrorKind::InvalidInput => Self::InvalidArgument,
            ErrorKind::Internal => Self::RuntimeException,
            ErrorKind::Cancelled if error.message() == load::CANCELLED => Self::ModelLoadCanceled,
            _ => Self::Fail,
        }
    }
}
