//! `sardonyx shapes`.

use std::path::{Path, PathBuf};

use clap::Args;
use sardonyx::model::Graph;
use sardonyx::shapes::{Cause, Content, Derivation, Descriptor, Event, InferOptions, Limit, ShapesContext};
use sardonyx::{Model, Name, Result};
use sardonyx_onnx::{ExternalData, SaveOptions};
use serde_json::{Value, json};

use super::{dim_json, value_json};
use crate::report::{note, print, print_json};

/// Work out every tensor's shape, and the limits on the inputs, without running
#[derive(Args)]
#[command(after_help = "Examples:
  sardonyx shapes model.onnx
  sardonyx shapes model.onnx --why logits
  sardonyx shapes model.onnx -o annotated.onnx")]
pub struct Shapes {
    /// The ONNX file; its external weights need not be present
    model: PathBuf,
    /// Save the model with the shapes written into it, instead of listing them
    #[arg(short, long, value_name = "OUT.onnx")]
    output: Option<PathBuf>,
    /// Trace each dimension of this tensor back to the inputs
    #[arg(long, value_name = "TENSOR", conflicts_with_all = ["events", "limits"])]
    why: Option<String>,
    /// List only the limits on the inputs
    #[arg(long)]
    limits: bool,
    /// List each step of the inference first
    #[arg(long)]
    events: bool,
    /// Take from the file's declarations the shapes that cannot be inferred, and names for symbols
    #[arg(long)]
    declared: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Shapes {
    pub fn execute(self) -> Result<()> {
        const MOST_NOTES: usize = 10;
        let mut model = sardonyx_onnx::load(&self.model)?;
        let mut shapes = ShapesContext::new();
        shapes.record_events(self.events);
        let inferred = shapes.infer_model(&model, InferOptions::new().use_declared(self.declared));
        if !self.json {
            shapes.events().iter().try_for_each(print)?;
        }
        inferred.map_err(|error| error.in_file(&self.model))?;
        for skipped in shapes.skipped().iter().take(MOST_NOTES) {
            note(format_args!("a node's outputs stay unknown: {skipped}"));
        }
        if let Some(more @ 1..) = shapes.skipped().len().checked_sub(MOST_NOTES) {
            note(format_args!("so do those of {more} more nodes"));
        }
        if let Some(path) = &self.output {
            shapes.write_model(&mut model);
            save(&model, path)?;
        }
        match &self.why {
            Some(tensor) => self.explain(&shapes, &model.graph, tensor),
            None if self.json => print_json(&self.to_json(&shapes, &model.graph)),
            None => self.list(&shapes, &model.graph),
        }
    }

    fn lists_tensors(&self) -> bool {
        !self.limits && self.output.is_none()
    }

    fn list(&self, shapes: &ShapesContext, graph: &Graph) -> Result<()> {
        let mut lines = Vec::new();
        if self.lists_tensors() {
            let width =
                tensors(shapes, graph).map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(60);
            for (name, descriptor) in tensors(shapes, graph) {
                let values = match descriptor.as_tensor().map(|tensor| &tensor.content) {
                    Some(Content::Dims(values)) if values.len() <= 8 => format!(" = {values:?}"),
                    _ => String::new(),
                };
                lines.push(format!("{:width$}  {descriptor}{values}", name.as_str()));
            }
            let bounds =
                shapes.upper_bounds().iter().filter(|(x, _)| x.as_symbol().is_some_and(|x| x.epoch() > 0));
            let bounds: Vec<_> = bounds.map(|(small, large)| format!("  {small} <= {large}")).collect();
            if !bounds.is_empty() {
                lines.extend(
                    ["", "sizes that depend on the data:"].map(String::from).into_iter().chain(bounds),
                );
            }
            lines.push(String::new());
        }
        let limits = shapes.limits();
        lines
            .push(if limits.is_empty() { "no limits on the inputs" } else { "limits on the inputs:" }.into());
        for Limit { condition, unless, node, op_type, reason, .. } in limits {
            let unless = unless.map(|unless| format!(" (unless {unless})")).unwrap_or_default();
            lines.extend([format!("  {condition}"), format!("      {op_type} `{node}`: {reason}{unless}")]);
        }
        lines.iter().try_for_each(print)
    }

    fn to_json(&self, shapes: &ShapesContext, graph: &Graph) -> Value {
        let limit = |x: &Limit| {
            let (node, op_type) = (x.node.as_str(), x.op_type.as_str());
            let (condition, unless) = (x.condition.to_string(), x.unless.as_ref().map(ToString::to_string));
            json!({"condition": condition, "unless": unless, "node": node, "op_type": op_type, "reason": x.reason})
        };
        let bounds = shapes.upper_bounds().iter().map(|(a, b)| [dim_json(a), dim_json(b)]);
        let mut report = json!({
            "limits": Vec::from_iter(shapes.limits().iter().map(limit)),
            "upper_bounds": Vec::from_iter(bounds),
            "skipped": Vec::from_iter(shapes.skipped().iter().map(ToString::to_string)),
        });
        if self.lists_tensors() {
            report["tensors"] = tensors(shapes, graph).map(|(name, x)| value_json(name, x)).collect();
        }
        if self.events {
            report["events"] = shapes.events().iter().map(event_json).collect();
        }
        report
    }

    fn explain(&self, shapes: &ShapesContext, graph: &Graph, tensor: &str) -> Result<()> {
        let axes = shapes.explain(graph, tensor)?;
        let descriptor = shapes.get(tensor).unwrap_or(&Descriptor::Unknown);
        if self.json {
            let mut report = value_json(tensor, descriptor);
            report["why"] = axes.iter().map(|steps| Value::from_iter(steps.iter().map(step_json))).collect();
            return print_json(&report);
        }
        print(format_args!("{tensor}: {descriptor}"))?;
        for (axis, steps) in axes.iter().enumerate() {
            print(format_args!("axis {axis}"))?;
            steps.iter().try_for_each(|step| print(format_args!("  {step}")))?;
        }
        Ok(())
    }
}

/// The graph's inputs and the outputs of its nodes, in the file's order.
fn tensors<'a>(
    shapes: &'a ShapesContext,
    graph: &'a Graph,
) -> impl Iterator<Item = (&'a Name, &'a Descriptor)> {
    let names = graph.inputs.iter().map(|x| &x.name).chain(graph.nodes.iter().flat_map(|node| &node.outputs));
    names.filter_map(|name| Some((name, shapes.get(name)?)))
}

