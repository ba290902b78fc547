//! How the library is linked on each system.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // Bindings that load the library by its path, and then their own glue, rely on ONNX Runtime's soname.
        println!("cargo::rustc-link-arg=-Wl,-soname,libonnxruntime.so.1");
        // The code must stay mapped after `dlclose`: worker threads and the destructors of thread-locals may still run.
        println!("cargo::rustc-link-arg=-Wl,-z,nodelete");
    }
}
