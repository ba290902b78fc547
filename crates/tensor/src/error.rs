//! What can go wrong with a tensor.

use crate::DType;

/// The system refused an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("out of memory: cannot allocate {bytes} bytes")]
pub struct OutOfMemory {
    /// The size asked for.
    pub bytes: usize,
}

/// A tensor cannot be built or read as asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages are the documentation")]
pub enum TensorError {
    #[error("expected {expected} elements, found {found}")]
    WrongType { expected: &'static str, found: DType },
    #[error("shape {shape:?} needs {needed} {unit}, but {given} were given")]
    WrongLength { shape: Vec<usize>, needed: usize, given: usize, unit: &'static str },
    #[error("shape {0:?} is too large to address")]
    TooLarge(Vec<usize>),
    #[error("the {0} data is not aligned to its element size")]
    Misaligned(DType),
    #[error("a bool tensor holds a byte other than 0 and 1")]
    InvalidBool,
    #[error("expected {expected}, found {found}")]
    WrongKind { expected: &'static str, found: &'static str },
    #[error("the run needs at least {needed} bytes, which is over its memory limit of {limit}")]
    OverBudget { needed: usize, limit: usize },
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
}
