//! Temporary memory for kernels: a stack per thread, so that a warm call allocates nothing.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::marker::PhantomData;

use sardonyx_tensor::{ALIGNMENT, OutOfMemory, Pages, refuse};

use crate::simd::MAX_LANES;

/// Only the pages that are touched take up memory.
const STACK_BYTES: usize = 16 << 20;

struct Stack {
    _pages: Option<Pages>,
    top: Cell<*mut u8>,
    end: *mut u8,
}

thread_local! {
    static STACK: Stack = {
        let mut pages = Pages::with_small_start(128 << 10, STACK_BYTES).ok();
        let range = pages.as_mut().map(|pages| pages.as_mut_bytes().as_mut_ptr_range()).unwrap_or_default();
        Stack { _pages: pages, top: Cell::new(range.start), end: range.end }
    };
}

/// Aligned memory with unspecified contents, which are never dropped. Keep it in a local variable, so
/// that scratch is released in the reverse of the order in which it was taken. A vector that starts within it
/// can be read whole.
pub(crate) struct Scratch<T> {
    start: *mut u8,
    /// Set if the stack had no room.
    heap: Option<Layout>,
    element: PhantomData<T>,
}

impl<T> Scratch<T> {
    pub fn new(len: usize) -> Self {
        let bytes = len.saturating_mul(size_of::<T>()).saturating_add(4 * MAX_LANES);
        let (start, heap) = take(
            Layout::from_size_align(bytes, ALIGNMENT)
                .unwrap_or_else(|_| refuse(OutOfMemory { bytes }))
                .pad_to_align(),
        );
        Self { start, heap, element: PhantomData }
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

fn take(layout: Layout) -> (*mut u8, Option<Layout>) {
    let from_stack = STACK.try_with(|stack| {
        let top = stack.top.get();
        (layout.size() <= stack.end.addr() - top.addr())
            .then(|| stack.top.replace(top.wrapping_add(layout.size())))
    });
    if let Ok(Some(start)) = from_stack {
        return (start, None);
    }
    // SAFETY: the size is not zero.
    let start = unsafe { alloc::alloc_zeroed(layout) };
    if start.is_null() {
        return refuse(OutOfMemory { bytes: layout.size() });
    }
    (start, Some(layout))
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        match self.heap {
            // SAFETY: `take` allocated it with this layout.
            Some(layout) => unsafe { alloc::dealloc(self.start, layout) },
            None => STACK.with(|stack| {
                debug_assert!(self.start < stack.top.get(), "scratch was released out of order");
                stack.top.set(self.start)
            }),
        }
    }
}
