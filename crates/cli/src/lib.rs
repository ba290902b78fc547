//! The `sardonyx` command, as a function so that the Python package can provide it too.
//!
//! Results go to standard output; diagnostics and progress go to standard error.
#![forbid(unsafe_code)]

mod arguments;
mod commands;
mod feed;
mod outputs;
mod report;
#[doc(hidden)]
pub mod tensors;
mod trees;

use std::ffi::OsString;

use clap::Parser;

/// Runs and examines ONNX models on the CPU.
#[derive(Parser)]
#[command(name = "sardonyx", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

/// Runs the command line `arguments`, the first of which is the program's name. It gives the exit status:
/// 0 for success, 1 for a failure and 2 for a usage error.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    match Cli::try_parse_from(arguments).map(|cli| sardonyx_tensor::catch_refusal(|| cli.command.execute())) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => {
            report::error(&error);
            1
        }
        Err(usage) => {
            let _ = usage.print();
            usage.exit_code() as u8
        }
    }
}
