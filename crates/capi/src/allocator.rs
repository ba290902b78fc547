//! Allocators: ours, which is the C heap, and the caller's. Runs take their memory from neither, so the settings of
//! arenas are accepted and mean nothing.

use std::ffi::{c_char, c_void};
use std::ptr::NonNull;

use ort_sys::{OrtAllocator, OrtKeyValuePairs, OrtMemoryInfo, OrtStatusPtr, OrtSyncStream};
use sardonyx_tensor::OutOfMemory;

use crate::boundary::{Argument, Fault, New, Out, Released, Result, Unused, Void};
use crate::devices::Provider;
use crate::environment::Environment;
use crate::memory_info::{CPU, MemoryInfo};
use crate::pairs::Pairs;
use crate::session::Session;
use crate::{system, tables};

static HEAP: OrtAllocator = {
    extern "system" fn allocate(_: *mut OrtAllocator, bytes: usize) -> *mut c_void {
        system::allocate(bytes)
    }
    extern "system" fn reserve(_: *const OrtAllocator, bytes: usize) -> *mut c_void {
        system::allocate(bytes)
    }
    extern "system" fn on_stream(_: *mut OrtAllocator, bytes: usize, _: *mut OrtSyncStream) -> *mut c_void {
        system::allocate(bytes)
    }
    unsafe extern "system" fn free(_: *mut OrtAllocator, start: *mut c_void) {
        // SAFETY: the caller frees only what this allocator gave it.
        unsafe { system::free(start) }
    }
    extern "system" fn info(_: *const OrtAllocator) -> *const OrtMemoryInfo {
        (&raw const CPU).cast()
    }
    unsafe extern "system" fn statistics(
        _: *const OrtAllocator,
        out: *mut *mut OrtKeyValuePairs,
    ) -> OrtStatusPtr {
        // SAFETY: the caller gives a place for the result.
        unsafe { New::read(out.cast(), 0) }.into_iter().for_each(|out| out.give(Pairs::EMPTY));
        OrtStatusPtr::default()
    }
    extern "system" fn shrink(_: *mut OrtAllocator) -> OrtStatusPtr {
        OrtStatusPtr::default()
    }
    OrtAllocator {
        version: tables::VERSION,
        Alloc: Some(allocate),
        Free: Some(free),
        Info: Some(info),
        Reserve: Some(reserve),
        GetStats: Some(statistics),
        AllocOnStream: Some(on_stream),
        Shrink: Some(shrink),
    }
};

/// Any `OrtAllocator`. Older ones lack the later fields, so only `Alloc`, `Free` and `Info` are read.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Allocator(NonNull<OrtAllocator>);

impl Argument for Allocator {
    type Raw = *mut OrtAllocator;

    unsafe fn read(raw: Self::Raw, _: usize) -> Result<Self, Fault> {
        /// Where an allocator has its version, the library's objects have half of a hash.
        const IMPLAUSIBLE_VERSION: u32 = 1 << 16;
        let allocator = NonNull::new(raw).ok_or(Fault::Null)?;
        // SAFETY: by the caller's contract, this is an allocator or one of our objects.
        let is_allocator = unsafe { (*raw).version } < IMPLAUSIBLE_VERSION;
        if is_allocator { Ok(Self(allocator)) } else { Err(Fault::Mistyped("OrtAllocator")) }
    }
}

impl Allocator {
    pub fn heap() -> Self {
        Self(NonNull::from(&HEAP))
    }

    /// Uninitialised memory; null for no bytes.
    pub fn allocate(self, bytes: usize) -> Result<*mut u8> {
        if bytes == 0 {
            return Ok(std::ptr::null_mut());
        }
        // SAFETY: `read` was promised a valid allocator.
        let start = unsafe { (*self.0.as_ptr()).Alloc.map(|allocate| allocate(self.0.as_ptr(), bytes)) };
        Ok(start.filter(|start| !start.is_null()).ok_or(OutOfMemory { bytes })?.cast())
    }

    /// # Safety
    /// `start` must be null, or be this allocator's to free and not be used again.
    pub unsafe fn free(self, start: *mut c_void) {
        // SAFETY: `read` was promised a valid allocator, and the rest is the caller's contract.
        unsafe {
            if let Some(free) = (*self.0.as_ptr()).Free.filter(|_| !start.is_null()) {
                free(self.0.as_ptr(), start);
            }
        }
    }

