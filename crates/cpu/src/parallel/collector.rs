//! Records parallel regions, for the profiler.

use std::{fmt, marker::PhantomData, mem, panic::Location, time::Instant};

use serde::{Serialize, Serializer};

use super::{
    ambient::Ambient,
    sync::{
        Arc, UnsafeCell,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// One call of [`Executor::parallel_for`](super::Executor::parallel_for).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RegionEvent {
    /// What the caller named the region.
    pub label: &'static str,
    /// The caller's source position.
    #[serde(serialize_with = "as_text")]
    pub location: &'static Location<'static>,
    /// The length of the range that was divided.
    pub total_iterations: usize,
    /// The fewest iterations worth handing to a thread.
    pub grain_size: usize,
    /// The executor's thread count.
    pub requested_threads: usize,
    /// The threads that were offered work.
    pub admitted_threads: usize,
    /// The threads that really did work.
    pub observed_threads: usize,
    /// When the region began, counted from [`Collector::origin`].
    pub start_ns: u64,
    /// How long the caller spent in the region.
    pub wall_time_ns: u64,
    /// The executor's [`instance_id`](super::Executor::instance_id).
    pub executor_instance_id: u64,
    /// Whether the region ran on one thread because it was inside another.
    pub nested_inline: bool,
    /// What was last given to [`Collector::set_node`].
    pub node: Option<u32>,
}

/// The time that one thread spent working on a region that was divided among several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ThreadSpan {
    /// The thread's number in its region. The caller is zero.
    pub thread: usize,
    /// When it began, counted from [`Collector::origin`].
    pub start_ns: u64,
    /// How long it worked.
    pub wall_time_ns: u64,
    /// The node of its region.
    pub node: Option<u32>,
}

fn as_text<S: Serializer>(location: &&Location, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(location)
}

/// A fixed number of slots for [`RegionEvent`]s, which writers fill without locking or allocating.
///
/// Installing borrows the collector and reading needs it exclusively, so the two cannot overlap:
///
/// ```compile_fail,E0502
/// let mut collector = sardonyx_cpu::Collector::new(8);
/// let scope = collector.install();
/// collector.events();
/// drop(scope);
/// ```
pub struct Collector(Arc<Slots>);

struct Slots {
    regions: Log<RegionEvent>,
    spans: Option<Log<ThreadSpan>>,
    origin: Instant,
}

struct Log<T> {
    slots: Box<[UnsafeCell<Option<T>>]>,
    /// Counts on past the capacity, by the number of events dropped.
    reserved: AtomicUsize,
}

// SAFETY: a slot is written only by the thread that reserved it, and read only through `&mut Log`.
unsafe impl<T: Send> Sync for Log<T> {}

impl<T: Copy> Log<T> {
    fn new(capacity: usize) -> Self {
        Self { slots: (0..capacity).map(|_| UnsafeCell::new(None)).collect(), reserved: AtomicUsize::new(0) }
    }

    fn push(&self, event: T) {
        let index = self.reserved.fetch_add(1, Relaxed);
        // A later event would otherwise wait for its slot, within the time that is being measured.
        self.slots.get(index + 2).into_iter().for_each(crate::prefetch_all);
        if let Some(slot) = self.slots.get(index) {
            // SAFETY: the counter gave this index to us alone, and readers need `&mut Log`.
            slot.with_mut(|slot| unsafe { *slot = Some(event) });
        }
    }

    fn dropped(&self) -> usize {
        self.reserved.load(Relaxed).saturating_sub(self.slots.len())
    }

    fn read(&mut self) -> Vec<T> {
        // SAFETY: we have the slots exclusively, so nobody writes.
        let read = |slot: &UnsafeCell<_>| slot.with(|event| unsafe { *event });
        self.slots.iter().take(self.reserved.load(Relaxed)).filter_map(read).collect()
    }
}

