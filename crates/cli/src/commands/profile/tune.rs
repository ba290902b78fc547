//! `sardonyx tune`.

use std::path::PathBuf;

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish};
use sardonyx::profile::{Tuned, Tuner};
use sardonyx::{Executor, Result, SessionOptions};
use sardonyx_ir::error;
use serde_json::{Map, json};

use crate::arguments::{DimArguments, InputArguments};
use crate::feed::Feed;
use crate::report::{print, print_json};

/// Find the block sizes and parallel thresholds that suit this machine, and store them
#[derive(Args)]
#[command(after_help = "Run it while the machine is otherwise idle. Tuning never changes a result.

Examples:
  sardonyx tune
  sardonyx tune model.onnx -d batch_size=8 --threads 4")]
pub struct Tune {
    /// The ONNX file to tune for [default: a mix of matrix products]
    model: Option<PathBuf>,
    /// The thread count to tune for [default: as many as the process may use]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    #[command(flatten)]
    inputs: InputArguments,
    #[command(flatten)]
    dims: DimArguments,
    /// The tuning file [default: $SARDONYX_TUNING, or sardonyx/tuning.json in the cache folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Tune {
    pub fn execute(self) -> Result<()> {
        let path = self.output.or_else(Tuned::default_path);
        let path =
            path.ok_or_else(|| error!(InvalidInput, "there is no tuning file to write: name one with -o"))?;
        let executor = Executor::new(self.threads.map_or(0, usize::from));
        let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
        let advance = |done: usize, total: usize| {
            bar.set_length(total as u64);
            bar.set_position(done as u64);
        };
        let tuner = Tuner::new().progress(&advance);
        let tuned = match self.model {
            None => tuner.tune_kernels(&executor)?,
            Some(model) => {
                let session = SessionOptions::new().executor(&executor).load(model)?;
                let mut feed = Feed::read(&session, &self.inputs.inputs)?;
                feed.make_up_the_rest(&session, &self.dims.dims)?;
                tuner.tune_model(&session, feed.values())?
            }
        };
        drop(bar);
        tuned.save(&path)?;
        if self.json {
            let settings = tuned.settings().into_iter();
            let settings = settings
                .map(|(name, default, best)| (name.into(), json!({"default": default, "best": best})));
            return print_json(&json!({
                "file": path.to_string_lossy(),
                "threads": tuned.threads,
                "speedup": tuned.speedup,
                "settings": Map::from_iter(settings),
            }));
        }
        for (name, default, best) in tuned.settings() {
            let remark =
                if best == default { "the default".to_owned() } else { format!("instead of {default}") };
            print(format_args!("{name:<18} {best:>8}  {remark}"))?;
        }
        let (speedup, threads) = (tuned.speedup, tuned.threads);
        print(format_args!(
            "{speedup:.2} times the speed of the defaults; stored for --threads {threads} in {}",
            path.display()
        ))
    }
}
