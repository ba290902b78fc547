//! Owned tensors.

mod editing;

use std::sync::Arc;

use smallvec::SmallVec;

use crate::view::{Data, DataMut, is_aligned};
use crate::{
    Budget, Buffer, BufferPool, Bytes, Charge, DType, Element, TensorError, TensorView, TensorViewMut,
    try_filled,
};

/// The size of each axis of a tensor; on the stack for the usual ranks.
pub type Shape = SmallVec<[usize; 6]>;

/// The number of elements in `shape`. Even when one axis is empty the others' product must be addressable,
/// so that no stride computed from the shape overflows.
#[inline]
pub fn element_count(shape: &[usize]) -> Result<usize, TensorError> {
    match shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1))) {
        Some(count) if count <= isize::MAX as usize / 16 => Ok(if shape.contains(&0) { 0 } else { count }),
        _ => Err(TensorError::TooLarge(shape.to_vec())),
    }
}

/// The bytes that a tensor takes in memory, not counting strings.
#[inline]
pub fn byte_count(dtype: DType, shape: &[usize]) -> Result<usize, TensorError> {
    Ok(element_count(shape)? * dtype.size())
}

#[inline]
pub(crate) fn check_length(
    shape: &[usize],
    needed: usize,
    given: usize,
    unit: &'static str,
) -> Result<(), TensorError> {
    if needed == given {
        Ok(())
    } else {
        Err(TensorError::WrongLength { shape: shape.to_vec(), needed, given, unit })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shared {
    Bytes(Bytes),
    Strings(Arc<Strings>),
}

#[derive(Debug)]
pub struct Strings {
    items: Vec<String>,
    _charge: Charge,
}

impl Strings {
    pub(crate) fn share(items: Vec<String>) -> Arc<Self> {
        let text = if Budget::is_installed() { items.iter().map(String::len).sum() } else { 0 };
        Arc::new(Self { _charge: Charge::for_tensor(size_of_val(&items[..]) + text), items })
    }
}

impl PartialEq for Strings {
    fn eq(&self, other: &Self) -> bool {
        self.items == other.items
    }
}

/// An immutable, dense, row-major tensor. Clones share the data, and equality is bitwise.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    dtype: DType,
    shape: Shape,
    data: Shared,
}

impl Tensor {
    /// Takes over row-major elements without copying them.
    pub fn new<T: Element>(shape: &[usize], elements: Vec<T>) -> Result<Self, TensorError> {
        check_length(shape, element_count(shape)?, elements.len(), "elements")?;
        match T::share(elements) {
            Shared::Bytes(bytes) => Self::from_bytes(T::DTYPE, shape, bytes),
            data => Ok(Self { dtype: T::DTYPE, shape: shape.into(), data }),
        }
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(element: T) -> Self {
        Self { dtype: T::DTYPE, shape: Shape::new(), data: T::share(vec![element]) }
    }

    /// A tensor of rank 1.
    pub fn vector<T: Element>(elements: Vec<T>) -> Self {
        Self { dtype: T::DTYPE, shape: [elements.len()].as_slice().into(), data: T::share(elements) }
    }

    /// A tensor over native-endian bytes, which are copied only if they are not aligned to the element size.
    pub fn from_bytes(dtype: DType, shape: &[usize], mut bytes: Bytes) -> Result<Self, TensorError> {
        check_length(shape, byte_count(dtype, shape)?, bytes.len(), "bytes")?;
        if !is_aligned(dtype, &bytes) {
            let aligned = Buffer::copy_of(&bytes)?;
            bytes.release_pages();
            bytes = aligned.into();
        }
        TensorView::from_bytes(dtype, shape, &bytes)?;
        Ok(Self { dtype, shape: shape.into(), data: Shared::Bytes(bytes) })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Borrows the tensor.
    #[inline]
    pub fn view(&self) -> TensorView<'_> {
        let (data, owner) = match &self.data {
            Shared::Bytes(bytes) => (Data::Bytes(bytes), Some(bytes)),
            Shared::Strings(strings) => (Data::Strings(&strings.items), None),
        };
        TensorView { dtype: self.dtype, shape: &self.shape, data, owner }
    }

    /// The elements, which must be of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T], TensorError> {
        self.view().as_slice()
    }

    /// The elements' bytes; none for strings.
    pub fn as_bytes(&self) -> &[u8] {
        self.view().as_bytes()
    }

    /// The shared bytes behind the tensor; `None` for strings.
    pub fn into_bytes(self) -> Option<Bytes> {
        if let Shared::Bytes(bytes) = self.data { Some(bytes) } else { None }
    }

    /// The same elements under another shape.
    pub fn reshaped(self, shape: &[usize]) -> Result<Self, TensorError> {
        check_length(shape, element_count(shape)?, self.len(), "elements")?;
        Ok(Self { shape: shape.into(), ..self })
    }

    /// Takes the data out of resident memory if it lies in a mapped file; reading it brings it back.
    pub fn release_pages(&self) {
        if let Shared::Bytes(bytes) = &self.data {
            bytes.release_pages();
        }
    }
}

/// A tensor that is still being written. [`Tensor::from`] freezes it.
#[derive(Debug)]
pub struct TensorBuf {
    dtype: DType,
    shape: Shape,
    data: Exclusive,
}

#[derive(Debug)]
enum Exclusive {
    Bytes(Buffer),
    Strings(Vec<String>),
}

impl TensorBuf {
    /// A tensor of zero bits, or of empty strings.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self, TensorError> {
        let count = element_count(shape)?;
        let data = if dtype == DType::String {
            Exclusive::Strings(try_filled(String::new(), count)?)
        } else {
            Budget::admit(count * dtype.size())?;
            Exclusive::Bytes(Buffer::zeroed(count * dtype.size())?)
        };
        Ok(Self { dtype, shape: shape.into(), data })
    }

    /// A tensor with unspecified contents, in memory from `pool`.
    pub fn from_pool(pool: &BufferPool, dtype: DType, shape: &[usize]) -> Result<Self, TensorError> {
        if dtype == DType::String {
            return Self::zeros(dtype, shape);
        }
        let bytes = byte_count(dtype, shape)?;
        Budget::admit(bytes)?;
        Ok(Self { dtype, shape: shape.into(), data: Exclusive::Bytes(pool.take(bytes)?) })
    }

    /// Borrows the tensor.
    pub fn view(&self) -> TensorView<'_> {
        let data = match &self.data {
            Exclusive::Bytes(buffer) => Data::Bytes(buffer.as_bytes()),
            Exclusive::Strings(strings) => Data::Strings(strings),
        };
        TensorView { dtype: self.dtype, shape: &self.shape, data, owner: None }
    }

    /// Borrows the tensor for writing.
    pub fn view_mut(&mut self) -> TensorViewMut<'_> {
        let data = match &mut self.data {
            Exclusive::Bytes(buffer) => DataMut::Bytes(buffer.as_mut_bytes()),
            Exclusive::Strings(strings) => DataMut::Strings(strings),
        };
        TensorViewMut { dtype: self.dtype, shape: &self.shape, data }
    }

    /// The elements, which must be of type `T`.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T], TensorError> {
        self.view_mut().into_slice()
    }
}

