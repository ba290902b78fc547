//! The lists in attributes, which for a tree ensemble have millions of items.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use once_cell::race::OnceBox;
use sardonyx_tensor::Bytes;

use crate::{ConstantId, Name};

/// Lists of at least this many items are shared, and identified without being read.
const LONG: usize = 4096;

/// An immutable list that reads as a slice. Clones of a long one share it, and one from a file is decoded when
/// it is first read.
#[derive(Clone)]
pub struct List<T>(Repr<T>);

#[derive(Clone)]
enum Repr<T> {
    Short(Vec<T>),
    Long(Arc<Long<T>>),
}

struct Long<T> {
    id: ConstantId,
    items: OnceBox<Vec<T>>,
    encoded: Option<Encoded<T>>,
}

struct Encoded<T> {
    attribute: Name,
    message: Bytes,
    len: usize,
    decode: Box<dyn Fn() -> Vec<T> + Send + Sync>,
}

impl<T> List<T> {
    /// The list that `decode` reads from `message`, which holds only that and the attribute's name and type.
    #[doc(hidden)]
    pub fn encoded(
        attribute: Name,
        message: Bytes,
        len: usize,
        decode: impl Fn() -> Vec<T> + Send + Sync + 'static,
    ) -> Self {
        Self::long(OnceBox::new(), Some(Encoded { attribute, message, len, decode: Box::new(decode) }))
    }

    /// A list that was just made by [`encoded`](Self::encoded), with an id that stands for its contents.
    #[doc(hidden)]
    pub fn identified(mut self, id: Option<ConstantId>) -> Self {
        if let (Repr::Long(long), Some(id)) = (&mut self.0, id) {
            Arc::get_mut(long).expect("the list is new").id = id;
        }
        self
    }

    fn long(items: OnceBox<Vec<T>>, encoded: Option<Encoded<T>>) -> Self {
        Self(Repr::Long(Arc::new(Long { id: ConstantId::unique(), items, encoded })))
    }

    fn as_long(&self) -> Option<&Long<T>> {
        if let Repr::Long(long) = &self.0 { Some(long) } else { None }
    }

    /// The message that encodes this list as the attribute called `name`, if it was read from one.
    #[doc(hidden)]
    pub fn message(&self, name: &Name) -> Option<&Bytes> {
        self.as_long()?.encoded.as_ref().filter(|own| own.attribute == *name).map(|own| &own.message)
    }

    /// The identity of a long list.
    pub(crate) fn id(&self) -> Option<ConstantId> {
        self.as_long().map(|long| long.id)
    }
}

impl<T: Clone> List<T> {
    /// The number of items, and no fewer bytes than they hold elsewhere, without decoding them.
    pub(crate) fn extent(&self, bytes: impl Fn(&T) -> usize) -> (usize, usize) {
        match self.as_long().and_then(|long| long.encoded.as_ref()) {
            Some(encoded) => (encoded.len, encoded.message.len()),
            None => (self.len(), self.iter().map(bytes).sum()),
        }
    }

    /// The items, for a reader that needs them once: if they must be decoded, they are not kept.
    pub fn read_once(&self) -> Cow<'_, [T]> {
        match self.as_long().filter(|long| long.items.get().is_none()).and_then(|long| long.encoded.as_ref())
        {
            Some(encoded) => (encoded.decode)().into(),
            None => Cow::Borrowed(self),
        }
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.0 {
            Repr::Short(items) => items,
            Repr::Long(long) => long
                .items
                .get_or_init(|| Box::new(long.encoded.as_ref().map_or_else(Vec::new, |own| (own.decode)()))),
        }
    }
}

impl<'a, T> IntoIterator for &'a List<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T> From<Vec<T>> for List<T> {
    fn from(items: Vec<T>) -> Self {
        if items.len() < LONG {
            Self(Repr::Short(items))
        } else {
            Self::long(OnceBox::with_value(Box::new(items)), None)
        }
    }
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

impl<T: PartialEq> PartialEq for List<T> {
    fn eq(&self, other: &Self) -> bool {
        self.id().is_some_and(|id| Some(id) == other.id()) || **self == **other
    }
}

impl<T: fmt::Debug> fmt::Debug for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
