//! The handle through which work is run in parallel.

use std::{fmt, ops::Range, panic::Location, sync::Arc};

use super::{
    Collector, RegionEvent,
    ambient::Ambient,
    board::{Attendance, Body},
    handle::{PoolHandle, new_id},
    share::MAX_CHUNKS,
};
use crate::processor::Allowance;

const MAX_THREADS: usize = 1024;
const ALONE: Attendance = Attendance { admitted: 1, observed: 1 };

/// Runs parallel regions on the calling thread and a pool of workers. Clones share the pool, and
/// dropping its last executor ends the workers.
///
/// Callers that use a pool at once divide its workers among them. If there are as many callers as threads, each
/// works alone, so sharing an executor never blocks. It uses fewer workers while other programs keep taking their
/// cores, and keeps working in the child of a `fork`.
#[derive(Clone)]
pub struct Executor {
    id: u64,
    threads: usize,
    pool: Option<Arc<PoolHandle>>,
}

impl Executor {
    /// An executor of `threads` threads (at most 1024), counting the caller, with a pool of its own. Zero means one
    /// for each physical core that the affinity mask and the cgroup quota allow.
    ///
    /// Workers start at the first region that can use them. If they cannot, it only costs speed.
    pub fn new(threads: usize) -> Self {
        Self::with_pool(threads, |allowance, threads| Arc::new(PoolHandle::new(threads, allowance.is_hybrid)))
    }

    /// Like [`Self::new`], but on the process's shared pool, of which it uses at most `threads` at a time.
    ///
    /// That pool has the default number of threads. Executors that ask for more share one of their own size.
    pub fn shared(threads: usize) -> Self {
        Self::with_pool(threads, |allowance, threads| {
            let size = allowance.threads.clamp(threads, MAX_THREADS);
            PoolHandle::shared(allowance, size, threads)
        })
    }

    fn with_pool(threads: usize, pool: impl FnOnce(Allowance, usize) -> Arc<PoolHandle>) -> Self {
        let pool = (threads != 1).then(Allowance::current).and_then(|allowance| {
            let threads = if threads == 0 { allowance.threads } else { threads }.min(MAX_THREADS);
            (threads > 1).then(|| (threads, pool(allowance, threads)))
        });
        match pool {
            Some((threads, pool)) => Self { id: pool.id, threads, pool: Some(pool) },
            None => Self { id: new_id(), threads: 1, pool: None },
        }
    }

    /// An executor for which work is divided as for `threads` threads, but which runs it all on the caller.
    #[doc(hidden)]
    pub fn simulated(threads: usize) -> Self {
        Self { id: new_id(), threads: threads.clamp(1, MAX_THREADS), pool: None }
    }

