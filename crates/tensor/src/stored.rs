//! Writing packed weights out, and reading them back from a mapped file without copying their buffers.
//!
//! The encoding is the fields in order, in this machine's byte order, with no names or versions. It is only ever
//! read by the build that wrote it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use memmap2::Mmap;
use smallvec::SmallVec;

use crate::{ALIGNMENT, Buffer, try_with_capacity};

/// A value that can be kept in the cache of packed weights. [`stored!`](macro@crate::stored) implements it.
///
/// Kernels trust the sizes in what is read back, so it must be exactly what was written.
pub trait Stored: Sized {
    /// Appends the value.
    fn write<'a>(&'a self, to: &mut Writer<'a>);

    /// Takes the next value, unless the record ends or memory runs out.
    fn read(from: &mut Reader) -> Option<Self>;
}

/// A record on its way to a file.
#[derive(Default)]
pub struct Writer<'a> {
    /// All but the contents of buffers.
    pub fields: Vec<u8>,
    /// Each must start at the next multiple of [`ALIGNMENT`] in the file.
    pub buffers: Vec<&'a [u8]>,
}

/// A record in a mapped file.
pub struct Reader {
    map: Arc<Mmap>,
    fields: Range<usize>,
    next_buffer: usize,
}

/// A range of a mapped file.
#[derive(Debug)]
pub(crate) struct Extent(Arc<Mmap>, Range<usize>);

impl Extent {
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

impl Reader {
    /// Maps a file, which must not be changed in place while anything read from it lives.
    pub fn map(file: &File) -> io::Result<Self> {
        let map = crate::mapping::map(file)?;
        if map.len() >= 2 << 20 {
            crate::system::prefer_huge_pages(&map);
        }
        Ok(Self { map, fields: 0..0, next_buffer: 0 })
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Says where the fields are. The buffers follow them.
    pub fn with_fields(self, fields: Range<usize>) -> Self {
        Self { next_buffer: fields.end, fields, ..self }
    }

    /// Whether every field has been read.
    pub fn is_finished(&self) -> bool {
        self.fields.is_empty()
    }

    #[inline]
    fn number<T: Pod>(&mut self) -> Option<T> {
        let bytes = self.map.get(self.fields.clone())?.get(..size_of::<T>())?;
        self.fields.start += bytes.len();
        Some(bytemuck::pod_read_unaligned(bytes))
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            #[inline]
            fn write(&self, to: &mut Writer) {
                to.fields.extend_from_slice(bytemuck::bytes_of(self));
            }

            #[inline]
            fn read(from: &mut Reader) -> Option<Self> {
                from.number()
            }
        }
    )*};
}
numbers!(u8, i8, u16, u32, i32, u64, usize, f32, f64);

impl Stored for bool {
    fn write(&self, to: &mut Writer) {
        to.fields.push((*self).into());
    }

    fn read(from: &mut Reader) -> Option<Self> {
        Some(u8::read(from)? != 0)
    }
}

impl Stored for Buffer {
    fn write<'a>(&'a self, to: &mut Writer<'a>) {
        to.fields.extend(self.len().to_ne_bytes());
        to.buffers.push(self.as_bytes());
    }

    fn read(from: &mut Reader) -> Option<Self> {
        let start = from.next_buffer.next_multiple_of(ALIGNMENT);
        from.next_buffer = start.checked_add(usize::read(from)?).filter(|&end| end <= from.map.len())?;
        Some(Extent(from.map.clone(), start..from.next_buffer).into())
    }
}

impl<'a> Writer<'a> {
    /// Appends a list whose items `write` appends.
    pub fn list<T>(&mut self, items: &'a [T], write: impl Fn(&'a T, &mut Self)) {
        self.fields.extend(items.len().to_ne_bytes());
        items.iter().for_each(|item| write(item, self));
    }
}

impl Reader {
    /// Takes a list whose items `read` takes.
    pub fn list<T>(&mut self, read: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let len = usize::read(self).filter(|&len| len <= self.fields.len())?;
        let mut items = try_with_capacity(len).ok()?;
        for _ in 0..len {
            items.push(read(self)?);
        }
        Some(items)
    }
}

impl<T: Stored> Stored for Vec<T> {
    fn write<'a>(&'a self, to: &mut Writer<'a>) {
        to.list(self, T::write);
    }

    fn read(from: &mut Reader) -> Option<Self> {
        from.list(T::read)
    }
}

impl<T: Stored, const N: usize> Stored for SmallVec<[T; N]> {
    fn write<'a>(&'a self, to: &mut Writer<'a>) {
        to.list(self, T::write);
    }

    fn read(from: &mut Reader) -> Option<Self> {
        from.list(T::read).map(Self::from_vec)
    }
}

impl<T: Stored, const N: usize> Stored for [T; N] {
    fn write<'a>(&'a self, to: &mut Writer<'a>) {
        to.list(self, T::write);
    }

    fn read(from: &mut Reader) -> Option<Self> {
        from.list(T::read)?.try_into().ok()
    }
}

impl<T: Stored> Stored for Option<T> {
    fn write<'a>(&'a self, to: &mut Writer<'a>) {
        to.list(self.as_slice(), T::write);
    }

    fn read(from: &mut Reader) -> Option<Self> {
        Some(from.list(T::read)?.pop())
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    fn write<'a>(&'a self, to: &mut Writer<'a>) {
        self.0.write(to);
        self.1.write(to);
    }

    fn read(from: &mut Reader) -> Option<Self> {
        Some((A::read(from)?, B::read(from)?))
    }
}

/// Implements [`Stored`] from a list of all the fields or variants. One that is left out is a compile error.
///
/// ```
/// # use sardonyx_tensor::{Buffer, stored};
/// struct Panels { buffer: Buffer, rows: usize }
/// enum Form { Empty, Dense(Panels) }
///
/// stored!(struct Panels { buffer, rows });
/// stored!(enum Form { Empty, Dense(panels) });
/// ```
#[macro_export]
macro_rules! stored {
    ($(impl[$($generics:tt)*])? struct $type:ty { $($field:tt),* $(,)? }) => {
        impl$(<$($generics)*>)? $crate::Stored for $type {
            #[inline]
            fn write<'a>(&'a self, to: &mut $crate::Writer<'a>) {
                $($crate::Stored::write(&self.$field, to);)*
            }

            #[inline]
            fn read(from: &mut $crate::Reader) -> Option<Self> {
                Some(Self { $($field: $crate::Stored::read(from)?),* })
            }
        }
    };
    (enum $type:ty { $($variant:ident $(($($field:ident),*))?),* $(,)? }) => {
        const _: () = {
            enum Tag { $($variant),* }

            impl $crate::Stored for $type {
                fn write<'a>(&'a self, to: &mut $crate::Writer<'a>) {
                    match self {$(
                        Self::$variant $(($($field),*))? => {
                            to.fields.push(Tag::$variant as u8);
                            $($($crate::Stored::write($field, to);)*)?
                        }
                    )*}
                }

                fn read(from: &mut $crate::Reader) -> Option<Self> {
                    let tag: u8 = $crate::Stored::read(from)?;
                    $(if tag == Tag::$variant as u8 {
                        $($(let $field = $crate::Stored::read(from)?;)*)?
                        return Some(Self::$variant $(($($field),*))?);
                    })*
                    None
                }
            }
        };
    };
}

stored!(impl[T: Stored] struct Range<T> { start, end });
