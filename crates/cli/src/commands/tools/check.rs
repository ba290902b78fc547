//! `sardonyx check`.

use std::path::PathBuf;

use clap::Args;
use sardonyx::{Diagnostic, Result, Severity, tools};
use sardonyx_ir::error;
use serde_json::json;

use crate::report::{print, print_json, print_lines};

/// List everything that keeps a model from running
#[derive(Args)]
#[command(after_help = "Example:\n  sardonyx check model.onnx")]
pub struct Check {
    /// The ONNX file
    model: PathBuf,
    /// Accept operators that Sardonyx does not know
    #[arg(long)]
    allow_unregistered: bool,
    /// Print the problems as JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn execute(self) -> Result<()> {
        let context = sardonyx::context().allow_unregistered(self.allow_unregistered).build();
        let problems = match tools::load(&self.model) {
            Ok(model) => tools::check(&model, &context),
            Err(error) if self.json => vec![Diagnostic::from_error(Severity::Error, &error)],
            Err(error) => return Err(error),
        };
        let errors = problems.iter().filter(|problem| problem.severity == Severity::Error).count();
        if self.json {
            print_json(
                &json!({"valid": errors == 0, "problems": Vec::from_iter(problems.iter().map(as_json))}),
            )?;
        } else {
            problems.iter().try_for_each(print_lines)?;
            if errors == 0 {
                print(format_args!("{}: valid", self.model.display()))?;
            }
        }
        let plural = if errors == 1 { "" } else { "s" };
        if errors == 0 {
            Ok(())
        } else {
            Err(error!(InvalidModel, "found {errors} error{plural}").in_file(&self.model))
        }
    }
}

fn as_json(problem: &Diagnostic) -> serde_json::Value {
    let place = &problem.location;
    json!({
        "severity": if problem.severity == Severity::Error { "error" } else { "warning" },
        "message": problem.message,
        "subgraphs": Vec::from_iter(place.subgraphs.iter().map(|(node, attribute)| [node.as_str(), attribute])),
        "node": place.node.as_ref().map(|(name, _)| name.as_str()),
        "source": place.source,
        "notes": problem.notes,
    })
}
