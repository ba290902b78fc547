//! `sardonyx cpu` and `sardonyx kernels`.

use clap::Args;
use sardonyx::Result;
use sardonyx::cpu::{KernelId, Processor, kernels_json};
use serde_json::{Value, json};

use crate::report::{note, print, print_json};

/// Describe the processor
#[derive(Args)]
#[command(after_help = "Example:\n  sardonyx cpu --json")]
pub struct Cpu {
    /// Print the description as JSON
    #[arg(long)]
    json: bool,
}

impl Cpu {
    pub fn execute(self) -> Result<()> {
        let (description, usable) = (json!(Processor::current()), Processor::usable().features);
        if usable != Processor::current().features {
            note(format_args!("SARDONYX_MAX_ISA limits kernels to the features [{usable}]"));
        }
        if self.json {
            return print_json(&description);
        }
        description.as_object().into_iter().flatten().try_for_each(|(field, value)| {
            let text = match value {
                Value::Null => "unknown".to_owned(),
                Value::String(text) => text.clone(),
                Value::Array(_) => Processor::current().features.to_string(),
                number => number.to_string(),
            };
            print(format_args!("{field:<18} {text}"))
        })
    }
}

/// List the kernels, marking with * those chosen for this processor
#[derive(Args)]
#[command(after_help = "Examples:\n  sardonyx kernels\n  SARDONYX_MAX_ISA=scalar sardonyx kernels --json")]
pub struct Kernels {
    /// Print the registry as JSON
    #[arg(long)]
    json: bool,
}

impl Kernels {
    pub fn execute(self) -> Result<()> {
        if self.json {
            return print_json(&super::parse_json(&kernels_json())?);
        }
        print(format_args!(
            "  {:>3}  {:<32} {:<16} {:<6} {:<8} needs",
            "id", "name", "types", "tile", "scratch"
        ))?;
        KernelId::all().try_for_each(|kernel| {
            let attributes = kernel.attributes();
            let line = format!(
                "{} {:>3}  {:<32} {:<16} {:<6} {:<8} {}",
                if kernel.is_chosen() { '*' } else { ' ' },
                kernel.index(),
                kernel.name(),
                attributes.types.join(","),
                attributes.tile.map_or(String::new(), |(rows, columns)| format!("{rows}x{columns}")),
                if attributes.scratch { "yes" } else { "no" },
                attributes.selector.required_features()
            );
            print(line.trim_end())
        })
    }
}
