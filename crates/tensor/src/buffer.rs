//! Owned, aligned, writable memory.

use std::ptr::NonNull;

use bytemuck::Pod;

use crate::pool::{Lent, LentBlock};
use crate::slab::Part;
use crate::stored::Extent;
use crate::{OutOfMemory, Pages, refuse, try_claim};

/// Every [`Buffer`] starts on a multiple of this, a cache line.
pub const ALIGNMENT: usize = 64;

/// From this size up a buffer is a mapping of its own, so that freeing it returns the memory at once.
pub(crate) const MAPPED_FROM: usize = 256 << 10;

/// Initialised memory aligned to [`ALIGNMENT`]. Failing to allocate it is an error, not an abort.
#[derive(Debug)]
pub struct Buffer {
    /// The bytes in `memory`, which stay where they are when it moves. Reading them then follows no other pointer.
    bytes: NonNull<[u8]>,
    memory: Memory,
}

// SAFETY: `bytes` is only a shortcut into `memory`, which is `Send` and `Sync`, and is written through `&mut self`.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

#[derive(Debug)]
enum Memory {
    /// From [`zeroed_block`].
    Heap(Vec<u8>),
    Mapped(Pages),
    Lent(Lent),
    LentBlock(LentBlock),
    Shared(Part),
    /// Packed weights in a file of the cache. Writing to them makes a copy.
    Cached(Extent),
}

/// Zeros on the heap, among which `bytes` are [`aligned`]. That is several times faster than asking the allocator for the
/// alignment.
pub(crate) fn zeroed_block(bytes: usize) -> Result<Vec<u8>, OutOfMemory> {
    let mut block = Vec::new();
    try_claim(bytes)?;
    block.try_reserve_exact(bytes + ALIGNMENT).map_err(|_| OutOfMemory { bytes })?;
    block.resize(bytes + ALIGNMENT, 0);
    Ok(block)
}

fn aligned(block: &mut [u8], len: usize) -> &mut [u8] {
    let address = block.as_ptr().addr();
    &mut block[address.next_multiple_of(ALIGNMENT) - address..][..len]
}

impl Buffer {
    fn new(mut memory: Memory) -> Self {
        let bytes = match &mut memory {
            Memory::Heap(block) => {
                let len = block.len() - ALIGNMENT;
                NonNull::from(aligned(block, len))
            }
            Memory::LentBlock(lent) => aligned(&mut lent.block, lent.len).into(),
            Memory::Mapped(pages) => pages.as_mut_bytes().into(),
            Memory::Shared(part) => part.as_mut_bytes().into(),
            Memory::Cached(extent) => extent.as_bytes().into(),
            Memory::Lent(Lent { pages, len, .. }) => {
                pages.as_mut().map_or(&mut [][..], |pages| &mut pages.as_mut_bytes()[..*len]).into()
            }
        };
        Self { bytes, memory }
    }
}

impl From<Extent> for Buffer {
    fn from(extent: Extent) -> Self {
        Self::new(Memory::Cached(extent))
    }
}

impl From<LentBlock> for Buffer {
    fn from(lent: LentBlock) -> Self {
        Self::new(Memory::LentBlock(lent))
    }
}

impl From<Lent> for Buffer {
    fn from(lent: Lent) -> Self {
        Self::new(Memory::Lent(lent))
    }
}

impl Buffer {
    /// Allocates `bytes` zeros.
    pub fn zeroed(bytes: usize) -> Result<Self, OutOfMemory> {
        let Some(mut buffer) = Lent::recycled(bytes).map(Self::from) else { return Self::fresh(bytes) };
        buffer.as_mut_bytes().fill(0);
        Ok(buffer)
    }

    fn fresh(bytes: usize) -> Result<Self, OutOfMemory> {
        if bytes >= MAPPED_FROM {
            return Ok(Self::new(Memory::Mapped(Pages::new(bytes)?)));
        }
        Ok(Self::new(Memory::Heap(zeroed_block(bytes)?)))
    }

    /// Allocates `bytes` zeros for something that is kept and read often, such as packed weights. Such
    /// buffers share huge pages, which spares most page faults and misses in the address cache.
    pub fn long_lived(bytes: usize) -> Result<Self, OutOfMemory> {
        Part::new(bytes).map_or_else(|| Self::fresh(bytes), |part| Ok(Self::new(Memory::Shared(part))))
    }

    /// Allocates a copy of `bytes`.
    pub fn copy_of(bytes: &[u8]) -> Result<Self, OutOfMemory> {
        let mut buffer =
            Lent::recycled(bytes.len()).map_or_else(|| Self::fresh(bytes.len()), |lent| Ok(lent.into()))?;
        buffer.as_mut_bytes().copy_from_slice(bytes);
        Ok(buffer)
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.as_bytes().len()
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and belong to the memory that this owns.
        unsafe { self.bytes.as_ref() }
    }

    /// The memory, for writing.
    #[inline]
    pub fn as_mut_bytes(&mut self) -> &mut [u8] {
        if let Memory::Cached(_) = self.memory {
            self.make_own();
        }
        // SAFETY: as in `as_bytes`. All other kinds of memory are writable, and this buffer's alone.
        unsafe { self.bytes.as_mut() }
    }

    #[cold]
    fn make_own(&mut self) {
        *self = Self::copy_of(self.as_bytes()).unwrap_or_else(refuse);
    }

    /// The memory as the whole number of `T` that fits in it.
    #[inline]
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        let bytes = self.as_bytes();
        bytemuck::cast_slice(&bytes[..bytes.len() - bytes.len() % size_of::<T>()])
    }

    /// The memory as the whole number of `T` that fits in it, for writing.
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        let bytes = self.as_mut_bytes();
        let whole = bytes.len() - bytes.len() % size_of::<T>();
        bytemuck::cast_slice_mut(&mut bytes[..whole])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_aligned_zeros_of_the_size_asked_for() {
        for bytes in [0, 1, 100, MAPPED_FROM, 5 << 20] {
            let buffer = Buffer::zeroed(bytes).unwrap();
            assert_eq!(buffer.as_bytes().as_ptr().addr() % ALIGNMENT, 0);
            assert_eq!(buffer.as_bytes(), vec![0; bytes]);
        }
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        for bytes in [1 << 60, usize::MAX] {
            assert_eq!(Buffer::zeroed(bytes).unwrap_err(), OutOfMemory { bytes });
        }
    }
}
