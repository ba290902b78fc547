//! Measuring how fast this machine can compute and read.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use sardonyx_cpu::{Executor, Processor};
use sardonyx_ir::Result;
use sardonyx_kernels::{Epilogue, Gemm, Matrix, Reduce, Reduction, RowsMut};
use sardonyx_target::Target;
use sardonyx_tensor::try_filled;
use serde::Serialize;

use super::NodeProfile;

/// The best rates that a number of threads have been measured to reach in this process.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Ceilings {
    /// Billions of `f32` operations a second, in a matrix product that stays in cache.
    pub gflops: f64,
    /// Gigabytes a second read from the second-level cache.
    pub cache_gbps: f64,
    /// Gigabytes a second read from a buffer of 64 MiB.
    pub memory_gbps: f64,
    /// The most data that is taken to stay in cache.
    pub cache_bytes: u64,
}

/// The best rate, per nanosecond, of several tries at `work` on each of the executor's threads.
fn best_rate(executor: &Executor, amount: usize, work: &(dyn Fn(usize) + Sync)) -> f64 {
    let (start, mut best, mut tries) = (Instant::now(), Duration::MAX, 0);
    while tries < 3 || start.elapsed() < Duration::from_millis(20) {
        let begun = Instant::now();
        executor.parallel_for("ceiling", executor.threads(), 1, |threads| threads.for_each(work));
        (best, tries) = (best.min(begun.elapsed()), tries + 1);
    }
    (amount * executor.threads()) as f64 / best.as_nanos().max(1) as f64
}

fn arithmetic_rate(executor: &Executor) -> Result<f64> {
    let (rows, depth, columns, repeats) = (48, 256, 64, 64);
    let (gemm, serial, values) =
        (Gemm::select(&Target::host(1)), Executor::serial(), vec![0.5; depth * columns]);
    let right = gemm.pack(serial, Matrix::new(&vec![0.1; depth * columns], depth, columns))?;
    Ok(best_rate(executor, 2 * rows * depth * columns * repeats, &|_| {
        let (left, mut output) =
            (Matrix::new(&values[..rows * depth], rows, depth), vec![0.0; rows * columns]);
        for _ in 0..repeats {
            gemm.multiply_packed(
                serial,
                left,
                &right,
                RowsMut::new(&mut output, columns),
                &Epilogue::default(),
            );
            black_box(&output);
        }
    }))
}

fn reading_rate(executor: &Executor, bytes_per_thread: usize, repeats: usize) -> Result<f64> {
    let len = bytes_per_thread / 4;
    let values = try_filled(1.0, len * executor.threads())?;
    Ok(best_rate(executor, 4 * len * repeats, &|thread| {
        for _ in 0..repeats {
            let (own, mut sum) = (&values[thread * len..][..len], [0.0]);
            Reduce::select(&Target::host(1)).reduce(
                Executor::serial(),
                Reduction::Sum,
                [1, len, 1],
                own,
                &mut sum,
            );
            black_box(sum);
        }
    }))
}

impl Ceilings {
    pub(super) fn measure(executor: &Executor) -> Result<Self> {
        static MEASURED: Mutex<BTreeMap<usize, Ceilings>> = Mutex::new(BTreeMap::new());
        let (mut measured, threads) =
            (MEASURED.lock().unwrap_or_else(PoisonError::into_inner), executor.threads());
        if let Some(known) = measured.get_mut(&threads) {
            // One sample may have been taken while a core was asleep or busy.
            known.gflops = known.gflops.max(arithmetic_rate(executor)?);
            return Ok(*known);
        }
        let (processor, gflops) = (Processor::current(), arithmetic_rate(executor)?);
        let l2_bytes = processor.l2_bytes.unwrap_or(256 << 10);
        let ceilings = Self {
            gflops,
            cache_gbps: reading_rate(executor, l2_bytes.min(1 << 20) / 2, 64)?,
            memory_gbps: reading_rate(executor, (64 << 20) / threads, 1)?,
            cache_bytes: (l2_bytes * threads + processor.l3_bytes.unwrap_or(0) / 2).min(32 << 20) as u64,
        };
        measured.insert(threads, ceilings);
        Ok(ceilings)
    }

    /// These ceilings, or the rate of a plain `f32` product among `nodes` if that is higher.
    pub(super) fn raised_by(self, nodes: &[NodeProfile]) -> Self {
        let is_plain = |node: &&NodeProfile| {
            matches!(node.operator.as_str(), "MatMul" | "MatMuls")
                && node.inputs.iter().all(|input| input.dtype == "float32")
        };
        let rates = nodes.iter().filter(is_plain).filter(|node| node.time_ns > 0);
        let rates = rates.filter_map(|node| Some(node.operations? as f64 / node.time_ns as f64));
        Self { gflops: rates.fold(self.gflops, f64::max), ..self }
    }

    /// Weights stay in cache only if all those of the model do; other tensors if those of one call do.
    pub(super) fn ideal_time_ns(&self, node: &NodeProfile, model_weight_bytes: u64) -> u64 {
        let rate = |bytes| if bytes <= self.cache_bytes { self.cache_gbps } else { self.memory_gbps };
        let weights = (node.weight_bytes * node.calls).min(node.bytes);
        let others = node.bytes - weights;
        let moving =
            weights as f64 / rate(model_weight_bytes) + others as f64 / rate(others / node.calls.max(1));
        moving.max(node.operations.unwrap_or(0) as f64 / self.gflops) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_product_raises_the_ceiling() {
        let raised = |operator: &str, operations| {
            let node =
                NodeProfile { operator: operator.into(), time_ns: 10, operations, ..Default::default() };
            Ceilings { gflops: 100.0, ..Ceilings::default() }.raised_by(&[node]).gflops
        };
        assert_eq!([raised("MatMul", Some(1380)), raised("MatMul", Some(500))], [138.0, 100.0]);
        assert_eq!(raised("Conv", Some(1380)), 100.0);
    }

    #[test]
    fn the_slower_of_arithmetic_and_memory_sets_the_ideal_time() {
        let ceilings = Ceilings { gflops: 100.0, cache_gbps: 50.0, memory_gbps: 10.0, cache_bytes: 2000 };
        let node = NodeProfile { calls: 2, bytes: 3000, weight_bytes: 1000, ..NodeProfile::default() };
        assert_eq!([1000, 9000].map(|all| ceilings.ideal_time_ns(&node, all)), [60, 220]);
        assert_eq!(ceilings.ideal_time_ns(&NodeProfile { operations: Some(50_000), ..node }, 9000), 500);
    }
}
