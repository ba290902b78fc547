//! `sardonyx compare`.

use std::path::PathBuf;

use clap::Args;
use sardonyx::Result;
use sardonyx::tools::{self, CompareOptions, Comparison, Deviation};
use sardonyx_ir::ensure;
use serde_json::{Value, json};

use super::size_on_disk;
use crate::arguments::{DimArguments, InputArguments, ThreadArguments};
use crate::feed::{Feed, samples};
use crate::report::{bytes, note, number, print, print_json, print_table, spinner, time};

/// Measure how two models differ in their outputs, size and speed
#[derive(Args)]
#[command(after_help = "Errors are relative RMS, without padded positions. -i takes folders too.

Examples:
  sardonyx compare model.onnx small.onnx -i samples.npz
  sardonyx compare old.onnx new.onnx -i pictures/ --max-error 0.001")]
pub struct Compare {
    /// The model that is taken to be right
    first: PathBuf,
    /// The model to measure against it
    second: PathBuf,
    #[command(flatten)]
    inputs: InputArguments,
    #[command(flatten)]
    dims: DimArguments,
    #[command(flatten)]
    threads: ThreadArguments,
    /// The error above which two inner tensors have parted
    #[arg(long, value_name = "ERROR", default_value_t = 1e-4, value_parser = parse_error)]
    tolerance: f64,
    /// Fail if an output's error is above this
    #[arg(long, value_name = "ERROR", value_parser = parse_error)]
    max_error: Option<f64>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

pub fn parse_error(text: &str) -> Result<f64, String> {
    let (digits, unit) = text.trim().strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    let error = digits.trim().parse::<f64>().ok().filter(|error| (0.0..f64::INFINITY).contains(error));
    error.map(|error| error / unit).ok_or_else(|| "expected an error such as 0.05 or 5%".to_owned())
}

impl Compare {
    pub fn execute(self) -> Result<()> {
        let (options, second) = (self.threads.options(), tools::load(&self.second)?);
        let session = options.load(&self.first)?;
        let mut samples = samples(&session, &self.inputs.inputs)?;
        if samples.is_empty() {
            note("the inputs are made up, and real ones may give other errors: give some with -i");
            let mut feed = Feed::default();
            feed.make_up_the_rest(&session, &self.dims.dims)?;
            samples.push(feed.0);
        }
        let first = session.model().clone();
        drop(session);
        let working = spinner("comparing");
        let comparison = tools::compare(
            &first,
            &second,
            &samples,
            &CompareOptions::new().session(options).tolerance(self.tolerance),
        )?;
        drop(working);
        for output in
            first.graph.outputs.iter().filter(|own| comparison.outputs.iter().all(|x| x.name != own.name))
        {
            note(format_args!("only the first model has the output `{}`", output.name));
        }
        let sizes = [size_on_disk(&self.first)?, size_on_disk(&self.second)?];
        if self.json {
            let mut report = to_json(Some(&comparison), sizes, ["first", "second"]);
            report["first_differences"] = comparison.first_differences.iter().map(deviation_json).collect();
            print_json(&report)?;
        } else {
            print_deviations("output", &comparison.outputs)?;
            print("")?;
            print_costs(Some(&comparison), sizes, ["first", "second"])?;
            if !comparison.first_differences.is_empty() {
                print("")?;
                print_deviations("first tensors to differ", &comparison.first_differences)?;
            }
        }
        let (error, limit) = (
            comparison.outputs.iter().map(|own| own.error).fold(0.0, f64::max),
            self.max_error.unwrap_or(f64::INFINITY),
        );
        ensure!(error <= limit, Limit, "an error of {} is above the {limit} that is accepted", number(error));
        Ok(())
    }
}

/// Lists values, or the worst of them if there are many, as a language model's caches are.
pub fn print_deviations(title: &str, all: &[Deviation]) -> Result<()> {
    const MOST_LISTED: usize = 8;
    let mut listed = Vec::from_iter(all);
    if all.len() > MOST_LISTED {
        listed[1..].sort_by(|a, b| b.error.total_cmp(&a.error));
        listed.truncate(MOST_LISTED);
    }
    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    let row = |own: &Deviation| match (own.same_shape, own.max_difference) {
        (false, _) => vec![own.name.to_string(), "shapes differ".to_owned()],
        (true, None) => vec![own.name.to_string(), format!("{} differ", percent(own.error))],
        (true, Some(most)) => {
            let vectors = [own.cosine.map(|cosine| format!("{cosine:.6}")), own.top1_agreement.map(percent)];
            [own.name.to_string(), number(own.error), number(most)]
                .into_iter()
                .chain(vectors.into_iter().flatten())
                .collect()
        }
    };
    let header = [title, "error", "max difference", "cosine", "top-1"].map(String::from).to_vec();
    print_table(&Vec::from_iter([header].into_iter().chain(listed.into_iter().map(row))))?;
    match all.len().saturating_sub(MOST_LISTED) {
        0 => Ok(()),
        more => print(format_args!("and {more} with smaller errors, which --json lists")),
    }
}

pub fn print_costs(comparison: Option<&Comparison>, sizes: [u64; 2], titles: [&str; 2]) -> Result<()> {
    let ratio = format!("{:.2} of the size", sizes[1] as f64 / sizes[0] as f64);
    let mut rows = vec![
        ["", titles[0], titles[1], ""].map(String::from).to_vec(),
        vec!["size".to_owned(), bytes(sizes[0]), bytes(sizes[1]), ratio],
    ];
    rows.extend(comparison.map(|Comparison { times: [first, second], .. }| {
        vec![
            "time of a run".to_owned(),
            time(*first),
            time(*second),
            format!("{:.2}x as fast", first.div_duration_f64(*second)),
        ]
    }));
    print_table(&rows)
}

/// JSON has no infinity, so such an error is `null`.
fn deviation_json(own: &Deviation) -> Value {
    json!({
        "name": own.name.as_str(),
        "error": own.error,
        "max_difference": own.max_difference,
        "cosine": own.cosine,
        "top1_agreement": own.top1_agreement,
        "same_shape": own.same_shape,
    })
}

pub fn to_json(comparison: Option<&Comparison>, sizes: [u64; 2], titles: [&str; 2]) -> Value {
    let side = |side: usize| json!({"bytes": sizes[side], "run_ms": comparison.map(|own| own.times[side].as_secs_f64() * 1e3)});
    json!({
        "error": comparison.map(|own| own.error),
        "runs": comparison.map_or(0, |own| own.runs),
        "outputs": Value::from_iter(comparison.iter().flat_map(|own| &own.outputs).map(deviation_json)),
        titles[0]: side(0),
        titles[1]: side(1),
    })
}
