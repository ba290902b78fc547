//! ONNX Runtime's C API, served by Sardonyx: `libonnxruntime.so`.
//!
//! A client calls [`OrtGetApiBase`], and gets a table of functions. Each module here fills the slots of one family with
//! the `entries!` macro, which checks and converts the raw arguments, so that the functions themselves are safe Rust.
//! What ONNX Runtime's options mean is decided in `sardonyx::ort`, which the Python package shares.

#[macro_use]
mod boundary;

mod allocator;
mod attributes;
mod binding;
mod custom;
mod devices;
mod editor;
mod environment;
mod memory_info;
mod metadata;
mod options;
mod pairs;
mod queue;
mod refused;
mod run;
mod run_options;
mod session;
mod system;
mod tables;
mod types;
mod value;

use std::ffi::{c_int, c_void};

use boundary::{Argument, Reply, guarded};
pub use custom::add_custom_operators;
use ort_sys::{OrtApiBase, OrtStatusPtr};
pub use tables::slot_names;

/// The way into the API.
#[unsafe(no_mangle)]
pub extern "system" fn OrtGetApiBase() -> *const OrtApiBase {
    system::stay_loaded();
    &tables::BASE
}

/// Asks for the CPU provider, which every session has anyway.
///
/// # Safety
/// `options` must be null or an object of this library.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn OrtSessionOptionsAppendExecutionProvider_CPU(
    options: *mut c_void,
    _use_arena: c_int,
) -> OrtStatusPtr {
    // SAFETY: by the caller's contract.
    let options = unsafe { <&options::SessionOptions>::read(options.cast(), 0) };
    let name = "OrtSessionOptionsAppendExecutionProvider_CPU";
    Reply::from_result(guarded(|| options.map(drop).map_err(|fault| fault.about(name, "options"))))
}