impl From<TensorBuf> for Tensor {
    fn from(TensorBuf { dtype, shape, data }: TensorBuf) -> Self {
        let data = match data {
            Exclusive::Bytes(buffer) => Shared::Bytes(buffer.into()),
            Exclusive::Strings(strings) => Shared::Strings(Strings::share(strings)),
        };
        Self { dtype, shape, data }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_is_taken_over_without_a_copy() {
        let elements = vec![1.0f32, 2.0, 3.0, 4.0];
        let address = elements.as_ptr();
        let tensor = Tensor::new(&[2, 2], elements).unwrap();
        assert_eq!(tensor.as_slice::<f32>().unwrap().as_ptr(), address);
    }

    #[test]
    fn unaligned_bytes_are_copied() {
        let mut file = Buffer::zeroed(9).unwrap();
        file.as_mut_bytes()[1..].copy_from_slice(&(-5i64).to_ne_bytes());
        let tensor = Tensor::from_bytes(DType::I64, &[1], Bytes::from(file).slice(1..9).unwrap()).unwrap();
        assert_eq!(tensor.as_slice::<i64>().unwrap(), [-5]);
    }

    #[test]
    fn mismatches_name_both_sides() {
        let message = Tensor::new(&[2, 3], vec![0u8; 5]).unwrap_err().to_string();
        assert_eq!(message, "shape [2, 3] needs 6 elements, but 5 were given");
        let message = Tensor::scalar(1i32).as_slice::<f32>().unwrap_err().to_string();
        assert_eq!(message, "expected float32 elements, found int32");
    }

    #[test]
    fn a_bool_is_never_read_from_an_invalid_byte() {
        let tensor = Tensor::from_bytes(DType::Bool, &[2], vec![1, 2].into()).unwrap();
        assert_eq!(tensor.as_slice::<bool>(), Err(TensorError::InvalidBool));
    }

    #[test]
    fn an_empty_axis_does_not_hide_an_overflow() {
        assert_eq!(element_count(&[3, 0, 2]), Ok(0));
        assert!(element_count(&[0, 1 << 40, 1 << 40]).is_err());
    }
}
