//! Lists whose length a model or its data decides. Failing to allocate one is an error, not an abort.

use crate::{Budget, OutOfMemory, TensorError, try_claim};

/// [`Vec::reserve`].
#[inline]
pub fn try_reserve<T>(list: &mut Vec<T>, more: usize) -> Result<(), TensorError> {
    if list.capacity() - list.len() >= more {
        return Ok(());
    }
    let bytes = more.max(list.len()).saturating_mul(size_of::<T>());
    grow(bytes, &mut || list.try_reserve(more).is_ok())
}

fn grow(bytes: usize, allocate: &mut dyn FnMut() -> bool) -> Result<(), TensorError> {
    Budget::admit(bytes)?;
    try_claim(bytes)?;
    if allocate() { Ok(()) } else { Err(OutOfMemory { bytes }.into()) }
}

/// [`Vec::push`].
#[inline]
pub fn try_push<T>(list: &mut Vec<T>, item: T) -> Result<(), TensorError> {
    try_reserve(list, 1).map(|()| list.push(item))
}

/// [`Vec::with_capacity`].
pub fn try_with_capacity<T>(len: usize) -> Result<Vec<T>, TensorError> {
    let mut list = Vec::new();
    try_reserve(&mut list, len).map(|()| list)
}

/// `vec![value; len]`.
pub fn try_filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>, TensorError> {
    let mut list = try_with_capacity(len)?;
    list.resize(len, value);
    Ok(list)
}

/// [`Iterator::collect`].
pub fn try_collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>, TensorError> {
    let mut items = items.into_iter();
    let (least, most) = items.size_hint();
    let mut list = try_with_capacity(least)?;
    if most == Some(least) {
        list.extend(items);
    } else {
        items.try_for_each(|item| try_push(&mut list, item))?;
    }
    Ok(list)
}

/// [`Iterator::collect`] that stops at the first error.
pub fn try_collect_results<T, E: From<TensorError>>(
    items: impl Iterator<Item = Result<T, E>>,
) -> Result<Vec<T>, E> {
    let mut list = try_with_capacity(items.size_hint().0)?;
    for item in items {
        try_push(&mut list, item?)?;
    }
    Ok(list)
}