    /// The executor that runs everything on the calling thread.
    pub fn serial() -> &'static Self {
        static SERIAL: Executor = Executor { id: 0, threads: 1, pool: None };
        &SERIAL
    }

    /// The most threads that work on a region, counting the caller.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// How many of them a region would get now: fewer while the cores are contended or the pool has other callers.
    pub fn available_threads(&self) -> usize {
        self.pool.as_ref().map_or(1, |pool| pool.get().width(pool.limits(self.threads)))
    }

    /// Counts this thread as a caller of the pool for all of `run`, rather than for each region in it. The pool
    /// then leaves it a core between regions, and gives it the same workers in each.
    #[doc(hidden)]
    #[inline]
    pub fn as_caller<R>(&self, run: impl FnOnce() -> R) -> R {
        match &self.pool {
            Some(pool) => pool.get().visit(run),
            None => run(),
        }
    }

    /// A number that executors of one pool share and others do not. That of [`Self::serial`] is zero.
    pub fn instance_id(&self) -> u64 {
        self.id
    }

    /// Calls `body` on non-empty ranges that together cover `0..total` once, and waits for them all.
    ///
    /// `grain` is the fewest iterations worth handing to a thread. Each range starts at a multiple of
    /// it, and may be many grains long. How the ranges fall varies, so results must not depend on it.
    ///
    /// If `total <= grain`, this is a plain call of `body`, which may start parallel regions of its
    /// own. Otherwise regions inside `body` run inline, and a [`Cancel`](super::Cancel) token can cut
    /// the work short. A panic in `body` reaches the caller once the other threads have stopped.
    #[track_caller]
    #[inline]
    pub fn parallel_for(
        &self,
        label: &'static str,
        total: usize,
        grain: usize,
        body: impl Fn(Range<usize>) + Sync,
    ) {
        self.region(label, total, grain, &body);
    }

    /// Like [`Self::parallel_for`], over the units of `data`, which are `unit` elements long except
    /// perhaps the last. `grain` counts units. `body` gets the index of its first unit, and its units.
    ///
    /// # Panics
    /// If `unit` is zero and `data` is not empty.
    #[track_caller]
    #[inline]
    pub fn parallel_chunks<T: Send>(
        &self,
        label: &'static str,
        data: &mut [T],
        unit: usize,
        grain: usize,
        body: impl Fn(usize, &mut [T]) + Sync,
    ) {
        struct Base<T>(*mut T);
        // SAFETY: threads make only disjoint slices from the pointer, which amounts to sending them `T`s.
        unsafe impl<T: Send> Sync for Base<T> {}

        let len = data.len();
        if len == 0 {
            return;
        }
        let base = &Base(data.as_mut_ptr());
        self.region(label, len.div_ceil(unit), grain, &move |units| {
            let Range { start, end } = scale(units.clone(), unit, len);
            // SAFETY: the ranges of a region are disjoint and `scale` keeps them so and within `data`,
            // which is borrowed exclusively until the region has ended.
            body(units.start, unsafe { std::slice::from_raw_parts_mut(base.0.add(start), end - start) });
        });
    }

    #[track_caller]
    fn region(&self, label: &'static str, total: usize, grain: usize, body: Body) {
        if total == 0 {
            return;
        }
        let grain = grain.max(1);
        let start_ns = Ambient::with(|ambient| ambient.collector().map(Collector::now_ns));
        let attendance = if total <= grain {
            body(0..total);
            ALONE
        } else {
            Ambient::lend(|ambient| self.divide(total, grain, ambient, body))
        };
        let Some(start_ns) = start_ns else { return };
        let location = Location::caller();
        Ambient::with(|ambient| {
            let Some(collector) = ambient.collector() else { return };
            collector.record(RegionEvent {
                wall_time_ns: collector.now_ns().saturating_sub(start_ns),
                label,
                location,
                total_iterations: total,
                grain_size: grain,
                requested_threads: self.threads,
                admitted_threads: attendance.admitted,
                observed_threads: attendance.observed,
                start_ns,
                executor_instance_id: self.id,
                nested_inline: ambient.is_nested,
                node: ambient.node,
            })
        })
    }

    fn divide(&self, total: usize, grain: usize, ambient: &Ambient, body: Body) -> Attendance {
        let (mut chunk, mut chunks) = (grain, total.div_ceil(grain));
        if chunks > MAX_CHUNKS {
            chunk *= chunks.div_ceil(MAX_CHUNKS);
            chunks = total.div_ceil(chunk);
        }
        let cancel = ambient.cancel();
        let run = move |claimed: Range<usize>| match cancel {
            Some(cancel) => cancel.run_in_pieces(claimed, |piece| body(scale(piece, chunk, total))),
            None => body(scale(claimed, chunk, total)),
        };
        let pool = self.pool.as_ref().filter(|_| !ambient.is_nested);
        pool.and_then(|pool| pool.get().run(pool.limits(self.threads), chunks, ambient, &run)).unwrap_or_else(
            || {
                ambient.run_nested(|| run(0..chunks));
                ALONE
            },
        )
    }
}

/// The items in a range of groups of `size`, when there are `total` items.
#[inline]
fn scale(groups: Range<usize>, size: usize, total: usize) -> Range<usize> {
    groups.start * size..groups.end.saturating_mul(size).min(total)
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor").field("instance_id", &self.id).field("threads", &self.threads).finish()
    }
}
