//! Memory of the caller's that a run writes an output into.

use std::ops::Range;
use std::ptr::NonNull;

use crate::element::mismatch;
use crate::{DType, TensorError, byte_count};

/// The place for one output of a run. Unlike a [`TensorViewMut`](crate::TensorViewMut), it may share its memory with
/// the run's inputs and other destinations, as a language model's new cache does with its old one.
#[derive(Debug)]
pub struct Destination<'a> {
    dtype: DType,
    shape: &'a [usize],
    memory: NonNull<[u8]>,
}

// SAFETY: by the contract of `new`, only the one run that is given a destination reaches its memory.
unsafe impl Send for Destination<'_> {}
// SAFETY: as above.
unsafe impl Sync for Destination<'_> {}

impl<'a> Destination<'a> {
    /// The dense tensor at `start`. It is an error if that is not aligned to the element size, or for strings.
    ///
    /// # Safety
    /// While `'a` lasts, `start` must be valid for reading and writing the tensor's bytes, and nothing may touch
    /// them but one run that is given this. That run's tensor inputs may be views of them that were made with
    /// [`TensorView::from_bytes`](crate::TensorView::from_bytes), if those are not used afterwards.
    pub unsafe fn new(dtype: DType, shape: &'a [usize], start: *mut u8) -> Result<Self, TensorError> {
        if dtype == DType::String {
            return Err(mismatch::<u8>(dtype));
        }
        let len = byte_count(dtype, shape)?;
        let is_aligned = |start: &NonNull<u8>| start.addr().get().is_multiple_of(dtype.size().min(8));
        let start = if len == 0 { Some(NonNull::dangling()) } else { NonNull::new(start).filter(is_aligned) };
        let start = start.ok_or(TensorError::Misaligned(dtype))?;
        Ok(Self { dtype, shape, memory: NonNull::slice_from_raw_parts(start, len) })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The bytes.
    pub fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }

    /// The addresses of the bytes.
    pub fn addresses(&self) -> Range<usize> {
        self.memory.addr().get()..self.memory.addr().get() + self.memory.len()
    }
}
