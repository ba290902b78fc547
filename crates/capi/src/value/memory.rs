//! The memory of a tensor of numbers, which C reads and writes through a pointer whenever it likes.

use sardonyx_tensor::Buffer;

use crate::allocator::Allocator;
use crate::boundary::Result;

pub struct Memory {
    /// It may be null if there are no bytes.
    start: *mut u8,
    len: usize,
    owner: Owner,
}

enum Owner {
    Caller,
    Allocator(Allocator),
    Buffer(#[allow(dead_code, reason = "it is only kept alive")] Buffer),
}

// SAFETY: ONNX Runtime's contract is that callers do not write a tensor while another thread uses it, and that
// allocators work from any thread.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    /// `len` bytes from `allocator`. As in ONNX Runtime, they are not cleared.
    pub fn allocated(allocator: Allocator, len: usize) -> Result<Self> {
        Ok(Self { start: allocator.allocate(len)?, len, owner: Owner::Allocator(allocator) })
    }

    /// The caller's memory, which is given to `deleter`, if there is one, when this is dropped.
    ///
    /// # Safety
    /// `len` bytes at `start` must stay valid until then.
    pub unsafe fn foreign(start: *mut u8, len: usize, deleter: Option<Allocator>) -> Self {
        Self { start, len, owner: deleter.map_or(Owner::Caller, Owner::Allocator) }
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: each constructor has made sure of this many bytes, and the caller does not write them during a call.
        if self.len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.start, self.len) } }
    }

    /// Overwrites the bytes with as many others.
    pub fn write(&self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.len, "the tensors differ in size");
        if self.len > 0 {
            // SAFETY: there are this many bytes, and the caller has given them up for the call.
            unsafe { self.start.copy_from(bytes.as_ptr(), self.len) }
        }
    }
}

impl From<Buffer> for Memory {
    fn from(mut buffer: Buffer) -> Self {
        Self { start: buffer.as_mut_bytes().as_mut_ptr(), len: buffer.len(), owner: Owner::Buffer(buffer) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Owner::Allocator(allocator) = self.owner {
            // SAFETY: the memory is this allocator's to free, and this was its last user.
            unsafe { allocator.free(self.start.cast()) }
        }
    }
}
