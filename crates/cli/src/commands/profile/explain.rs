//! `sardonyx profile`.

use std::path::PathBuf;

use clap::Args;
use sardonyx::Result;
use sardonyx::profile::ProfileOptions;
use serde_json::json;

use crate::arguments::{DimArguments, InputArguments, SessionArguments};
use crate::feed::Feed;
use crate::report::{print_json, print_lines, spinner, write_file};

/// Show where the time of a run goes, and why
#[derive(Args)]
#[command(after_help = "Inputs that are not given are made up: random floats, and ones for other types.

Examples:
  sardonyx profile model.onnx -d batch_size=8 -d sequence_length=128
  sardonyx profile model.onnx -i inputs.npz --html profile.html
  sardonyx profile model.onnx -i inputs.npz --forecast-threads 16")]
pub struct Profile {
    #[command(flatten)]
    session: SessionArguments,
    #[command(flatten)]
    inputs: InputArguments,
    #[command(flatten)]
    dims: DimArguments,
    /// Time this many runs, and show the median one
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// The most rows of each table
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: u16,
    /// The most calls, and the most parallel regions, to keep
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    capacity: usize,
    /// Write a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write a self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also forecast a run on this many cores, and name what holds it back
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    forecast_threads: Option<u16>,
    /// The memory bandwidth for that forecast [default: this machine's, or 5 for each thread if it has fewer cores]
    #[arg(long, value_name = "GB/S", requires = "forecast_threads", value_parser = clap::value_parser!(u16).range(1..))]
    forecast_bandwidth: Option<u16>,
    /// Print everything as JSON
    #[arg(long)]
    json: bool,
}

impl Profile {
    pub fn execute(self) -> Result<()> {
        let session = self.session.load()?;
        let mut feed = Feed::read(&session, &self.inputs.inputs)?;
        feed.make_up_the_rest(&session, &self.dims.dims)?;
        let measuring = spinner("measuring");
        let options = ProfileOptions::new().runs(self.runs.into()).capacity(self.capacity);
        let inputs = || feed.values();
        let profile = session.profile_with(inputs(), &options)?;
        let bandwidth = self.forecast_bandwidth.map(f64::from);
        let forecast = |threads: u16| session.forecast_threads(inputs(), threads.into(), bandwidth, &options);
        let forecast = self.forecast_threads.map(forecast).transpose()?;
        drop(measuring);
        self.trace.iter().try_for_each(|path| write_file(path, profile.to_trace().as_bytes()))?;
        self.html.iter().try_for_each(|path| write_file(path, profile.to_html().as_bytes()))?;
        if self.json {
            let mut report = super::parse_json(&profile.to_json())?;
            if let Some(forecast) = forecast {
                report["forecast"] = json!(forecast);
                report["forecast"]["speedup"] = forecast.speedup().into();
                report["forecast"]["speedup_without_memory"] = forecast.speedup_without_memory().into();
            }
            return print_json(&report);
        }
        let top = usize::from(self.top);
        print_lines(format_args!("{profile:.top$}"))?;
        forecast.iter().try_for_each(|forecast| print_lines(format_args!("\n{forecast:.top$}")))
    }
}
