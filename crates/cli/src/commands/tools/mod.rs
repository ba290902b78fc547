//! Looking into, checking, comparing and changing model files.

mod check;
mod compare;
mod convert;
mod inspect;
mod merge;
mod optimize;
mod picture;
mod quantize;

use std::path::Path;

use clap::Subcommand;
use sardonyx::Result;

#[derive(Subcommand)]
pub enum Command {
    Inspect(inspect::Inspect),
    Check(check::Check),
    Optimize(optimize::Optimize),
    Quantize(quantize::Quantize),
    Compare(compare::Compare),
    Convert(convert::Convert),
    Merge(merge::Merge),
}

impl Command {
    pub fn execute(self) -> Result<()> {
        match self {
            Self::Inspect(command) => command.execute(),
            Self::Check(command) => command.execute(),
            Self::Optimize(command) => command.execute(),
            Self::Quantize(command) => command.execute(),
            Self::Compare(command) => command.execute(),
            Self::Convert(command) => command.execute(),
            Self::Merge(command) => command.execute(),
        }
    }
}

/// The bytes of a model's file and its external data.
fn size_on_disk(path: &Path) -> Result<u64> {
    let external = sardonyx_onnx::external_files(&sardonyx::tools::load(path)?);
    let size =
        |file: &Path| file.metadata().map(|own| own.len()).map_err(|cause| sardonyx::Error::io(file, &cause));
    external.iter().map(|file| size(file)).chain([size(path)]).sum()
}
