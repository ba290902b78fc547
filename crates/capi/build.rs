//! How the library is linked on each system.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("linux") => {
            // Bindings that load the library by its path, and then their own glue, rely on ONNX Runtime's soname.
            println!("cargo::rustc-link-arg=-Wl,-soname,libonnxruntime.so.1");
            // See `system::stay_loaded`.
            println!("cargo::rustc-link-arg=-Wl,-z,nodelete");
        }
        Ok("macos") => println!("cargo::rustc-link-arg=-Wl,-install_name,@rpath/libonnxruntime.dylib"),
        _ => {}
    }
}
