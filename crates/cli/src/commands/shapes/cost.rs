//! `sardonyx cost`.

use clap::Args;
use sardonyx::Result;
use sardonyx::shapes::{Dim, Forecast, TensorCost};
use sardonyx::tools::TreeEnsemble;
use serde_json::{Value, json};

use super::value_json;
use crate::arguments::{DimArguments, SessionArguments};
use crate::report::{bytes, note, print, print_json};
use crate::trees;

/// Forecast the memory and arithmetic of a run, without running
#[derive(Args)]
#[command(after_help = "Examples:
  sardonyx cost model.onnx -d batch_size=32 -d sequence_length=512
  sardonyx cost model.onnx -d sequence_length=512 --fit 2GiB")]
pub struct Cost {
    #[command(flatten)]
    session: SessionArguments,
    #[command(flatten)]
    dims: DimArguments,
    /// Find the largest value of the one dimension left free whose peak is within this much memory
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    fit: Option<u64>,
    /// How many of the largest tensors to list
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_bytes(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = |(prefix, power): (&str, i32)| match unit.to_ascii_lowercase().strip_prefix(prefix)? {
        "b" => Some(1000f64.powi(power)),
        "" | "i" | "ib" => Some(1024f64.powi(power)),
        _ => None,
    };
    let scale = ["", "k", "m", "g", "t"].into_iter().zip(0..).find_map(scale);
    let size = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0).zip(scale);
    size.map(|(number, scale)| (number * scale) as u64).ok_or("expected a size such as 2GiB or 500MB".into())
}

impl Cost {
    pub fn execute(self) -> Result<()> {
        let session = self.session.load()?;
        let dims: Vec<(&str, usize)> = self.dims.dims.iter().map(|(name, size)| (&**name, *size)).collect();
        let (free, mut forecast) = match self.fit {
            Some(budget) => session.fit(&dims, budget).map(|(free, forecast)| (Some(free), forecast))?,
            None => (None, session.forecast(&dims)?),
        };
        forecast.tensors.truncate(self.top);
        if let [first, ..] = &forecast.uncounted[..] {
            let count = forecast.uncounted.len();
            note(format_args!("values of unknown size are not counted: {count}, such as `{first}`"));
        }
        let ensembles = TreeEnsemble::all_in(session.model());
        let fitted = forecast.dims.iter().find(|(name, _)| Some(name) == free.as_ref());
        if self.json {
            let mut report = to_json(&forecast);
            if let Some((name, size)) = fitted {
                let limit = forecast.stopped_by.as_ref().map(ToString::to_string);
                report["fit"] = json!({"dim": name, "size": size, "budget_bytes": self.fit, "limit": limit});
            }
            report["tree_ensembles"] = trees::to_json(&ensembles);
            return print_json(&report);
        }
        if let Some(((name, size), budget)) = fitted.zip(self.fit) {
            print(format_args!("{name}={size} is the largest that fits in {}", bytes(budget)))?;
            if let Some(limit) = &forecast.stopped_by {
                let (op_type, node) = (&limit.op_type, &limit.node);
                print(format_args!(
                    "a limit of the model ended the search, not memory: {op_type} `{node}` needs {limit}"
                ))?;
            }
            print("")?;
        }
        to_lines(&forecast, &ensembles).iter().try_for_each(print)
    }
}

/// A formula that is worth showing beside its value.
fn formula(dim: &Dim) -> Option<String> {
    (dim.is_valid() && dim.as_const().is_none()).then(|| dim.to_string())
}

fn to_lines(forecast: &Forecast, ensembles: &[TreeEnsemble]) -> Vec<String> {
    let row = |label: &str, figure: String, remark: Option<String>| {
        format!("{label:<12}{figure:>10}  {}", remark.unwrap_or_default()).trim_end().to_owned()
    };
    let given = forecast.dims.iter().map(|(name, size)| format!("{name}={size}"));
    let bounded = forecast.bounded.iter().map(|(name, size)| format!("{name}={size} (its bound)"));
    let sizes = Vec::from_iter(given.chain(bounded)).join(", ");
    let power = (forecast.operations.max(1).ilog10() / 3).min(5);
    let scaled = forecast.operations as f64 / 1000f64.powi(power as i32);
    let operations = format!("{scaled:.1} {}op", ["", "k", "M", "G", "T", "P"][power as usize]);
    let mut lines = Vec::from_iter((!sizes.is_empty()).then(|| format!("at {sizes}")));
    lines.extend([
        row(
            "peak memory",
            bytes(forecast.peak_bytes),
            formula(&forecast.peak_formula).map(|x| format!("about {x}")),
        ),
        row("  weights", bytes(forecast.weight_bytes), None),
        row("  arena", bytes(forecast.arena_bytes), Some(format!("fullest at `{}`", forecast.fullest_node))),
        row("  outputs", bytes(forecast.output_bytes), None),
        row("arithmetic", operations, formula(&forecast.operations_formula)),
    ]);
    if !ensembles.is_empty() {
        lines.extend(["", "tree ensembles"].map(String::from));
        lines.extend(ensembles.iter().map(|own| format!("  {}", trees::describe(own))));
    }
    if !forecast.tensors.is_empty() {
        lines.extend(["", "largest tensors"].map(String::from));
    }
    for TensorCost { name, descriptor, bytes: count, formula: size, .. } in &forecast.tensors {
        let size = formula(size).map(|size| format!(", {size} bytes")).unwrap_or_default();
        lines.push(format!("{:>10}  {name}: {descriptor}{size}", bytes(*count)));
    }
    lines
}

fn to_json(forecast: &Forecast) -> Value {
    let text = |dim: &Dim| dim.is_valid().then(|| dim.to_string());
    let tensor = |tensor: &TensorCost| {
        let mut value = value_json(&tensor.name, &tensor.descriptor);
        (value["bytes"], value["formula"]) = (tensor.bytes.into(), text(&tensor.formula).into());
        value
    };
    json!({
        "dims": Value::from_iter(forecast.dims.iter().cloned()),
        "bounded": Value::from_iter(forecast.bounded.iter().cloned()),
        "peak_bytes": forecast.peak_bytes,
        "weight_bytes": forecast.weight_bytes,
        "arena_bytes": forecast.arena_bytes,
        "output_bytes": forecast.output_bytes,
        "peak_formula": text(&forecast.peak_formula),
        "fullest_node": forecast.fullest_node.as_str(),
        "operations": forecast.operations,
        "operations_formula": text(&forecast.operations_formula),
        "tensors": Value::from_iter(forecast.tensors.iter().map(tensor)),
        "uncounted": Value::from_iter(forecast.uncounted.iter().map(|name| name.as_str())),
    })
}
