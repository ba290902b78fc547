//! Forecasting a run on more threads than this machine may have.
//!
//! The model is planned for that many threads and run on one, which shows the pieces that each region offers and how
//! long they take. Sharing them out is then arithmetic.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use sardonyx_cpu::{Executor, Processor};
use sardonyx_ir::Result;
use sardonyx_ir::text::{harmless, time};
use sardonyx_tensor::ValueRef;
use serde::Serialize;

use super::{Ceilings, NodeProfile, Profile, ProfileOptions};
use crate::Session;

/// What it costs to hand a region one step down the pool's tree, of four branches, and to report back.
const STEP_NS: u64 = 500;

/// The gigabytes a second that a server's memory is taken to give each core when all are reading.
const ASSUMED_GBPS_PER_THREAD: f64 = 5.0;

/// How a run is expected to fare on some number of cores like this machine's. `Display` gives a screen of text.
///
/// The pieces of a region are taken to be equal, and data is taken to move between cores for nothing, so a real
/// machine will usually do somewhat worse.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ThreadForecast {
    /// The threads that it is for.
    pub threads: usize,
    /// The measured time of the nodes on one thread.
    pub one_thread_ns: u64,
    /// Their expected time.
    pub time_ns: u64,
    /// The gigabytes a second that memory gives all the threads together.
    pub memory_gbps: f64,
    /// Where that figure is from: `given`, `measured`, or `assumed` if this machine has fewer cores.
    pub memory_gbps_source: &'static str,
    /// The expected time by operator, those that lose the most first.
    pub operators: Vec<OperatorForecast>,
}

/// The expected time of the nodes that have one operator. It is the sum of five parts.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct OperatorForecast {
    /// The operator.
    pub name: String,
    /// What is left of the divided work if every thread takes an equal part.
    pub parallel_ns: u64,
    /// The work that is not divided at all.
    pub serial_ns: u64,
    /// What is lost because regions have too few pieces to keep every thread busy.
    pub idle_ns: u64,
    /// The cost of starting and ending regions.
    pub regions_ns: u64,
    /// What is lost to the bandwidth of memory.
    pub memory_ns: u64,
    /// The name of the node that loses the most.
    pub worst_node: String,
}

impl OperatorForecast {
    fn lost_ns(&self) -> u64 {
        self.serial_ns + self.idle_ns + self.regions_ns + self.memory_ns
    }

    fn time_ns(&self) -> u64 {
        self.parallel_ns + self.lost_ns()
    }

    /// The forecast for a node whose divided regions have these pieces and times, and which must wait `memory_ns` for
    /// its data.
    fn of(node: &NodeProfile, regions: &[(u64, u64)], threads: u64, memory_ns: u64) -> Self {
        let mut own = Self { name: node.operator.clone(), worst_node: node.name.clone(), ..Self::default() };
        own.serial_ns = node.time_ns.saturating_sub(regions.iter().map(|region| region.1).sum());
        for &(pieces, time_ns) in regions {
            let busiest =
                (u128::from(time_ns) * u128::from(pieces.div_ceil(threads)) / u128::from(pieces)) as u64;
            own.parallel_ns += time_ns / threads;
            own.idle_ns += busiest - time_ns / threads;
            own.regions_ns +=
                STEP_NS * u64::from(pieces.min(threads).next_power_of_two().ilog2().div_ceil(2));
        }
        // What one thread has been seen to read in some time, several can.
        own.memory_ns = memory_ns.min(node.time_ns).saturating_sub(own.time_ns());
        own
    }
}

