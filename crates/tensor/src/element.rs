//! The Rust types through which tensor data is read.

use bytemuck::{TransparentWrapper, checked};
use half::{bf16, f16};

use crate::view::{Data, DataMut};
use crate::{Bytes, DType, TensorError, copy_text};

mod sealed {
    use super::*;

    /// How a type is laid over tensor storage. `None` means that the storage is of another kind.
    pub trait Storage: Sized {
        fn view(data: Data<'_>) -> Option<&[Self]>;
        fn view_mut(data: DataMut<'_>) -> Option<&mut [Self]>;
        fn lend(items: &[Self]) -> Data<'_>;
        fn share(items: Vec<Self>) -> crate::tensor::Shared;
    }
}
use sealed::Storage;

/// A type that can stand for the elements of any tensor of its size, for code that only moves them.
/// [`by_size!`](crate::by_size) picks one.
pub trait Item: Storage + Clone + Default + PartialEq + Send + Sync + 'static {}

/// A Rust type that is exactly one element type.
pub trait Element: Item {
    /// That element type.
    const DTYPE: DType;
}

struct VecBytes<T>(Vec<T>);

impl<T: bytemuck::NoUninit> AsRef<[u8]> for VecBytes<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

macro_rules! plain {
    ($cast:ident: $($type:ty $(=> $dtype:ident)?),*) => {$(
        impl Storage for $type {
            #[inline]
            fn view(data: Data<'_>) -> Option<&[Self]> {
                match data {
                    Data::Bytes([]) => Some(&[]),
                    Data::Bytes(bytes) => $cast::try_cast_slice(bytes).ok(),
                    Data::Strings(_) => None,
                }
            }

            #[inline]
            fn view_mut(data: DataMut<'_>) -> Option<&mut [Self]> {
                let DataMut::Bytes(bytes) = data else { return None };
                if bytes.is_empty() {
                    return Some(&mut []);
                }
                // Only `bool` has invalid bytes, left behind by an earlier use of the memory.
                if $cast::try_cast_slice::<u8, Self>(bytes).is_err() {
                    bytes.fill(0);
                }
                $cast::try_cast_slice_mut(bytes).ok()
            }

            fn lend(items: &[Self]) -> Data<'_> {
                Data::Bytes(bytemuck::cast_slice(items))
            }

            fn share(items: Vec<Self>) -> crate::tensor::Shared {
                crate::tensor::Shared::Bytes(Bytes::from_owner(VecBytes(items)))
            }
        }

        impl Item for $type {}

        $(impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        })?
    )*};
}

plain!(checked: bool => Bool);
plain!(bytemuck:
    f32 => F32, f64 => F64, f16 => F16, bf16 => BF16,
    i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    [f32; 2] => C64, [f64; 2] => C128, [u64; 2]
);

impl Storage for String {
    fn view(data: Data<'_>) -> Option<&[Self]> {
        if let Data::Strings(strings) = data { Some(strings) } else { None }
    }

    fn view_mut(data: DataMut<'_>) -> Option<&mut [Self]> {
        if let DataMut::Strings(strings) = data { Some(strings) } else { None }
    }

    fn lend(items: &[Self]) -> Data<'_> {
        Data::Strings(items)
    }

    fn share(items: Vec<Self>) -> crate::tensor::Shared {
        crate::tensor::Shared::Strings(crate::tensor::Strings::share(items))
    }
}

impl Item for String {}

impl Element for String {
    const DTYPE: DType = DType::String;
}

/// A string that [claims](crate::claim) its copies: the [`Item`] that moves text.
#[derive(Debug, Default, PartialEq)]
#[repr(transparent)]
pub struct Text(String);

// SAFETY: it is a transparent wrapper, with no invariant of its own.
unsafe impl TransparentWrapper<String> for Text {}

impl Clone for Text {
    fn clone(&self) -> Self {
        Self(copy_text(&self.0))
    }
}

impl Storage for Text {
    fn view(data: Data<'_>) -> Option<&[Self]> {
        String::view(data).map(Self::wrap_slice)
    }

    fn view_mut(data: DataMut<'_>) -> Option<&mut [Self]> {
        String::view_mut(data).map(Self::wrap_slice_mut)
    }

    fn lend(items: &[Self]) -> Data<'_> {
        String::lend(Self::peel_slice(items))
    }

    fn share(items: Vec<Self>) -> crate::tensor::Shared {
        String::share(items.into_iter().map(Self::peel).collect())
    }
}

impl Item for Text {}

/// Checks that `T` has the size of `dtype`'s elements.
#[inline]
pub(crate) fn check_size<T: Item>(dtype: DType) -> Result<(), TensorError> {
    if dtype == DType::String || dtype.size() == size_of::<T>() { Ok(()) } else { Err(mismatch::<T>(dtype)) }
}

/// Checks that `T` is `dtype`.
#[inline]
pub(crate) fn check_type<T: Element>(dtype: DType) -> Result<(), TensorError> {
    if dtype == T::DTYPE {
        Ok(())
    } else {
        Err(TensorError::WrongType { expected: T::DTYPE.name(), found: dtype })
    }
}

#[cold]
pub(crate) fn mismatch<T>(found: DType) -> TensorError {
    match std::any::type_name::<T>() {
        "bool" if found == DType::Bool => TensorError::InvalidBool,
        expected => TensorError::WrongType { expected, found },
    }
}

/// Evaluates an expression with a type alias bound to the [`Item`] for an element type, so that code which
/// only moves data is compiled six times rather than once per type.
///
/// ```
/// use sardonyx_tensor::{DType, by_size};
///
/// assert_eq!(by_size!(DType::F16, T => size_of::<T>()), 2);
/// ```
#[macro_export]
macro_rules! by_size {
    ($dtype:expr, $alias:ident => $body:expr) => {
        match $crate::DType::size($dtype) {
            0 => {
                type $alias = $crate::Text;
                $body
            }
            1 => {
                type $alias = u8;
                $body
            }
            2 => {
                type $alias = u16;
                $body
            }
            4 => {
                type $alias = u32;
                $body
            }
            8 => {
                type $alias = u64;
                $body
            }
            _ => {
                type $alias = [u64; 2];
                $body
            }
        }
    };
}
