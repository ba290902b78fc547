//! Execution providers and their devices, of which there is one: the CPU.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::LazyLock;

use sardonyx::ort::PROVIDER;

use crate::allocator::Allocator;
use crate::boundary::{Handle, Out, Outs, Unused};
use crate::environment::Environment;
use crate::memory_info::{CPU, MemoryInfo};
use crate::options::SessionOptions;
use crate::pairs::{Pairs, c_string};
use crate::session::Session;

pub struct Provider;
pub struct Hardware;

objects!(Provider = "OrtEpDevice", Hardware = "OrtHardwareDevice");

static ON_CPU: Handle<Provider> = Handle::new(Provider);
static PROVIDERS: [&Handle<Provider>; 1] = [&ON_CPU];
static HARDWARE: Handle<Hardware> = Handle::new(Hardware);
static NO_DETAILS: Handle<Pairs> = Handle::new(Pairs::EMPTY);

/// Whether this is one of the names of the CPU provider.
pub fn is_cpu_provider(name: &CStr) -> bool {
    [b"CPU", PROVIDER.as_bytes()].contains(&name.to_bytes())
}

entries! { OrtApi;
    fn GetAvailableProviders(names: Out<*mut *mut c_char>, count: Out<i32>) {
        names.set(Allocator::heap().texts([PROVIDER])?);
        count.set(1)
    }
    fn ReleaseAvailableProviders(names: *mut *mut c_void, _count: i32) {
        if !names.is_null() {
            // SAFETY: `GetAvailableProviders` took this array, and its one name, from this allocator.
            unsafe { [*names, names.cast()].into_iter().for_each(|block| Allocator::heap().free(block)) }
        }
    }
    fn SessionOptionsAppendExecutionProvider(
        _options: &SessionOptions, name: &CStr, _keys: Unused, _values: Unused, _count: usize,
    ) {
        require!(
            is_cpu_provider(name),
            "Sardonyx has no provider `{}`, only {PROVIDER}",
            name.to_string_lossy()
        )
    }
    fn SessionOptionsAppendExecutionProvider_V2(
        _options: &SessionOptions, _environment: &Environment, _devices: Vec<&Provider> = count,
        count: usize, _keys: Unused, _values: Unused, _entries: usize,
    ) {
    }
    fn SessionOptionsSetEpSelectionPolicy(_options: &SessionOptions, _policy: i32) {}
    fn SessionOptionsSetEpSelectionPolicyDelegate(
        _options: &SessionOptions, _delegate: Unused, _state: Unused,
    ) {
    }
    fn SetEpDynamicOptions(
        _session: &Session, _keys: Vec<&str> = count, _values: Vec<&str> = count, count: usize,
    ) {
    }

    fn GetEpDevices(_environment: &Environment, devices: Out<*const &Handle<Provider>>, count: Out<usize>) {
        devices.set(PROVIDERS.as_ptr());
        count.set(PROVIDERS.len())
    }
    fn EpDevice_EpName(_device: &Provider) -> *const c_char {
        static NAME: LazyLock<CString> = LazyLock::new(|| c_string(PROVIDER));
        NAME.as_ptr()
    }
    fn EpDevice_EpVendor(_device: &Provider) -> *const c_char { c"Sardonyx".as_ptr() }
    fn EpDevice_EpMetadata(_device: &Provider) -> *const Handle<Pairs> { &raw const NO_DETAILS }
    fn EpDevice_EpOptions(_device: &Provider) -> *const Handle<Pairs> { &raw const NO_DETAILS }
    fn EpDevice_Device(_device: &Provider) -> *const Handle<Hardware> { &raw const HARDWARE }
    fn EpDevice_MemoryInfo(_device: &Provider, memory_type: i32) -> *const Handle<MemoryInfo> {
        if memory_type == 0 { &raw const CPU } else { std::ptr::null() }
    }

    fn GetNumHardwareDevices(_environment: &Environment, count: Out<usize>) { count.set(1) }
    fn GetHardwareDevices(
        _environment: &Environment, out: Outs<*const Handle<Hardware>> = count, count: usize,
    ) {
        out.fill([&raw const HARDWARE])
    }
    fn HardwareDevice_Type(_device: &Hardware) -> i32 {
        ort_sys::OrtHardwareDeviceType::OrtHardwareDeviceType_CPU as i32
    }
    fn HardwareDevice_VendorId(_device: &Hardware) -> u32 { 0 }
    fn HardwareDevice_Vendor(_device: &Hardware) -> *const c_char { c"".as_ptr() }
    fn HardwareDevice_DeviceId(_device: &Hardware) -> u32 { 0 }
    fn HardwareDevice_Metadata(_device: &Hardware) -> *const Handle<Pairs> { &raw const NO_DETAILS }

    fn SessionGetMemoryInfoForInputs(
        _session: &Session, out: Outs<*const Handle<MemoryInfo>> = count, count: usize,
    ) {
        out.fill(std::iter::repeat(&raw const CPU))
    }
    fn SessionGetMemoryInfoForOutputs(
        _session: &Session, out: Outs<*const Handle<MemoryInfo>> = count, count: usize,
    ) {
        out.fill(std::iter::repeat(&raw const CPU))
    }
    fn SessionGetEpDeviceForInputs(
        _session: &Session, out: Outs<*const Handle<Provider>> = count, count: usize,
    ) {
        out.fill(std::iter::repeat(&raw const ON_CPU))
    }
    fn SessionGetEpDeviceForOutputs(
        _session: &Session, out: Outs<*const Handle<Provider>> = count, count: usize,
    ) {
        out.fill(std::iter::repeat(&raw const ON_CPU))
    }
}
