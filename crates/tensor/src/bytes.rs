//! Shared, immutable bytes: part of a mapped file, a buffer, or memory that a caller owns.

use std::fs::File;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, io};

use memmap2::Mmap;

use crate::growing::Growing;
use crate::{Buffer, Charge, OutOfMemory};

/// A reference-counted range of bytes. Cloning and slicing copy nothing.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<(Owner, Charge)>,
    /// That part of the owner's memory, which never moves. Reading it then follows no other pointer.
    part: NonNull<[u8]>,
    /// Where the part starts in that memory.
    offset: usize,
}

// SAFETY: `part` is only a shared borrow of the owner, which is `Send` and `Sync`.
unsafe impl Send for Bytes {}
// SAFETY: as above.
unsafe impl Sync for Bytes {}

enum Owner {
    Buffer(Buffer),
    File(Arc<Mmap>),
    Growing(Growing),
    Foreign(Box<dyn AsRef<[u8]> + Send + Sync>),
}

impl Bytes {
    fn whole(len: usize, owner: Owner) -> Self {
        Self::part_of(Arc::new((owner, Charge::for_tensor(len))), 0..len)
    }

    /// Of growing memory, `range` must have been written.
    fn part_of(owner: Arc<(Owner, Charge)>, range: Range<usize>) -> Self {
        let offset = range.start;
        let part = NonNull::from(match &owner.0 {
            Owner::Buffer(buffer) => &buffer.as_bytes()[range],
            Owner::File(map) => &map[range],
            Owner::Foreign(owner) => &(**owner).as_ref()[range],
            // SAFETY: `joined` and `gathered` ask only for what they wrote, and the others keep a range that they had.
            Owner::Growing(memory) => unsafe { memory.written(range) },
        });
        Self { owner, part, offset }
    }

    fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.len()
    }

    /// `front` followed by `back`. The result has room to spare, so that when it is the `owner` of the next
    /// call's `front`, only that call's `back` is copied.
    pub(crate) fn joined(owner: Option<&Self>, front: &[u8], back: &[u8]) -> Result<Self, OutOfMemory> {
        if let Some(own) = owner
            && let Owner::Growing(memory) = &own.owner.0
            && memory.append(own.range().end, back)
        {
            return Ok(Self::part_of(own.owner.clone(), own.offset..own.range().end + back.len()));
        }
        let len = front.len() + back.len();
        Self::gathered(len, [front, back])
    }

    /// `pieces`, which have `len` bytes in all, one after another in memory that has room to spare.
    pub(crate) fn gathered<'a>(
        len: usize,
        pieces: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self::whole(len, Owner::Growing(Growing::of(len, pieces)?)))
    }

    /// These bytes for writing, if they can grow and nothing else shares their memory. What follows them there is
    /// given up, so that they grow in place again.
    pub(crate) fn reclaim(&mut self) -> Option<&mut [u8]> {
        let range = self.range();
        let Owner::Growing(memory) = &mut Arc::get_mut(&mut self.owner)?.0 else { return None };
        self.part = memory.rewind(range).into();
        // SAFETY: the pointer was just made from an exclusive borrow, which lasts as long as that of `self`.
        Some(unsafe { self.part.as_mut() })
    }

    /// Shares the bytes of `owner`, which is dropped with the last clone.
    pub fn from_owner(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let owner = Box::new(owner);
        Self::whole((*owner).as_ref().len(), Owner::Foreign(owner))
    }

    /// Maps a file, which must not be changed in place while any clone lives. Replacing it is fine.
    pub fn map(file: &File) -> io::Result<Self> {
        let map = crate::mapping::map(file)?;
        Ok(Self::whole(map.len(), Owner::File(map)))
    }

    /// A part of these bytes, or `None` if `range` reaches outside them.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        Some(Self {
            part: self.get(range.clone())?.into(),
            owner: self.owner.clone(),
            offset: self.offset + range.start,
        })
    }

    /// Takes mapped bytes out of the process's resident memory; reading them again brings them back.
    pub fn release_pages(&self) {
        /// Fewer bytes share their page with others, which would soon bring it back.
        const LEAST_RELEASED: usize = 4 << 10;
        if let Owner::File(map) = &self.owner.0
            && self.len() >= LEAST_RELEASED
        {
            // Reading a page maps its neighbours too, up to a huge page of them.
            let margin = self.len().min(2 << 20);
            let (start, end) = (self.offset.saturating_sub(margin), map.len().min(self.range().end + margin));
            crate::system::evict(map, start..end);
        }
    }

    /// The buffer that these bytes are the whole of, if nothing else shares it.
    pub fn into_buffer(self) -> Result<Buffer, Self> {
        let range = self.range();
        match Arc::try_unwrap(self.owner) {
            Ok((Owner::Buffer(buffer), _)) if range.len() == buffer.len() => Ok(buffer),
            Ok(owner) => Err(Self::part_of(Arc::new(owner), range)),
            Err(owner) => Err(Self { owner, ..self }),
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the owner lives, and is changed only by `reclaim`, when nothing shares it.
        unsafe { self.part.as_ref() }
    }
}

impl From<Buffer> for Bytes {
    fn from(buffer: Buffer) -> Self {
        Self::whole(buffer.len(), Owner::Buffer(buffer))
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self::from_owner(bytes)
    }
}

impl PartialEq for Bytes {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.len())
    }
}
