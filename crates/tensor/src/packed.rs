//! Weights in a kernel's own layout.

use crate::Tensor;

/// A form that `Lower::pack` gives weights.
pub trait Packed: Send + Sync + 'static {
    /// The memory that it takes. Without a figure, forecasts count the size of what it was made from.
    fn packed_bytes(&self) -> Option<usize> {
        None
    }
}

impl<T: Packed> Packed for Vec<T> {
    fn packed_bytes(&self) -> Option<usize> {
        self.iter().map(T::packed_bytes).sum()
    }
}

impl Packed for Tensor {
    /// A plain tensor is counted by the plans that read it.
    fn packed_bytes(&self) -> Option<usize> {
        Some(0)
    }
}
