//! The processor, its kernels, and where a run's time goes.

use clap::Subcommand;
use sardonyx::Result;

#[derive(Subcommand)]
pub enum Command {}

impl Command {
    pub fn execute(self) -> Result<()> {
        match self {}
    }
}
