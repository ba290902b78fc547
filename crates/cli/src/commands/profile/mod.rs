//! The processor, its kernels, and where a run's time goes.

mod explain;
mod machine;
mod tune;

use clap::Subcommand;
use sardonyx::Result;
use sardonyx_ir::error;

#[derive(Subcommand)]
pub enum Command {
    Profile(explain::Profile),
    Cpu(machine::Cpu),
    Kernels(machine::Kernels),
    Tune(tune::Tune),
}

impl Command {
    pub fn execute(self) -> Result<()> {
        match self {
            Self::Profile(command) => command.execute(),
            Self::Cpu(command) => command.execute(),
            Self::Kernels(command) => command.execute(),
            Self::Tune(command) => command.execute(),
        }
    }
}

/// Reads what the library gives as compact JSON.
fn parse_json(text: &str) -> Result<serde_json::Value> {
    serde_json::from_str(text).map_err(|cause| error!(Internal, "{cause}"))
}
