//! `OrtMemoryInfo`. Clients describe other devices' memory even when they run on the CPU, so only using it is an error.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};

use ort_sys::OrtDeviceMemoryType::OrtDeviceMemoryType_HOST_ACCESSIBLE as HOST_ACCESSIBLE;
use ort_sys::OrtMemoryInfoDeviceType::{
    OrtMemoryInfoDeviceType_CPU as HOST, OrtMemoryInfoDeviceType_GPU as GPU,
};

use crate::boundary::{Handle, New, Out, Released, Result, Void};

#[derive(PartialEq)]
pub struct MemoryInfo {
    name: Cow<'static, CStr>,
    id: i32,
    vendor: u32,
    /// These four are values of C's enumerations.
    allocator_type: i32,
    memory_type: i32,
    device_type: i32,
    device_memory_type: i32,
}

objects!(MemoryInfo = "OrtMemoryInfo");

/// Where every tensor is.
pub static CPU: Handle<MemoryInfo> = Handle::new(MemoryInfo::DEFAULT);

impl MemoryInfo {
    const DEFAULT: Self = Self {
        name: Cow::Borrowed(c"Cpu"),
        id: 0,
        vendor: 0,
        allocator_type: 0,
        memory_type: 0,
        device_type: HOST as i32,
        device_memory_type: 0,
    };

    /// Fails unless the processor can reach this memory.
    pub fn require_cpu(&self) -> Result<()> {
        let is_reachable =
            self.device_type == HOST as i32 || self.device_memory_type == HOST_ACCESSIBLE as i32;
        require!(
            is_reachable,
            "Sardonyx runs on the CPU, and has no `{}` memory",
            self.name.to_string_lossy()
        );
        Ok(())
    }
}

entries! { OrtApi;
    fn CreateCpuMemoryInfo(allocator_type: i32, memory_type: i32, out: New<MemoryInfo>) {
        out.give(MemoryInfo { allocator_type, memory_type, ..MemoryInfo::DEFAULT })
    }
    fn CreateMemoryInfo(name: &CStr, allocator_type: i32, id: i32, memory_type: i32, out: New<MemoryInfo>) {
        let device_type = if name.to_bytes().starts_with(b"Cpu") { HOST } else { GPU } as i32;
        let device_memory_type =
            if name.to_bytes().ends_with(b"Pinned") { HOST_ACCESSIBLE as i32 } else { 0 };
        let name = Cow::Owned(name.into());
        out.give(MemoryInfo {
            name,
            id,
            vendor: 0,
            allocator_type,
            memory_type,
            device_type,
            device_memory_type,
        })
    }
    fn CreateMemoryInfo_V2(
        name: &CStr, device_type: i32, vendor: u32, id: i32, device_memory_type: i32, _alignment: usize,
        allocator_type: i32, out: New<MemoryInfo>,
    ) {
        let name = Cow::Owned(name.into());
        out.give(MemoryInfo {
            name,
            id,
            vendor,
            allocator_type,
            memory_type: 0,
            device_type,
            device_memory_type,
        })
    }
    fn ReleaseMemoryInfo(_info: Released<MemoryInfo>) -> Void { Void }
    fn CompareMemoryInfo(a: &MemoryInfo, b: &MemoryInfo, out: Out<i32>) {
        out.set(if a == b { 0 } else { -1 })
    }
    fn MemoryInfoGetName(info: &MemoryInfo, out: Out<*const c_char>) { out.set(info.name.as_ptr()) }
    fn MemoryInfoGetId(info: &MemoryInfo, out: Out<i32>) { out.set(info.id) }
    fn MemoryInfoGetMemType(info: &MemoryInfo, out: Out<i32>) { out.set(info.memory_type) }
    fn MemoryInfoGetType(info: &MemoryInfo, out: Out<i32>) { out.set(info.allocator_type) }
    fn MemoryInfoGetDeviceType(info: &MemoryInfo, out: Out<i32>) -> Void {
        out.set(info.device_type);
        Void
    }
    fn MemoryInfoGetDeviceMemType(info: &MemoryInfo) -> i32 { info.device_memory_type }
    fn MemoryInfoGetVendorId(info: &MemoryInfo) -> u32 { info.vendor }
}
