//! The subcommands, a file each and a folder for each family.

mod bench;
mod cache;
mod profile;
mod run;
mod shapes;
mod tools;

use clap::{CommandFactory, Subcommand};
use sardonyx::Result;

#[derive(Subcommand)]
pub enum Command {
    Run(run::Run),
    Bench(bench::Bench),
    Cache(cache::Cache),
    #[command(flatten)]
    Profile(profile::Command),
    #[command(flatten)]
    Shapes(shapes::Command),
    #[command(flatten)]
    Tools(tools::Command),
    /// Print a script that makes a shell complete this command
    #[command(
        after_help = "Example:\n  sardonyx completions bash > ~/.local/share/bash-completion/completions/sardonyx"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub fn execute(self) -> Result<()> {
        match self {
            Self::Run(command) => command.execute(),
            Self::Bench(command) => command.execute(),
            Self::Cache(command) => command.execute(),
            Self::Profile(command) => command.execute(),
            Self::Shapes(command) => command.execute(),
            Self::Tools(command) => command.execute(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::Cli::command(), "sardonyx", &mut script);
                crate::report::print_lines(String::from_utf8_lossy(&script).replace('\t', "    "))
            }
        }
    }
}
