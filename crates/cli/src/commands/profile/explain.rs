//! `sardonyx profile`.

use std::path::PathBuf;

use clap::Args;
use sardonyx::Result;
use sardonyx::profile::ProfileOptions;

use crate::arguments::{DimArguments, InputArguments, SessionArguments};
use crate::feed::Feed;
use crate::report::{print_lines, spinner, write_file};

/// Show where the time of a run goes, and why
#[derive(Args)]
#[command(after_help = "Inputs that are not given are made up: random floats, and ones for other types.

Examples:
  sardonyx profile model.onnx -d batch_size=8 -d sequence_length=128
  sardonyx profile model.onnx -i inputs.npz --html profile.html")]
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
        let profile = session.profile_with(feed.0.iter().map(|(name, x)| (name.as_str(), x)), &options)?;
        drop(measuring);
        self.trace.iter().try_for_each(|path| write_file(path, profile.to_trace().as_bytes()))?;
        self.html.iter().try_for_each(|path| write_file(path, profile.to_html().as_bytes()))?;
        if self.json {
            return super::print_json_text(&profile.to_json());
        }
        print_lines(format_args!("{profile:.*}", usize::from(self.top)))
    }
}