impl ThreadForecast {
    /// From the profile of a run on one thread that was divided for `threads`.
    fn new(
        profile: &Profile,
        threads: usize,
        cache_bytes: u64,
        (memory_gbps, source): (f64, &'static str),
    ) -> Self {
        let mut regions = vec![Vec::new(); profile.nodes.len()];
        for region in profile.regions.iter().filter(|region| !region.nested_inline) {
            let pieces = region.total_iterations.div_ceil(region.grain_size) as u64;
            if let Some(own) =
                region.node.and_then(|node| regions.get_mut(node as usize)).filter(|_| pieces > 1)
            {
                own.push((pieces, region.wall_time_ns));
            }
        }
        // With memory as the only limit, the ideal time is the wait for what does not stay in cache.
        let memory = Ceilings { gflops: f64::INFINITY, cache_gbps: f64::INFINITY, memory_gbps, cache_bytes };
        let weight_bytes = profile.nodes.iter().map(|node| node.weight_bytes).sum();
        let forecast = |(node, regions): (&NodeProfile, Vec<_>)| {
            OperatorForecast::of(node, &regions, threads as u64, memory.ideal_time_ns(node, weight_bytes))
        };
        let mut nodes = Vec::from_iter(profile.nodes.iter().zip(regions).map(forecast));
        nodes.sort_by_key(|node| Reverse(node.lost_ns()));
        let mut operators = BTreeMap::<String, OperatorForecast>::new();
        for node in nodes {
            let add = |sum: &mut OperatorForecast| {
                sum.parallel_ns += node.parallel_ns;
                sum.serial_ns += node.serial_ns;
                sum.idle_ns += node.idle_ns;
                sum.regions_ns += node.regions_ns;
                sum.memory_ns += node.memory_ns;
            };
            operators.entry(node.name.clone()).and_modify(add).or_insert(node);
        }
        let mut operators = Vec::from_iter(operators.into_values());
        operators.sort_by_key(|operator| Reverse(operator.lost_ns()));
        Self {
            threads,
            one_thread_ns: profile.nodes.iter().map(|node| node.time_ns).sum(),
            time_ns: operators.iter().map(OperatorForecast::time_ns).sum(),
            memory_gbps,
            memory_gbps_source: source,
            operators,
        }
    }

    /// How many times faster than on one thread the run is expected to be.
    pub fn speedup(&self) -> f64 {
        self.one_thread_ns.max(1) as f64 / self.time_ns.max(1) as f64
    }

    /// The same if memory were no limit.
    pub fn speedup_without_memory(&self) -> f64 {
        let waiting: u64 = self.operators.iter().map(|operator| operator.memory_ns).sum();
        self.one_thread_ns.max(1) as f64 / self.time_ns.saturating_sub(waiting).max(1) as f64
    }
}

/// The precision is the most rows of the table.
impl Display for ThreadForecast {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { threads, memory_gbps, memory_gbps_source, .. } = self;
        let [one, all] = [self.one_thread_ns, self.time_ns].map(|ns| time(Duration::from_nanos(ns)));
        writeln!(
            f,
            "forecast for {threads} threads: {all}, {:.1}x faster than the {one} on one",
            self.speedup()
        )?;
        let unlimited = self.speedup_without_memory();
        writeln!(
            f,
            "memory gives {memory_gbps:.0} GB/s ({memory_gbps_source}); without that limit, {unlimited:.1}x"
        )?;
        write!(f, "\n{:<24}  parallel    serial      idle   regions    memory  worst node", "operator")?;
        for own in self.operators.iter().take(f.precision().unwrap_or(10)) {
            write!(f, "\n{:<24.24}", harmless(&own.name))?;
            for part in [own.parallel_ns, own.serial_ns, own.idle_ns, own.regions_ns, own.memory_ns] {
                write!(f, "{:>9.1}%", 100.0 * part as f64 / self.time_ns.max(1) as f64)?;
            }
            write!(f, "  {:.60}", harmless(&own.worst_node))?;
        }
        Ok(())
    }
}

impl Session {
    /// Forecasts a run on `threads` cores (at most 1024), whatever this machine and this session have.
    ///
    /// `memory_gbps` is the bandwidth of the machine in question. Without it, this machine's is measured, and if it
    /// has fewer cores, at least 5 GB/s for each thread is assumed.
    pub fn forecast_threads<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, impl Into<ValueRef<'a>>)>,
        threads: usize,
        memory_gbps: Option<f64>,
        options: &ProfileOptions,
    ) -> Result<ThreadForecast> {
        let inputs: Vec<_> = inputs.into_iter().map(|(name, value)| (name, value.into())).collect();
        let session = self.moved_to(Executor::simulated(threads))?;
        let (threads, cores) = (session.threads(), Executor::shared(0).threads());
        let memory = match memory_gbps {
            Some(given) => (given, "given"),
            None => match Ceilings::measure(&Executor::shared(threads.min(cores)))?.memory_gbps {
                measured if threads <= cores => (measured, "measured"),
                measured => (measured.max(ASSUMED_GBPS_PER_THREAD * threads as f64), "assumed"),
            },
        };
        let processor = Processor::current();
        let cache_bytes =
            processor.l2_bytes.unwrap_or(256 << 10) * threads + processor.l3_bytes.unwrap_or(0) / 2;
        // A region that was dropped would pass for serial work.
        let profile = session.median_run(&inputs, &options.clone().capacity(usize::MAX), 0)?;
        Ok(ThreadForecast::new(&profile, threads, cache_bytes as u64, memory))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_is_lost_to_serial_work_few_pieces_regions_and_memory() {
        let node = NodeProfile { time_ns: 330_000, ..NodeProfile::default() };
        let parts = |regions: &[(u64, u64)], memory_ns| {
            let own = OperatorForecast::of(&node, regions, 16, memory_ns);
            [own.parallel_ns, own.serial_ns, own.idle_ns, own.regions_ns, own.memory_ns]
        };
        assert_eq!(parts(&[], 0), [0, 330_000, 0, 0, 0]);
        assert_eq!(parts(&[(64, 320_000)], 0), [20_000, 10_000, 0, 1000, 0]);
        assert_eq!(parts(&[(4, 160_000), (20, 160_000)], 0), [20_000, 10_000, 30_000 + 6000, 1500, 0]);
        assert_eq!(parts(&[(64, 320_000)], 50_000), [20_000, 10_000, 0, 1000, 19_000]);
    }
}
