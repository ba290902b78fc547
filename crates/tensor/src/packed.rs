//! Weights in a kernel's own layout.

use crate::{Reader, Stored, Tensor, Writer};

/// A form that `Lower::pack` gives weights.
pub trait Packed: Send + Sync + 'static {
    /// The memory that it takes. Without a figure, forecasts count the size of what it was made from.
    fn packed_bytes(&self) -> Option<usize> {
        None
    }

    /// How the cache of packed weights keeps it. Without a codec, each process packs it anew.
    #[doc(hidden)]
    fn codec() -> Option<Codec<Self>>
    where
        Self: Sized,
    {
        None
    }
}

/// The functions of [`Stored`], as a value that a packed form may or may not have.
pub struct Codec<T> {
    /// Appends a value.
    pub write: for<'a> fn(&'a T, &mut Writer<'a>),
    /// Takes the next value.
    pub read: fn(&mut Reader) -> Option<T>,
}

impl<T: Stored> Codec<T> {
    /// What [`Packed::codec`] gives for a type that is [`Stored`].
    pub const STORED: Option<Self> = Some(Self { write: T::write, read: T::read });
}

impl<T: Packed> Packed for Vec<T> {
    fn packed_bytes(&self) -> Option<usize> {
        self.iter().map(T::packed_bytes).sum()
    }

    fn codec() -> Option<Codec<Self>> {
        T::codec().map(|_| Codec {
            write: |items: &Self, to| T::codec().into_iter().for_each(|item| to.list(items, item.write)),
            read: |from| from.list(T::codec()?.read),
        })
    }
}

impl Packed for Tensor {
    /// A plain tensor is counted by the plans that read it.
    fn packed_bytes(&self) -> Option<usize> {
        Some(0)
    }
}