impl Collector {
    /// Allocates room for `capacity` events.
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Slots { regions: Log::new(capacity), spans: None, origin: Instant::now() }))
    }

    /// Like [`Self::new`], but also records up to `spans` [`ThreadSpan`]s.
    pub fn with_thread_spans(capacity: usize, spans: usize) -> Self {
        let (regions, spans) = (Log::new(capacity), Some(Log::new(spans)));
        Self(Arc::new(Slots { regions, spans, origin: Instant::now() }))
    }

    /// The number of events that fit.
    pub fn capacity(&self) -> usize {
        self.0.regions.slots.len()
    }

    /// When the collector was made.
    pub fn origin(&self) -> Instant {
        self.0.origin
    }

    /// The number of events and spans that did not fit.
    pub fn dropped_events(&self) -> usize {
        self.0.regions.dropped() + self.0.spans.as_ref().map_or(0, Log::dropped)
    }

    /// The events, in the order in which their regions ended.
    ///
    /// # Panics
    /// If a [`CollectorScope`] was leaked or dropped out of order, which leaves the collector installed.
    pub fn events(&mut self) -> Vec<RegionEvent> {
        self.exclusive().regions.read()
    }

    /// The spans, in the order in which they ended. It panics when [`Self::events`] does.
    pub fn thread_spans(&mut self) -> Vec<ThreadSpan> {
        self.exclusive().spans.as_mut().map_or_else(Vec::new, Log::read)
    }

    /// Forgets the events and the count of dropped ones. It panics when [`Self::events`] does.
    pub fn clear(&mut self) {
        let Slots { regions, spans, .. } = self.exclusive();
        regions.reserved.store(0, Relaxed);
        spans.iter().for_each(|spans| spans.reserved.store(0, Relaxed));
    }

    /// Records the calling thread's regions, and those nested in them, until the guard is dropped.
    pub fn install(&self) -> CollectorScope<'_> {
        let (previous, node) =
            Ambient::with(|ambient| (ambient.own_collector.replace(self.share()), ambient.node.take()));
        CollectorScope { previous, node, borrow: PhantomData }
    }

    /// Calls `inspect` with the collector that is installed on this thread.
    pub fn with_current<R>(inspect: impl FnOnce(Option<&Self>) -> R) -> R {
        inspect(Ambient::with(|ambient| ambient.collector().map(Self::share)).as_ref())
    }

    /// Sets the node to which this thread's next regions belong, and returns the previous one.
    pub fn set_node(node: Option<u32>) -> Option<u32> {
        Ambient::with(|ambient| mem::replace(&mut ambient.node, node))
    }

    fn exclusive(&mut self) -> &mut Slots {
        Arc::get_mut(&mut self.0).expect("the collector is still installed on some thread")
    }

    /// Another handle to the same slots. None may outlive the scope that it was made for.
    fn share(&self) -> Self {
        Self(self.0.clone())
    }

    pub(super) fn now_ns(&self) -> u64 {
        self.0.origin.elapsed().as_nanos() as u64
    }

    pub(super) fn record(&self, event: RegionEvent) {
        self.0.regions.push(event);
    }

    /// When a thread's span begins, if spans are recorded.
    pub(super) fn begin_span(&self) -> Option<u64> {
        self.0.spans.as_ref().map(|_| self.now_ns())
    }

    pub(super) fn end_span(&self, thread: usize, start_ns: u64, node: Option<u32>) {
        let span =
            ThreadSpan { thread, start_ns, wall_time_ns: self.now_ns().saturating_sub(start_ns), node };
        self.0.spans.iter().for_each(|spans| spans.push(span));
    }
}

/// Collectors are equal if they are the same one.
impl PartialEq for Collector {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collector").field("capacity", &self.capacity()).finish_non_exhaustive()
    }
}

/// Restores the thread's previous [`Collector`] and node when dropped.
#[derive(Debug)]
#[must_use = "the collector is uninstalled when the guard is dropped"]
pub struct CollectorScope<'a> {
    previous: Option<Collector>,
    node: Option<u32>,
    /// The pointer keeps the guard on its thread.
    borrow: PhantomData<(&'a Collector, *const ())>,
}

impl Drop for CollectorScope<'_> {
    fn drop(&mut self) {
        Ambient::with(|ambient| (ambient.own_collector, ambient.node) = (self.previous.take(), self.node));
    }
}
