//! Checks that each model given loads, that its initializers decode, and that it encodes to the same bytes.

use std::process::ExitCode;

use sardonyx_ir::{Error, Result, ensure};

fn check(path: &std::path::Path) -> Result<()> {
    let model = sardonyx_onnx::load(path)?;
    let original = std::fs::read(path).map_err(|error| Error::io(path, &error))?;
    ensure!(sardonyx_onnx::to_bytes(&model)? == original, Internal, "the bytes differ");
    model.graph.initializers.iter().try_for_each(|initializer| initializer.value.load().map(drop))
}

fn main() -> ExitCode {
    let paths: Vec<std::path::PathBuf> = std::env::args_os().skip(1).map(Into::into).collect();
    let failures = paths.iter().filter_map(|path| Some(check(path).err()?.in_file(path)));
    let failed = failures.inspect(|error| eprintln!("{error}")).count();
    println!("{} of {} models round-trip", paths.len() - failed, paths.len());
    ExitCode::from(u8::from(failed > 0))
}
