//! `sardonyx bench`.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use clap::Args;
use sardonyx::{Optimization, Result, Session, SessionOptions};
use sardonyx_ir::error;
use serde_json::{Value, json};

use crate::arguments::{DimArguments, InputArguments};
use crate::feed::Feed;
use crate::report::{bytes, print, print_json, spinner, time};

/// Measure load time, latency, throughput and peak memory
#[derive(Args)]
#[command(after_help = "Inputs that are not given are made up: random floats, and ones for other types.

Examples:
  sardonyx bench model.onnx -d batch_size=8 -d sequence_length=128
  sardonyx bench model.onnx -i inputs.npz --threads 1,2,4,8
  sardonyx bench model.onnx -i inputs.npz --concurrency 4 --json")]
pub struct Bench {
    /// The ONNX file
    model: PathBuf,
    /// Threads for each run; several counts give a curve [default: one for each core that the process may use]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    threads: Vec<u16>,
    /// Callers that run the session at once, each starting a run as soon as its last one ends
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: u16,
    /// Run every node as it is written, with no fusion
    #[arg(long)]
    no_optimize: bool,
    #[command(flatten)]
    inputs: InputArguments,
    #[command(flatten)]
    dims: DimArguments,
    /// Time exactly this many runs in all [default: as many as fit in two seconds, and at least 5 for each caller]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

const BUDGET: Duration = Duration::from_secs(2);
const LEAST_RUNS: usize = 5;
/// The figures of very quick runs must not themselves become the peak memory.
const MOST_RUNS: usize = 100_000;
const PERCENTILES: [(&str, usize); 5] = [("min", 0), ("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)];

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
}

/// The least of the sorted `times` that `percent` of them do not exceed.
fn percentile(times: &[Duration], percent: usize) -> Duration {
    times[(times.len() * percent).div_ceil(100).saturating_sub(1)]
}

/// The figures for one number of threads.
struct Measurement {
    threads: usize,
    load: Duration,
    first_run: Duration,
    /// Sorted.
    times: Vec<Duration>,
    runs_per_second: f64,
}

impl Measurement {
    fn latency(&self) -> [(&'static str, Duration); 5] {
        PERCENTILES.map(|(label, percent)| (label, percentile(&self.times, percent)))
    }

    /// How many times faster than in `other` the median run is.
    fn speedup(&self, other: &Self) -> f64 {
        percentile(&other.times, 50).div_duration_f64(percentile(&self.times, 50))
    }

    fn to_json(&self) -> Value {
        let ms = |duration: Duration| duration.as_secs_f64() * 1e3;
        json!({
            "threads": self.threads,
            "load_ms": ms(self.load),
            "first_run_ms": ms(self.first_run),
            "runs": self.times.len(),
            "latency_ms": Value::from_iter(self.latency().map(|(label, value)| (label, ms(value)))),
            "runs_per_second": self.runs_per_second,
        })
    }
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let counts = if self.threads.is_empty() { &[0][..] } else { &self.threads };
        let (mut feed, mut curve) = (None, Vec::new());
        for &threads in counts {
            let (session, load) = timed(|| self.load(threads.into()))?;
            let feed = match &feed {
                Some(feed) => feed,
                None => feed.insert(self.feed(&session)?),
            };
            let _measuring = spinner("measuring");
            let run = || timed(|| feed.run(&session).map(drop)).map(|((), elapsed)| elapsed);
            let first_run = run()?;
            let (mut times, elapsed) = self.time_runs(&run)?;
            times.sort_unstable();
            let runs_per_second = times.len() as f64 / elapsed.as_secs_f64();
            curve.push(Measurement { threads: session.threads(), load, first_run, times, runs_per_second });
        }
        let feed = feed.expect("there is at least one count");
        if self.json { self.print_json(&feed, &curve) } else { self.print_text(&feed, &curve) }
    }

    fn load(&self, threads: usize) -> Result<Session> {
        let _loading = spinner("loading");
        let optimization = if self.no_optimize { Optimization::None } else { Optimization::All };
        SessionOptions::new().threads(threads).optimization(optimization).load(&self.model)
    }

    fn feed(&self, session: &Session) -> Result<Feed> {
        let mut feed = Feed::read(session, &self.inputs.inputs)?;
        feed.make_up_the_rest(session, &self.dims.dims)?;
        Ok(feed)
    }

    /// The time of each run by any caller, and that of them all.
    fn time_runs(&self, run: &(dyn Fn() -> Result<Duration> + Sync)) -> Result<(Vec<Duration>, Duration)> {
        let (callers, begun, start) =
            (usize::from(self.concurrency), AtomicUsize::new(0), OnceLock::<Instant>::new());
        let is_wanted = |index: usize| match self.runs {
            Some(runs) => index < runs as usize,
            None => index < LEAST_RUNS * callers || (index < MOST_RUNS && start.wait().elapsed() < BUDGET),
        };
        let call = || -> Result<Vec<Duration>> {
            start.wait();
            std::iter::from_fn(|| is_wanted(begun.fetch_add(1, Relaxed)).then(run)).collect()
        };
        thread::scope(|scope| {
            let (warming, all_warm) = mpsc::channel::<()>();
            let spawn = |_| {
                let warming = warming.clone();
                thread::Builder::new().spawn_scoped(scope, move || {
                    run()?;
                    drop(warming);
                    call()
                })
            };
            let others = Vec::from_iter((1..callers).map(spawn));
            drop(warming);
            // Nothing is sent: this returns when the last sender is dropped.
            let _ = all_warm.recv();
            let start = *start.get_or_init(Instant::now);
            let mut times = call()?;
            for other in others {
                let other =
                    other.map_err(|cause| error!(Limit, "cannot start {callers} callers: {cause}"))?;
                times.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            Ok((times, start.elapsed()))
        })
    }

    /// The figures of the first count stand at the top level, as they do when there is only one.
    fn print_json(&self, feed: &Feed, curve: &[Measurement]) -> Result<()> {
        let inputs = feed
            .0
            .iter()
            .map(|(name, x)| json!({"name": name, "dtype": x.dtype().name(), "shape": x.shape()}));
        let point = |own: &Measurement| {
            let mut point = own.to_json();
            point["speedup"] = own.speedup(&curve[0]).into();
            point
        };
        let mut report = curve[0].to_json();
        report["inputs"] = inputs.collect();
        report["concurrency"] = self.concurrency.into();
        report["peak_memory_bytes"] = sardonyx_cpu::peak_resident_bytes().into();
        report["curve"] = curve.iter().map(point).collect();
        print_json(&report)
    }

    fn print_text(&self, feed: &Feed, curve: &[Measurement]) -> Result<()> {
        for (name, tensor) in &feed.0 {
            print(format_args!("input        {name}: {}{:?}", tensor.dtype(), tensor.shape()))?;
        }
        if let [only] = curve {
            print(format_args!("threads      {}", only.threads))?;
        }
        if self.concurrency > 1 {
            print(format_args!("callers      {}", self.concurrency))?;
        }
        print(format_args!("load         {}", time(curve[0].load)))?;
        print(format_args!("first run    {}", time(curve[0].first_run)))?;
        if let [only] = curve {
            let latency = only.latency().map(|(label, value)| format!("{label} {}", time(value))).join(", ");
            print(format_args!("latency      {latency} ({} runs)", only.times.len()))?;
            if self.concurrency > 1 {
                print(format_args!("throughput   {:.1} runs/s", only.runs_per_second))?;
            }
        }
        print(format_args!(
            "peak memory  {}",
            sardonyx_cpu::peak_resident_bytes().map_or("unknown".to_owned(), bytes)
        ))?;
        if curve.len() > 1 {
            print("")?;
            print("threads        p50        p99      runs/s  speed-up")?;
            for own in curve {
                let [median, tail] = [50, 99].map(|percent| time(percentile(&own.times, percent)));
                let (threads, rate, speedup) = (own.threads, own.runs_per_second, own.speedup(&curve[0]));
                print(format_args!("{threads:>7} {median:>10} {tail:>10} {rate:>11.1} {speedup:>8.2}x"))?;
            }
        }
        Ok(())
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
