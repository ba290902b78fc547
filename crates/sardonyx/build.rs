//! Names this build, so that the cache of packed weights never gives it an entry that other code has packed.
//!
//! The name covers the source of every crate that can change a packed weight, so nobody has to remember to raise a
//! number. A crate from a registry has no such neighbours, and there the version says as much.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{env, fs, io};

const CRATES: [&str; 7] = ["ir", "kernels", "onnx", "ops", "passes", "target", "tensor"];

fn hash_source(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_dir() {
        let mut paths = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        return paths.iter().try_for_each(|path| hash_source(path, hasher));
    }
    if path.extension().is_some_and(|extension| extension == "rs") {
        fs::read(path)?.hash(hasher);
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    ["CARGO_PKG_VERSION", "TARGET"].map(env::var_os).hash(&mut hasher);
    println!("cargo::rerun-if-changed=build.rs");
    for source in
        CRATES.map(|name| Path::new("..").join(name).join("src")).iter().filter(|path| path.is_dir())
    {
        println!("cargo::rerun-if-changed={}", source.display());
        hash_source(source, &mut hasher)?;
    }
    println!("cargo::rustc-env=SARDONYX_BUILD={:016x}", hasher.finish());
    Ok(())
}
