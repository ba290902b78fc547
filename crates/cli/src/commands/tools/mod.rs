//! Looking into, checking and optimising model files.

mod check;
mod inspect;
mod optimize;

use clap::Subcommand;
use sardonyx::Result;

#[derive(Subcommand)]
pub enum Command {
    Inspect(inspect::Inspect),
    Check(check::Check),
    Optimize(optimize::Optimize),
}

impl Command {
    pub fn execute(self) -> Result<()> {
        match self {
            Self::Inspect(command) => command.execute(),
            Self::Check(command) => command.execute(),
            Self::Optimize(command) => command.execute(),
        }
    }
}
