//! Shared, immutable bytes: part of a mapped file, a buffer, or memory that a caller owns.

use std::fs::File;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::{fmt, io};

use memmap2::Mmap;

use crate::growing::Growing;
use crate::{Buffer, Charge, OutOfMemory};

/// A reference-counted range of bytes. Cloning and slicing copy nothing.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<(Owner, Charge)>,
    range: Range<usize>,
}

enum Owner {
    Buffer(Buffer),
    File(Arc<Mmap>),
    Growing(Growing),
    Foreign(Box<dyn AsRef<[u8]> + Send + Sync>),
}

impl Bytes {
    fn whole(len: usize, owner: Owner) -> Self {
        Self { range: 0..len, owner: Arc::new((owner, Charge::for_tensor(len))) }
    }

    /// `front` followed by `back`. The result has room to spare, so that when it is the `owner` of the next
    /// call's `front`, only that call's `back` is copied.
    pub(crate) fn joined(owner: Option<&Self>, front: &[u8], back: &[u8]) -> Result<Self, OutOfMemory> {
        if let Some(Self { owner, range }) = owner
            && let Owner::Growing(memory) = &owner.0
            && memory.append(range.end, back)
        {
            return Ok(Self { owner: owner.clone(), range: range.start..range.end + back.len() });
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
        let Owner::Growing(memory) = &mut Arc::get_mut(&mut self.owner)?.0 else { return None };
        Some(memory.rewind(self.range.clone()))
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
        self.get(range.clone())?;
        let start = self.range.start;
        Some(Self { owner: self.owner.clone(), range: start + range.start..start + range.end })
    }

    /// Takes mapped bytes out of the process's resident memory; reading them again brings them back.
    pub fn release_pages(&self) {
        /// Fewer bytes share their page with others, which would soon bring it back.
        const LEAST_RELEASED: usize = 4 << 10;
        if let Owner::File(map) = &self.owner.0
            && self.range.len() >= LEAST_RELEASED
        {
            // Reading a page maps its neighbours too, up to a huge page of them.
            let margin = self.range.len().min(2 << 20);
            let (start, end) =
                (self.range.start.saturating_sub(margin), map.len().min(self.range.end + margin));
            crate::system::evict(map, start..end);
        }
    }

    /// The buffer that these bytes are the whole of, if nothing else shares it.
    pub fn into_buffer(self) -> Result<Buffer, Self> {
        let Self { owner, range } = self;
        match Arc::try_unwrap(owner) {
            Ok((Owner::Buffer(buffer), _)) if range.len() == buffer.len() => Ok(buffer),
            Ok(owner) => Err(Self { owner: Arc::new(owner), range }),
            Err(owner) => Err(Self { owner, range }),
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let range = self.range.clone();
        match &self.owner.0 {
            Owner::Buffer(buffer) => &buffer.as_bytes()[range],
            Owner::File(map) => &map[range],
            Owner::Foreign(owner) => &(**owner).as_ref()[range],
            // SAFETY: `joined` and `gathered` make a range only of what they wrote, and `slice` only narrows one.
            Owner::Growing(memory) => unsafe { memory.written(range) },
        }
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
        write!(f, "<{} bytes>", self.range.len())
    }
}
