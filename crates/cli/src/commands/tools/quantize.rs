//! `sardonyx quantize`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{ArgGroup, Args, ValueEnum};
use sardonyx::Result;
use sardonyx::tools::{self, Goal, QuantizeOptions, Quantized, QuantizedLayer, Recipe};
use serde_json::json;

use super::compare::{parse_error, print_costs, print_deviations, to_json};
use super::convert::Destination;
use super::size_on_disk;
use crate::arguments::{InputArguments, ThreadArguments};
use crate::feed::samples;
use crate::report::{Progress, bytes, note, print, print_json, print_table};

/// Write a smaller, faster model with fewer bits, within an error that you accept
#[derive(Args)]
#[command(group = ArgGroup::new("how").args(["max_error", "to"]).required(true).multiple(true))]
#[command(after_help = "Samples are real inputs: a file with a batch of them, or a folder of files.

Examples:
  sardonyx quantize model.onnx -o fast.onnx -i samples.npz --max-error 0.05
  sardonyx quantize model.onnx -o small.onnx -i pictures/ --max-error 0.05 --for size
  sardonyx quantize model.onnx -o int8.onnx --to int8")]
pub struct Quantize {
    /// The ONNX file
    model: PathBuf,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    inputs: InputArguments,
    /// The error that you accept, as relative RMS of each output
    #[arg(long, value_name = "ERROR", value_parser = parse_error, requires = "arguments")]
    max_error: Option<f64>,
    /// What to spend the error on [default: speed]
    #[arg(long = "for", value_enum, value_name = "GOAL", conflicts_with = "to")]
    goal: Option<Aim>,
    /// Follow a fixed recipe instead of searching; samples are optional, and make it better
    #[arg(long, value_enum, value_name = "RECIPE")]
    to: Option<Form>,
    #[command(flatten)]
    threads: ThreadArguments,
    /// Report as JSON, with every layer
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Aim {
    /// The shortest runs on this processor
    Speed,
    /// The smallest file
    Size,
}

#[derive(Clone, Copy, ValueEnum)]
enum Form {
    /// Weights in 16-bit floats
    Fp16,
    /// Weights and most products in 8 bits
    Int8,
    /// Matrix products in 4-bit blocks, and the rest in 8 bits
    Int4,
}

impl Quantize {
    fn quantized(&self) -> Result<Quantized> {
        let (model, session) = (tools::load(&self.model)?, self.threads.options());
        let samples = match self.inputs.inputs.arguments.is_empty() {
            true => Vec::new(),
            false => samples(&session.load(&self.model)?, &self.inputs.inputs)?,
        };
        let (progress, goal) =
            (Progress::new(), if self.goal == Some(Aim::Size) { Goal::Size } else { Goal::Speed });
        let options = QuantizeOptions::new().session(session).goal(goal);
        let options = options.progress(move |stage, done, total| progress.show(stage, done, total));
        let options = self.max_error.into_iter().fold(options, QuantizeOptions::max_error);
        let recipe = self.to.map(|form| match form {
            Form::Fp16 => Recipe::Float16,
            Form::Int8 => Recipe::Int8,
            Form::Int4 => Recipe::Int4,
        });
        let options = recipe.into_iter().fold(options, QuantizeOptions::recipe);
        tools::quantize(&model, &samples, &options).map_err(|error| error.in_file(&self.model))
    }

    pub fn execute(self) -> Result<()> {
        self.destination.check()?;
        let before = size_on_disk(&self.model)?;
        let Quantized { model, layers, comparison, .. } = self.quantized()?;
        let sizes = [before, self.destination.save(&model)?];
        if comparison.is_none() {
            note("give samples with -i to have the error and the speed measured");
        }
        if self.json {
            let mut report = to_json(comparison.as_ref(), sizes, ["before", "after"]);
            let layer = |own: &QuantizedLayer| {
                let (weight, node, [before, after]) = (own.weight.as_str(), own.node.as_str(), own.bytes);
                json!({"weight": weight, "node": node, "form": own.form, "reason": own.reason, "smoothed": own.is_smoothed, "bytes_before": before, "bytes_after": after})
            };
            report["layers"] = layers.iter().map(layer).collect();
            return print_json(&report);
        }
        print_layers(&layers)?;
        print("")?;
        print_costs(comparison.as_ref(), sizes, ["before", "after"])?;
        comparison.iter().try_for_each(|own| {
            print("")?;
            print_deviations(&format!("checked on {} of the runs", own.runs), &own.outputs)
        })
    }
}

fn print_layers(layers: &[QuantizedLayer]) -> Result<()> {
    const MOST_LISTED: usize = 20;
    let mut forms = BTreeMap::<_, Vec<_>>::new();
    layers
        .iter()
        .for_each(|own| forms.entry((own.form.is_none(), own.form.as_deref())).or_default().push(own));
    let mut rows =
        vec![["form", "weights", "before", "after", "with outliers evened out"].map(String::from).to_vec()];
    for ((_, form), all) in &forms {
        let [before, after] = [0, 1].map(|side| bytes(all.iter().map(|own| own.bytes[side]).sum()));
        let smoothed = all.iter().filter(|own| own.is_smoothed).count().to_string();
        rows.push(vec![form.unwrap_or("kept").to_owned(), all.len().to_string(), before, after, smoothed]);
    }
    print_table(&rows)?;
    let kept = Vec::from_iter(layers.iter().filter_map(|own| Some((own, own.reason.as_ref()?))));
    for (own, reason) in kept.iter().take(MOST_LISTED) {
        print(format_args!("  kept `{}` of node `{}`: {reason}", own.weight, own.node))?;
    }
    match kept.len().saturating_sub(MOST_LISTED) {
        0 => Ok(()),
        more => print(format_args!("  and {more} more, which --json lists")),
    }
}
