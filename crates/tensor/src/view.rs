//! Borrowed tensors.

use crate::element::{check_size, check_type, mismatch};
use crate::tensor::check_length;
use crate::{
    Bytes, DType, Element, Item, Shape, Tensor, TensorBuf, TensorError, byte_count, element_count, try_claim,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Data<'a> {
    Bytes(&'a [u8]),
    Strings(&'a [String]),
}

#[derive(Debug)]
pub enum DataMut<'a> {
    Bytes(&'a mut [u8]),
    Strings(&'a mut [String]),
}

/// A borrowed tensor. Equality is bitwise.
#[derive(Clone, Copy, Debug)]
pub struct TensorView<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
    pub(crate) data: Data<'a>,
    /// What the data is the whole of, if it can be shared.
    pub(crate) owner: Option<&'a Bytes>,
}

impl PartialEq for TensorView<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, self.shape, self.data) == (other.dtype, other.shape, other.data)
    }
}

/// Whether `bytes` can be read as elements of `dtype`, and as the [`Item`] of their size.
#[inline]
pub(crate) fn is_aligned(dtype: DType, bytes: &[u8]) -> bool {
    bytes.is_empty() || bytes.as_ptr().addr() & (dtype.size().clamp(1, 8) - 1) == 0
}

#[inline]
fn check_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<(), TensorError> {
    check_length(shape, byte_count(dtype, shape)?, bytes.len(), "bytes")?;
    if dtype == DType::String {
        return Err(mismatch::<u8>(dtype));
    }
    if is_aligned(dtype, bytes) { Ok(()) } else { Err(TensorError::Misaligned(dtype)) }
}

impl<'a> TensorView<'a> {
    /// Borrows row-major elements as a tensor.
    pub fn new<T: Element>(shape: &'a [usize], elements: &'a [T]) -> Result<Self, TensorError> {
        check_length(shape, element_count(shape)?, elements.len(), "elements")?;
        match T::lend(elements) {
            Data::Bytes(bytes) => Self::from_bytes(T::DTYPE, shape, bytes),
            data => Ok(Self { dtype: T::DTYPE, shape, data, owner: None }),
        }
    }

    /// Borrows native-endian bytes, aligned to the element size, as a tensor.
    #[inline]
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self, TensorError> {
        check_bytes(dtype, shape, bytes)?;
        Ok(Self { dtype, shape, data: Data::Bytes(bytes), owner: None })
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The elements, which must be of type `T`.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T], TensorError> {
        check_type::<T>(self.dtype)?;
        self.items()
    }

    /// The elements' bits as any type of their size.
    #[inline]
    pub fn items<T: Item>(&self) -> Result<&'a [T], TensorError> {
        check_size::<T>(self.dtype)?;
        T::view(self.data).ok_or_else(|| mismatch::<T>(self.dtype))
    }

    /// The elements' bytes; none for strings.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        if let Data::Bytes(bytes) = self.data { bytes } else { &[] }
    }

    /// The same elements under another shape.
    #[inline]
    pub fn reshaped<'b>(&self, shape: &'b [usize]) -> Result<TensorView<'b>, TensorError>
    where
        'a: 'b,
    {
        check_length(shape, element_count(shape)?, self.len(), "elements")?;
        Ok(TensorView { dtype: self.dtype, shape, data: self.data, owner: self.owner })
    }

    /// These rows followed by those of `more`, along the first axis. Extending the result again copies only
    /// the new rows, however many there are already.
    pub fn extended(&self, more: TensorView<'_>) -> Result<Tensor, TensorError> {
        if more.dtype != self.dtype {
            return Err(TensorError::WrongType { expected: self.dtype.name(), found: more.dtype });
        }
        let mut shape = Shape::from(self.shape);
        shape.iter_mut().zip(more.shape).take(1).for_each(|(rows, added)| *rows += added);
        Tensor::from_bytes(self.dtype, &shape, Bytes::joined(self.owner, self.as_bytes(), more.as_bytes())?)
    }

    /// An owned tensor: the one that this is a view of, or else a copy.
    pub fn to_tensor(&self) -> Result<Tensor, TensorError> {
        if let Some(owner) = self.owner {
            return Tensor::from_bytes(self.dtype, self.shape, owner.clone());
        }
        self.copied_into(TensorBuf::zeros(self.dtype, self.shape)?)
    }

    /// [`Self::to_tensor`], with a copy in memory from `pool`.
    #[doc(hidden)]
    pub fn to_pooled_tensor(&self, pool: &crate::BufferPool) -> Result<Tensor, TensorError> {
        match self.owner {
            Some(_) => self.to_tensor(),
            None => self.copied_into(TensorBuf::from_pool(pool, self.dtype, self.shape)?),
        }
    }

    fn copied_into(&self, mut copy: TensorBuf) -> Result<Tensor, TensorError> {
        copy.view_mut().copy_from(*self)?;
        Ok(copy.into())
    }
}

/// A tensor borrowed for writing.
#[derive(Debug)]
pub struct TensorViewMut<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
    pub(crate) data: DataMut<'a>,
}

impl<'a> TensorViewMut<'a> {
    /// Borrows native-endian bytes, aligned to the element size, as a tensor.
    #[inline]
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a mut [u8]) -> Result<Self, TensorError> {
        check_bytes(dtype, shape, bytes)?;
        Ok(Self { dtype, shape, data: DataMut::Bytes(bytes) })
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The elements, which must be of type `T`.
    #[inline]
    pub fn into_slice<T: Element>(self) -> Result<&'a mut [T], TensorError> {
        check_type::<T>(self.dtype)?;
        self.into_items()
    }

    /// The elements' bits as any type of their size.
    #[inline]
    pub fn into_items<T: Item>(self) -> Result<&'a mut [T], TensorError> {
        check_size::<T>(self.dtype)?;
        T::view_mut(self.data).ok_or_else(|| mismatch::<T>(self.dtype))
    }

    /// The elements' bytes; none for strings.
    #[inline]
    pub fn into_bytes(self) -> &'a mut [u8] {
        if let DataMut::Bytes(bytes) = self.data { bytes } else { &mut [] }
    }

    /// A shorter borrow of the same tensor, to pass to a function that consumes it.
    pub fn reborrow(&mut self) -> TensorViewMut<'_> {
        let data = match &mut self.data {
            DataMut::Bytes(bytes) => DataMut::Bytes(bytes),
            DataMut::Strings(strings) => DataMut::Strings(strings),
        };
        TensorViewMut { dtype: self.dtype, shape: self.shape, data }
    }

    /// Overwrites the elements with those of a tensor of the same type and element count.
    pub fn copy_from(&mut self, source: TensorView<'_>) -> Result<(), TensorError> {
        check_length(self.shape, self.len(), source.len(), "elements")?;
        match (&mut self.data, source.data) {
            (DataMut::Bytes(to), Data::Bytes(from)) if self.dtype == source.dtype => to.copy_from_slice(from),
            (DataMut::Strings(to), Data::Strings(from)) => {
                for (to, from) in to.iter_mut().zip(from) {
                    try_claim(from.len())?;
                    to.clone_from(from);
                }
            }
            _ => return Err(TensorError::WrongType { expected: self.dtype.name(), found: source.dtype }),
        }
        Ok(())
    }
}