fn save(model: &Model, path: &Path) -> Result<()> {
    let has_weights = sardonyx_onnx::external_files(model).iter().all(|file| file.exists());
    let external_data = if has_weights { ExternalData::Auto } else { ExternalData::Keep };
    sardonyx_onnx::save(model, path, &SaveOptions::default().external_data(external_data))
}

fn step_json(step: &Derivation) -> Value {
    let node = if let Cause::Node { node, .. } = &step.cause { Some(node.as_str()) } else { None };
    let (dim, tensor) = (dim_json(&step.dim), step.value.as_str());
    json!({"dim": dim, "tensor": tensor, "axis": step.axis, "node": node, "text": step.to_string()})
}

fn event_json(event: &Event) -> Value {
    json!({
        "kind": event.kind.name(),
        "name": event.name.as_deref(),
        "dtype": event.dtype.map(|dtype| dtype.name()),
        "shape": event.shape,
        "dims": event.dims.as_ref().map(|dims| Vec::from_iter(dims.iter().map(dim_json))),
        "domain": event.operator.as_ref().map(|(domain, _)| domain.as_str()),
        "op_type": event.operator.as_ref().map(|(_, op_type)| op_type.as_str()),
        "inputs": Vec::from_iter(event.inputs.iter().map(Name::as_str)),
        "operands": event.operands.as_ref().map(|(a, b)| [dim_json(a), dim_json(b)]),
        "node_index": event.node_index,
        "enclosing": event.enclosing.as_ref().map(|(index, attribute)| (index, attribute.as_str())),
    })
}
