//! Symbolic shapes, input limits and forecasts.

use clap::Subcommand;
use sardonyx::Result;

#[derive(Subcommand)]
pub enum Command {}

impl Command {
    pub fn execute(self) -> Result<()> {
        match self {}
    }
}
