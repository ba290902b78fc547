//! Makes a test of each Rust example in the README and the docs. It runs in the repository's root.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../README.md\ncargo::rerun-if-changed=../../docs");
    let mut pages = vec![Path::new("../../README.md").to_owned()];
    for entry in fs::read_dir("../../docs")? {
        pages.extend(Some(entry?.path()).filter(|path| path.extension().is_some_and(|end| end == "md")));
    }
    let mut tests = String::new();
    for page in pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_");
        for (index, rest) in fs::read_to_string(&page)?.split("```rust\n").enumerate().skip(1) {
            let (example, _) = rest.split_once("```").ok_or("an example does not end")?;
            writeln!(
                tests,
                "#[test]\nfn {name}_{index}() -> Outcome {{\nenter_root()?;\n{example}Ok(())\n}}"
            )?;
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("examples.rs"), tests)?)
}