    /// A copy of `items` that the caller frees; null if there are none.
    pub fn array<T: Copy>(self, items: &[T]) -> Result<*mut T> {
        let start = self.allocate(size_of_val(items))?;
        if !start.is_null() {
            // SAFETY: the memory is new, and has this many bytes.
            unsafe { start.copy_from_nonoverlapping(items.as_ptr().cast(), size_of_val(items)) };
        }
        Ok(start.cast())
    }

    /// A copy of `text`, and a zero, that the caller frees.
    pub fn text(self, text: impl AsRef<[u8]>) -> Result<*mut c_char> {
        Ok(self.array(&[text.as_ref(), &[0]].concat())?.cast())
    }

    /// An array of texts. The caller frees it and each of them.
    pub fn texts(self, texts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<*mut *mut c_char> {
        let mut made = Vec::new();
        let filled = texts.into_iter().try_for_each(|text| self.text(text).map(|own| made.push(own)));
        // SAFETY: the texts are from this allocator, and the caller never sees them.
        let undo = |_: &_| made.iter().for_each(|text| unsafe { self.free(text.cast()) });
        filled.and_then(|()| self.array(&made)).inspect_err(undo)
    }
}

pub struct ArenaSettings;

objects!(ArenaSettings = "OrtArenaCfg");

entries! { OrtApi;
    fn GetAllocatorWithDefaultOptions(out: Out<Allocator>) { out.set(Allocator::heap()) }
    fn CreateAllocator(_session: &Session, info: &MemoryInfo, out: Out<Allocator>) {
        info.require_cpu()?;
        out.set(Allocator::heap())
    }
    fn ReleaseAllocator(_allocator: Unused) -> Void { Void }
    fn AllocatorAlloc(allocator: Allocator, bytes: usize, out: Out<*mut u8>) {
        out.set(allocator.allocate(bytes)?)
    }
    fn AllocatorFree(allocator: Allocator, start: *mut c_void) {
        // SAFETY: this function has the same contract.
        unsafe { allocator.free(start) }
    }
    fn AllocatorGetInfo(allocator: Allocator, out: Out<*const OrtMemoryInfo>) {
        // SAFETY: the allocator is valid.
        let info = unsafe { (*allocator.0.as_ptr()).Info.map(|info| info(allocator.0.as_ptr())) };
        out.set(info.ok_or_else(|| invalid!("the allocator has no `Info` function"))?)
    }
    fn AllocatorGetStats(_allocator: Allocator, out: New<Pairs>) { out.give(Pairs::EMPTY) }

    fn CreateArenaCfg(_most: usize, _strategy: i32, _first: i32, _dead: i32, out: New<ArenaSettings>) {
        out.give(ArenaSettings)
    }
    fn CreateArenaCfgV2(
        _keys: Vec<&str> = count, _values: &[usize] = count, count: usize, out: New<ArenaSettings>,
    ) {
        out.give(ArenaSettings)
    }
    fn ReleaseArenaCfg(_settings: Released<ArenaSettings>) -> Void { Void }
    fn CreateAndRegisterAllocator(
        _environment: &Environment, info: &MemoryInfo, _arena: Option<&ArenaSettings>,
    ) {
        info.require_cpu()?
    }
    fn CreateAndRegisterAllocatorV2(
        _environment: &Environment, _provider: &str, info: &MemoryInfo, _arena: Option<&ArenaSettings>,
        _keys: Unused, _values: Unused, _count: usize,
    ) {
        info.require_cpu()?
    }
    fn RegisterAllocator(_environment: &Environment, _allocator: Allocator) {}
    fn UnregisterAllocator(_environment: &Environment, _info: &MemoryInfo) {}
    fn CreateSharedAllocator(
        _environment: &Environment, _device: &Provider, _memory: i32, _kind: i32, _options: Option<&Pairs>,
        out: Option<Out<Allocator>>,
    ) {
        out.into_iter().for_each(|out| out.set(Allocator::heap()))
    }
    fn GetSharedAllocator(_environment: &Environment, info: &MemoryInfo, out: Out<Option<Allocator>>) {
        out.set(info.require_cpu().ok().map(|()| Allocator::heap()))
    }
    fn ReleaseSharedAllocator(_environment: &Environment, _device: &Provider, _memory: i32) {}
}
