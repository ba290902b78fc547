//! `sardonyx bench`.

use std::time::{Duration, Instant};

use clap::Args;
use sardonyx::Result;
use serde_json::json;

use crate::arguments::{DimArguments, InputArguments, SessionArguments};
use crate::feed::Feed;
use crate::report::{bytes, print, print_json, print_lines, spinner, time};

/// Measure load time, latency and peak memory
#[derive(Args)]
#[command(after_help = "Inputs that are not given are made up: random floats, and ones for other types.

Examples:
  sardonyx bench model.onnx -d batch_size=8 -d sequence_length=128
  sardonyx bench model.onnx -i inputs.npz --threads 1 --json")]
pub struct Bench {
    #[command(flatten)]
    session: SessionArguments,
    #[command(flatten)]
    inputs: InputArguments,
    #[command(flatten)]
    dims: DimArguments,
    /// Time exactly this many runs [default: as many as fit in two seconds, and at least 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

const BUDGET: Duration = Duration::from_secs(2);
const LEAST_RUNS: usize = 5;
const PERCENTILES: [(&str, usize); 5] = [("min", 0), ("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)];

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
}

/// The most memory that the process has had resident, where the system tells.
fn peak_resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}

/// The least of the sorted `times` that `percent` of them do not exceed.
fn percentile(times: &[Duration], percent: usize) -> Duration {
    times[(times.len() * percent).div_ceil(100).saturating_sub(1)]
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let (session, load) = timed(|| self.session.load())?;
        let mut feed = Feed::read(&session, &self.inputs.inputs)?;
        feed.make_up_the_rest(&session, &self.dims.dims)?;
        let measuring = spinner("measuring");
        let run = || timed(|| feed.run(&session).map(drop)).map(|((), elapsed)| elapsed);
        let (first, start, mut times) = (run()?, Instant::now(), Vec::new());
        let is_enough = |count: usize| {
            self.runs.map_or(count >= LEAST_RUNS && start.elapsed() >= BUDGET, |runs| count >= runs as usize)
        };
        // The figures of very quick runs must not themselves become the peak memory.
        while !is_enough(times.len()) && (self.runs.is_some() || times.len() < 100_000) {
            times.push(run()?);
        }
        drop(measuring);
        times.sort_unstable();
        let (latency, peak) =
            (PERCENTILES.map(|(label, percent)| (label, percentile(&times, percent))), peak_resident_bytes());

        if self.json {
            let ms = |duration: Duration| duration.as_secs_f64() * 1e3;
            let inputs = feed
                .0
                .iter()
                .map(|(name, x)| json!({"name": name, "dtype": x.dtype().name(), "shape": x.shape()}));
            return print_json(&json!({
                "inputs": inputs.collect::<Vec<_>>(),
                "threads": session.threads(),
                "load_ms": ms(load),
                "first_run_ms": ms(first),
                "runs": times.len(),
                "latency_ms": serde_json::Map::from_iter(latency.map(|(label, value)| (label.into(), ms(value).into()))),
                "peak_memory_bytes": peak,
            }));
        }
        for (name, tensor) in &feed.0 {
            print(format_args!("input        {name}: {}{:?}", tensor.dtype(), tensor.shape()))?;
        }
        let latency = latency.map(|(label, value)| format!("{label} {}", time(value))).join(", ");
        print_lines(format_args!(
            "threads      {}\nload         {}\nfirst run    {}",
            session.threads(),
            time(load),
            time(first)
        ))?;
        print(format_args!("latency      {latency} ({} runs)", times.len()))?;
        print(format_args!("peak memory  {}", peak.map_or("unknown".to_owned(), bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_nearest_ranks() {
        let times: Vec<Duration> = (1..=10).map(Duration::from_secs).collect();
        assert_eq!(PERCENTILES.map(|(_, percent)| percentile(&times, percent).as_secs()), [1, 5, 9, 10, 10]);
    }
}
