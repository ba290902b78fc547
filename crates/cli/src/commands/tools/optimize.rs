//! `sardonyx optimize`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::Args;
use sardonyx::Result;
use sardonyx::tools::{self, OptimizeOptions, SaveOptions, Summary};
use serde_json::json;

use crate::arguments::DimArguments;
use crate::report::{bytes, print, print_json, spinner};

/// Write a smaller, equivalent model in standard ONNX
#[derive(Args)]
#[command(after_help = "Examples:
  sardonyx optimize model.onnx -o smaller.onnx
  sardonyx optimize model.onnx -o fixed.onnx -d batch_size=1")]
pub struct Optimize {
    /// The ONNX file
    model: PathBuf,
    /// Where to write the result, which may be the model itself
    #[arg(short, long, value_name = "OUT.onnx")]
    output: PathBuf,
    #[command(flatten)]
    dims: DimArguments,
    /// Carry operators that Sardonyx does not know, untouched
    #[arg(long)]
    allow_unregistered: bool,
    /// Report the changes as JSON
    #[arg(long)]
    json: bool,
}

impl Optimize {
    pub fn execute(self) -> Result<()> {
        let working = spinner("optimising");
        let context = sardonyx::context().allow_unregistered(self.allow_unregistered).build();
        let options = OptimizeOptions::new().context(&context);
        let options = self.dims.dims.iter().fold(options, |options, (name, size)| options.dim(name, *size));
        let model = tools::load(&self.model)?;
        let result = tools::optimize(&model, &options).map_err(|error| error.in_file(&self.model))?;
        let (before, after) = (Summary::of(&model), Summary::of(&result.model));
        tools::save(&result.model, &self.output, &SaveOptions::default())?;
        drop(working);
        if self.json {
            let side = |own: &Summary| json!({"nodes": own.nodes(), "weight_bytes": own.weight_bytes(), "operators": own.operators});
            return print_json(
                &json!({"before": side(&before), "after": side(&after), "rewrites": result.rewrites}),
            );
        }
        print(format_args!("nodes: {} -> {}", before.nodes(), after.nodes()))?;
        for operator in BTreeSet::from_iter(before.operators.keys().chain(after.operators.keys())) {
            let [old, new] = [&before, &after].map(|own| own.operators.get(operator).copied().unwrap_or(0));
            if old != new {
                print(format_args!("  {operator}: {old} -> {new}"))?;
            }
        }
        print(format_args!("weights: {} -> {}", bytes(before.weight_bytes()), bytes(after.weight_bytes())))?;
        result.rewrites.iter().try_for_each(|(rule, count)| print(format_args!("{rule}: {count}")))
    }
}
