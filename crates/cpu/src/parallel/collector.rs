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
    slots: Box<[UnsafeCell<Option<RegionEvent>>]>,
    /// Counts on past the capacity, by the number of events dropped.
    reserved: AtomicUsize,
    origin: Instant,
}

// SAFETY: a slot is written only by the thread that reserved it, and read only through `&mut Slots`.
unsafe impl Sync for Slots {}

impl Collector {
    /// Allocates room for `capacity` events.
    pub fn new(capacity: usize) -> Self {
        let slots = (0..capacity).map(|_| UnsafeCell::new(None)).collect();
        Self(Arc::new(Slots { slots, reserved: AtomicUsize::new(0), origin: Instant::now() }))
    }

    /// The number of events that fit.
    pub fn capacity(&self) -> usize {
        self.0.slots.len()
    }

    /// When the collector was made.
    pub fn origin(&self) -> Instant {
        self.0.origin
    }

    /// The number of events that did not fit.
    pub fn dropped_events(&self) -> usize {
        self.0.reserved.load(Relaxed).saturating_sub(self.capacity())
    }

    /// The events, in the order in which their regions ended.
    ///
    /// # Panics
    /// If a [`CollectorScope`] was leaked or dropped out of order, which leaves the collector installed.
    pub fn events(&mut self) -> Vec<RegionEvent> {
        let Slots { slots, reserved, .. } = self.exclusive();
        // SAFETY: we have the slots exclusively, so nobody writes.
        let read = |slot: &UnsafeCell<_>| slot.with(|event| unsafe { *event });
        slots.iter().take(reserved.load(Relaxed)).filter_map(read).collect()
    }

    /// Forgets the events and the count of dropped ones. It panics when [`Self::events`] does.
    pub fn clear(&mut self) {
        self.exclusive().reserved.store(0, Relaxed);
    }

    /// Records the calling thread's regions, and those nested in them, until the guard is dropped.
    pub fn install(&self) -> CollectorScope<'_> {
        let (previous, node) =
            Ambient::with(|ambient| (ambient.collector.replace(self.share()), ambient.node.take()));
        CollectorScope { previous, node, borrow: PhantomData }
    }

    /// Calls `inspect` with the collector that is installed on this thread.
    pub fn with_current<R>(inspect: impl FnOnce(Option<&Self>) -> R) -> R {
        inspect(Ambient::current().collector.as_ref())
    }

    /// Sets the node to which this thread's next regions belong, and returns the previous one.
    pub fn set_node(node: Option<u32>) -> Option<u32> {
        Ambient::with(|ambient| mem::replace(&mut ambient.node, node))
    }

    fn exclusive(&mut self) -> &mut Slots {
        Arc::get_mut(&mut self.0).expect("the collector is still installed on some thread")
    }

    /// Another handle to the same slots. None may outlive the scope that it was made for.
    pub(super) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    pub(super) fn now_ns(&self) -> u64 {
        self.0.origin.elapsed().as_nanos() as u64
    }

    pub(super) fn record(&self, event: RegionEvent) {
        if let Some(slot) = self.0.slots.get(self.0.reserved.fetch_add(1, Relaxed)) {
            // SAFETY: the counter gave this index to us alone, and readers need `&mut Slots`.
            slot.with_mut(|slot| unsafe { *slot = Some(event) });
        }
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
        Ambient::with(|ambient| (ambient.collector, ambient.node) = (self.previous.take(), self.node));
    }
}
