//! `sardonyx run`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use sardonyx::{Cancel, DType, Error, ErrorKind, Outputs, Result, RunOptions, Tensor, tools};
use serde_json::json;

use crate::arguments::{InputArguments, SessionArguments};
use crate::feed::Feed;
use crate::outputs;
use crate::report::{note, number, print, print_json, spinner};
use crate::tensors::{cast, to_json};

/// Run a model once
#[derive(Args)]
#[command(after_help = "Examples:
  sardonyx run model.onnx -i inputs.npz -o outputs.npz
  sardonyx run model.onnx -i cat.jpg --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225
  sardonyx run model.onnx -i rows.csv -o predictions.csv
  sardonyx run model.onnx -i image=cat.npy -i 'threshold=[0.5]'
  sardonyx run model.onnx -i inputs.npz --fetch /encoder/Add_output_0 --stop-at-nan")]
pub struct Run {
    #[command(flatten)]
    session: SessionArguments,
    #[command(flatten)]
    inputs: InputArguments,
    /// Write the outputs to a .npz, .npy, .safetensors, .pb, .json or .csv file instead of printing a summary
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Print every element of every output as JSON
    #[arg(long)]
    json: bool,
    /// Also output this value of the main graph
    #[arg(long, value_name = "TENSOR")]
    fetch: Vec<String>,
    /// Fail at the first node that produces a NaN, running with no fusion
    #[arg(long)]
    stop_at_nan: bool,
    /// Compare with a run that has no fusion, and name the rewrite at fault if they differ
    #[arg(long)]
    verify: bool,
    /// Fail if loading and running take longer than this
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds, conflicts_with_all = ["verify", "stop_at_nan"])]
    timeout: Option<Duration>,
    /// Refuse a run whose intermediate values and outputs need more than this
    #[arg(long, value_name = "MiB", conflicts_with_all = ["verify", "stop_at_nan"])]
    memory_limit: Option<usize>,
}

fn parse_seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or_else(|| format!("`{text}` is not a number of seconds"))
}

impl Run {
    fn outputs(&self) -> Result<Outputs> {
        let options = self.session.options().fetch(self.fetch.iter().map(String::as_str));
        let deadline = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let cancel = deadline.map_or_else(Cancel::new, |deadline| Cancel::new().with_deadline(deadline));
        let loading = spinner("loading");
        let session = options.clone().cancel_loading(&cancel).load(&self.session.model)?;
        drop(loading);
        let feed = Feed::read(&session, &self.inputs.inputs)?;
        let inputs: Vec<_> = feed.values().collect();
        let _running = spinner("running");
        if self.verify {
            if let Some(difference) = tools::find_difference(session.model(), &options, &inputs)? {
                let error = Error::new(ErrorKind::Internal, difference.description);
                return Err(difference.rewrite.into_iter().fold(error, |error, (rule, node)| {
                    error.with_note(format!("it starts with the rewrite \"{rule}\" at node `{node}`"))
                }));
            }
            note("optimised and plain execution agree");
        }
        if self.stop_at_nan {
            return tools::run_until_nan(session.model(), &options, &inputs);
        }
        let mut limits = RunOptions::default().cancel(&cancel);
        if let Some(mebibytes) = self.memory_limit {
            limits = limits.memory_limit(mebibytes.saturating_mul(1 << 20));
        }
        session.run_with(inputs, &limits)
    }

    pub fn execute(self) -> Result<()> {
        let outputs = self.outputs()?;
        self.output.iter().try_for_each(|path| outputs::write(path, &outputs))?;
        if self.json {
            let describe = |(name, x): &(String, Tensor)| {
                Ok(json!({"name": name, "dtype": x.dtype().name(), "shape": x.shape(), "data": to_json(x)?}))
            };
            let described = outputs::flattened(&outputs).iter().map(describe).collect::<Result<Vec<_>>>()?;
            return print_json(&json!({"outputs": described}));
        }
        for (name, value) in outputs::distinct(&outputs).filter(|_| self.output.is_none()) {
            let tensors = match outputs::as_matrix(value) {
                Some((keys, matrix)) => {
                    vec![(format!("{name}/keys"), keys.clone()), (format!("{name}/values"), matrix)]
                }
                None => outputs::tensors_in(name.to_owned(), value),
            };
            tensors.iter().try_for_each(|(name, tensor)| summarise(name, tensor))?;
        }
        Ok(())
    }
}

fn summarise(name: &str, tensor: &Tensor) -> Result<()> {
    const MOST_SHOWN: usize = 10;
    let (dtype, shown) = (tensor.dtype(), tensor.len().min(MOST_SHOWN));
    print(format_args!("{name}: {dtype}{:?}", tensor.shape()))?;
    let head = match tensor.as_slice::<String>() {
        Ok(strings) => Tensor::vector(strings[..shown].to_vec()),
        Err(_) => {
            Tensor::from_bytes(dtype, &[shown], tensor.as_bytes()[..shown * dtype.size()].to_vec().into())?
        }
    };
    let text = |value: &serde_json::Value| {
        value.as_f64().filter(|_| dtype.is_float()).map_or_else(|| value.to_string(), number)
    };
    let head: Vec<String> = to_json(&head)?.iter().map(text).collect();
    print(format_args!("  [{}{}]", head.join(", "), if shown < tensor.len() { ", …" } else { "" }))?;
    if tensor.len() < 2 || !(dtype.is_float() || dtype.is_integer()) {
        return Ok(());
    }
    let wide = cast(tensor, DType::F64)?;
    let numbers = wide.as_slice::<f64>()?.iter().copied().enumerate().filter(|(_, value)| !value.is_nan());
    let count = numbers.clone().count();
    let least = numbers.clone().map(|(_, value)| value).fold(f64::NAN, f64::min);
    let (position, most) =
        numbers.clone().reduce(|a, b| if b.1 > a.1 { b } else { a }).unwrap_or((0, f64::NAN));
    let mean = numbers.map(|(_, value)| value).sum::<f64>() / count as f64;
    let index: Vec<usize> = (0..tensor.rank())
        .map(|axis| position / tensor.shape()[axis + 1..].iter().product::<usize>() % tensor.shape()[axis])
        .collect();
    let nans = if count < tensor.len() { format!(", {} NaN", tensor.len() - count) } else { String::new() };
    print(format_args!(
        "  min {}, mean {}, max {} at {index:?}{nans}",
        number(least),
        number(mean),
        number(most)
    ))
}
