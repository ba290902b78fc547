//! `sardonyx inspect`.

use std::cmp::Reverse;
use std::path::PathBuf;

use clap::Args;
use sardonyx::model::{DeclaredDim, Type, ValueInfo, domain_name};
use sardonyx::tools::{self, Summary, TreeEnsemble};
use sardonyx::{Model, Result};
use serde_json::{Map, Value, json};

use crate::report::{bytes, print, print_json, print_lines, write_file};
use crate::trees;

/// Show what is in a model file, without reading its weights
#[derive(Args)]
#[command(after_help = "Examples:
  sardonyx inspect model.onnx
  sardonyx inspect model.onnx --graph | less
  sardonyx inspect model.onnx --html graph.html")]
pub struct Inspect {
    /// The ONNX file
    model: PathBuf,
    /// Print every node instead of a summary
    #[arg(long, conflicts_with = "json")]
    graph: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    /// Write a searchable picture of the graph, with the shapes on its edges [default: to standard output]
    #[arg(long, value_name = "OUT.html", num_args = 0..=1, default_missing_value = "-", conflicts_with_all = ["graph", "json"])]
    html: Option<PathBuf>,
}

impl Inspect {
    pub fn execute(self) -> Result<()> {
        let model = tools::load(&self.model)?;
        if let Some(path) = &self.html {
            let page =
                super::picture::page(&model, &self.model.file_name().unwrap_or_default().to_string_lossy());
            return if path == "-" { print_lines(page) } else { write_file(path, page.as_bytes()) };
        }
        match (self.graph, self.json) {
            (true, _) => print_lines(&model),
            (_, true) => print_json(&as_json(&model, &Summary::of(&model))),
            _ => describe(&model, &Summary::of(&model)),
        }
    }
}

/// The inputs that have no default.
pub(super) fn required_inputs(model: &Model) -> Vec<&ValueInfo> {
    let defaults: sardonyx_ir::NameSet =
        model.graph.initializers.iter().map(|own| own.name.clone()).collect();
    model.graph.inputs.iter().filter(|input| !defaults.contains(&input.name)).collect()
}

fn section(title: &str, lines: impl Iterator<Item = String>) -> Result<()> {
    let mut lines = lines.peekable();
    lines.peek().map_or(Ok(()), |_| print(title))?;
    lines.try_for_each(|line| print(format_args!("  {line}")))
}

fn describe(model: &Model, summary: &Summary) -> Result<()> {
    const MOST_CHARACTERS: usize = 80;
    let opsets =
        model.opsets.iter().map(|opset| format!(", {} {}", domain_name(&opset.domain), opset.version));
    print(format_args!("IR version {}{}", model.ir_version, opsets.collect::<String>()))?;
    if !model.producer_name.is_empty() {
        print(format_args!("written by {} {}", model.producer_name, model.producer_version))?;
    }
    section("inputs", required_inputs(model).into_iter().map(ToString::to_string))?;
    section("outputs", model.graph.outputs.iter().map(ToString::to_string))?;
    let mut operators = Vec::from_iter(&summary.operators);
    operators.sort_by_key(|(_, count)| Reverse(**count));
    let title = format!("operators ({} nodes)", summary.nodes());
    section(&title, operators.into_iter().map(|(name, count)| format!("{count:>6}  {name}")))?;
    section("tree ensembles", TreeEnsemble::all_in(model).iter().map(trees::describe))?;
    section("functions", model.functions.iter().map(|own| format!("{}.{}", own.domain, own.name)))?;
    let weights = summary.weights.iter().map(|(dtype, total)| {
        format!(
            "{:>9}  {dtype}: {} elements in {} tensors",
            bytes(total.bytes),
            total.elements,
            total.tensors
        )
    });
    section(&format!("weights ({})", bytes(summary.weight_bytes())), weights)?;
    section("external data", summary.external_files.iter().map(|path| path.display().to_string()))?;
    let metadata = model.extra.metadata().iter().map(|(key, value)| {
        let start: String = value.chars().take(MOST_CHARACTERS).collect();
        format!("{key}: {}{}", start.replace('\n', " "), if start.len() < value.len() { "…" } else { "" })
    });
    section("metadata", metadata)
}

pub(super) fn value_json(info: &ValueInfo) -> Value {
    let tensor =
        if let Some(Type::Tensor(tensor)) = &info.r#type { tensor.clone() } else { Default::default() };
    let axis = |dim: &DeclaredDim| match dim {
        DeclaredDim::Size(size @ 0..) => json!(size),
        _ => json!(dim.name().map(|name| name.as_str())),
    };
    json!({
        "name": info.name.as_str(),
        "type": info.r#type.as_ref().map(ToString::to_string),
        "dtype": tensor.dtype.map(|dtype| dtype.name()),
        "shape": tensor.shape.map(|shape| shape.iter().map(axis).collect::<Vec<_>>()),
    })
}

fn as_json(model: &Model, summary: &Summary) -> Value {
    let opsets = model.opsets.iter().map(|own| (domain_name(&own.domain).to_owned(), json!(own.version)));
    let weights = summary.weights.iter().map(|(dtype, total)| {
        (
            (*dtype).to_owned(),
            json!({"tensors": total.tensors, "elements": total.elements, "bytes": total.bytes}),
        )
    });
    json!({
        "ir_version": model.ir_version,
        "producer_name": model.producer_name,
        "producer_version": model.producer_version,
        "opsets": Map::from_iter(opsets),
        "inputs": Vec::from_iter(required_inputs(model).into_iter().map(value_json)),
        "outputs": Vec::from_iter(model.graph.outputs.iter().map(value_json)),
        "nodes": summary.nodes(),
        "operators": summary.operators,
        "tree_ensembles": trees::to_json(&TreeEnsemble::all_in(model)),
        "weights": Map::from_iter(weights),
        "external_files": Vec::from_iter(summary.external_files.iter().map(|path| path.to_string_lossy())),
        "metadata": Map::from_iter(model.extra.metadata().iter().map(|(key, value)| (key.clone(), json!(value)))),
    })
}
