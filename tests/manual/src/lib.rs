//! The manual's Rust examples, which `build.rs` collects.
#![cfg(test)]
#![allow(unused_variables, reason = "an example may end by naming its result")]

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn enter_root() -> std::io::Result<()> {
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

include!(concat!(env!("OUT_DIR"), "/examples.rs"));
