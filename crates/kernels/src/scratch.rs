//! Temporary memory for kernels: a stack per thread, so that a warm call allocates nothing.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use sardonyx_tensor::{ALIGNMENT, Budget, OutOfMemory, Pages, refuse};

use crate::simd::MAX_LANES;

/// Only the pages that are touched take up memory.
const STACK_BYTES: usize = 16 << 20;

struct Stack {
    pages: Option<Pages>,
    start: *mut u8,
    top: Cell<*mut u8>,
}

thread_local! {
    static STACK: Stack = {
        let pages = Pages::with_small_start(128 << 10, STACK_BYTES).ok();
        let start = pages.as_ref().map_or(std::ptr::null_mut(), |pages| pages.start().as_ptr());
        Stack { pages, start, top: Cell::new(start) }
    };
}

/// Aligned memory with unspecified contents, which are never dropped. A vector that starts within it can be read whole.
///
/// Keep it in a local variable: memory that is released before later scratch is, is not used again.
pub(crate) struct Scratch<T> {
    start: *mut u8,
    layout: Layout,
    /// Set if the stack had no room.
    is_on_heap: bool,
    element: PhantomData<T>,
}

impl<T> Scratch<T> {
    pub fn new(len: usize) -> Self {
        let bytes = len.saturating_mul(size_of::<T>()).saturating_add(4 * MAX_LANES);
        let layout = Layout::from_size_align(bytes, ALIGNMENT)
            .unwrap_or_else(|_| refuse(OutOfMemory { bytes }))
            .pad_to_align();
        let (start, is_on_heap) = take(layout);
        Self { start, layout, is_on_heap, element: PhantomData }
    }

    pub fn filled(len: usize, value: T) -> Self
    where
        T: Copy,
    {
        let scratch = Self::new(len);
        // SAFETY: the memory has room for `len` elements.
        (0..len).for_each(|i| unsafe { scratch.ptr().add(i).write(value) });
        scratch
    }

    pub fn ptr(&self) -> *mut T {
        self.start.cast()
    }
}

/// A zeroed slice on this thread's stack of scratch memory, for safe code. Keep it in a local variable.
pub struct Temporary<T> {
    scratch: Scratch<T>,
    len: usize,
}

impl<T: Pod> Temporary<T> {
    /// `len` zeros.
    pub fn zeros(len: usize) -> Self {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        Self { scratch: Scratch::filled(len, T::zeroed()), len }
    }
}

impl<T> Deref for Temporary<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the scratch holds `len` initialised elements, and is this value's alone.
        unsafe { std::slice::from_raw_parts(self.scratch.ptr(), self.len) }
    }
}

impl<T> DerefMut for Temporary<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.scratch.ptr(), self.len) }
    }
}

fn take(layout: Layout) -> (*mut u8, bool) {
    let from_stack = STACK.try_with(|stack| {
        let top = stack.top.get();
        stack.pages.as_ref()?.commit(top.addr() - stack.start.addr() + layout.size()).ok()?;
        Some(stack.top.replace(top.wrapping_add(layout.size())))
    });
    if let Ok(Some(start)) = from_stack {
        return (start, false);
    }
    Budget::admit(layout.size()).unwrap_or_else(refuse);
    // SAFETY: the size is not zero.
    let start = unsafe { alloc::alloc_zeroed(layout) };
    if start.is_null() {
        return refuse(OutOfMemory { bytes: layout.size() });
    }
    (start, true)
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        if self.is_on_heap {
            // SAFETY: `take` allocated it with this layout.
            return unsafe { alloc::dealloc(self.start, self.layout) };
        }
        STACK.with(|stack| {
            if stack.top.get() == self.start.wrapping_add(self.layout.size()) {
                stack.top.set(self.start);
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_reused_only_when_nothing_above_it_lives() {
        let start = Scratch::<u8>::new(1).ptr();
        let [below, above] = [(); 2].map(|()| Scratch::<u8>::new(1000));
        assert_eq!(below.ptr(), start);
        drop(below);
        assert!(Scratch::<u8>::new(5000).ptr() >= above.ptr().wrapping_add(1000));
    }
}
