//! `sardonyx merge`.

use std::path::PathBuf;

use clap::Args;
use sardonyx::{Result, tools};

use super::convert::{Destination, parse_pair};

/// Join two models, so that outputs of the first are inputs of the second
#[derive(Args)]
#[command(
    after_help = "Example:\n  sardonyx merge encoder.onnx head.onnx -o whole.onnx --connect hidden=features"
)]
pub struct Merge {
    /// The model that runs first
    first: PathBuf,
    /// The model that takes its results
    second: PathBuf,
    #[command(flatten)]
    destination: Destination,
    /// An output and the input that it goes to [default: those of one name, or the only ones]
    #[arg(long, value_name = "OUTPUT=INPUT", value_parser = parse_pair)]
    connect: Vec<(String, String)>,
    /// Describe the result as JSON
    #[arg(long)]
    json: bool,
}

impl Merge {
    pub fn execute(self) -> Result<()> {
        let (first, second) = (tools::load(&self.first)?, tools::load(&self.second)?);
        let connections =
            Vec::from_iter(self.connect.iter().map(|(output, input)| (output.as_str(), input.as_str())));
        let merged = tools::merge(&first, &second, &connections, &sardonyx::context().build())?;
        self.destination.save_and_describe(&merged, self.json)
    }
}
