//! The registry of kernels: their names, attributes and counters, and which of them are chosen here.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use sardonyx_cpu::Selector;

use crate::InstructionSet;

/// What a kernel is made for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// The instructions that it uses.
    pub instruction_set: InstructionSet,
    /// The element types that it takes; empty if it does not say.
    pub types: &'static [&'static str],
    /// The rows and columns that it keeps in registers, if it is tiled.
    pub tile: Option<(usize, usize)>,
    /// Whether it uses the calling threads' scratch memory.
    pub scratch: bool,
    /// The processors that it runs on.
    pub selector: Selector,
}

impl Attributes {
    /// Attributes with these fields, in their order.
    #[doc(hidden)]
    pub fn new(
        instruction_set: InstructionSet,
        types: &'static [&'static str],
        tile: Option<(usize, usize)>,
        scratch: bool,
        selector: Selector,
    ) -> Self {
        Self { instruction_set, types, tile, scratch, selector }
    }
}

/// How much a kernel has run while counting was on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// The number of calls.
    pub launches: u64,
    /// The work of those calls, in the caller's units.
    pub work_items: u64,
    /// Their wall time.
    pub time: Duration,
}

struct Entry {
    name: String,
    attributes: Attributes,
    chosen: bool,
    launches: AtomicU64,
    work_items: AtomicU64,
    nanoseconds: AtomicU64,
}

/// Entries are never moved or removed. The list has no lock, on which a forked child could hang.
static ENTRIES: boxcar::Vec<Entry> = boxcar::Vec::new();

/// A function that enters a family of kernels in the registry, unless that is done. A family does so when it is
/// first used, and submits this so that a listing has it too.
pub struct Registration(pub fn());

inventory::collect!(Registration);

static COUNTING: LazyLock<AtomicBool> = LazyLock::new(|| {
    let asked = std::env::var_os("SARDONYX_PROFILE").is_some_and(|value| !value.is_empty());
    AtomicBool::new(cfg!(debug_assertions) || asked)
});

/// Whether launches are counted: in debug builds, when `SARDONYX_PROFILE` is not empty, or on request.
#[inline]
pub fn counting() -> bool {
    COUNTING.load(Relaxed)
}

/// Turns counting on or off for the whole process.
pub fn set_counting(on: bool) {
    COUNTING.store(on, Relaxed);
}

/// An entry of the registry. Ids are sequential, from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KernelId(u32);

impl KernelId {
    /// Appends an entry, even if another has the same name.
    pub fn register(name: &str, attributes: Attributes, chosen: bool) -> Self {
        let [launches, work_items, nanoseconds] = Default::default();
        Self(ENTRIES.push(Entry {
            name: name.to_owned(),
            attributes,
            chosen,
            launches,
            work_items,
            nanoseconds,
        }) as u32)
    }

    /// The entry of a plain scalar kernel that lives in another crate, registered once per name.
    pub fn portable(name: &str) -> Self {
        let find =
            || ENTRIES.iter().find(|(_, entry)| entry.name == name && entry.attributes.types.is_empty());
        if let Some((index, _)) = find() {
            return Self(index as u32);
        }
        let own = Self::register(
            name,
            Attributes::new(InstructionSet::Portable, &[], None, false, Selector::any()),
            true,
        );
        // Another thread may have registered it just before.
        find().map_or(own, |(index, _)| Self(index as u32))
    }

    /// The number of entries, which include all the vector kernels.
    pub fn count() -> usize {
        Self::all().count()
    }

    /// Every entry, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        inventory::iter::<Registration>.into_iter().for_each(|registration| registration.0());
        Vec::from_iter(ENTRIES.iter().map(|(index, _)| Self(index as u32))).into_iter()
    }

    /// The entry at a position, if there is one.
    pub fn from_index(index: usize) -> Option<Self> {
        Self::all().find(|kernel| kernel.index() == index)
    }

    /// The position in the registry.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    fn entry(self) -> &'static Entry {
        &ENTRIES[self.index()]
    }

    /// The name, such as `f32_gemm_6x16_avx2`.
    pub fn name(self) -> &'static str {
        &self.entry().name
    }

    /// What the kernel is made for.
    pub fn attributes(self) -> &'static Attributes {
        &self.entry().attributes
    }

    /// Whether this is the kernel of its family that runs on this processor.
    pub fn is_chosen(self) -> bool {
        self.entry().chosen
    }

    /// Counts one launch, if counting is on.
    pub fn record(self, work_items: u64, time: Duration) {
        if counting() {
            let entry = self.entry();
            entry.launches.fetch_add(1, Relaxed);
            entry.work_items.fetch_add(work_items, Relaxed);
            entry.nanoseconds.fetch_add(time.as_nanos() as u64, Relaxed);
        }
    }

    /// The totals of what has been recorded.
    pub fn counters(self) -> Counters {
        let entry = self.entry();
        Counters {
            launches: entry.launches.load(Relaxed),
            work_items: entry.work_items.load(Relaxed),
            time: Duration::from_nanos(entry.nanoseconds.load(Relaxed)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_portable_entries_are_shared_by_name() {
        let first = KernelId::portable("example");
        assert_eq!(KernelId::portable("example"), first);
        let second = KernelId::register("example", first.attributes().clone(), false);
        assert!(second > first);
        assert_eq!(KernelId::from_index(second.index()).map(KernelId::name), Some("example"));
        assert_eq!(KernelId::from_index(usize::MAX), None);
    }

    #[test]
    fn launches_count_only_while_counting() {
        let id = KernelId::portable("counted");
        for on in [true, false, true] {
            set_counting(on);
            id.record(5, Duration::from_nanos(7));
        }
        let counters = id.counters();
        assert_eq!(
            (counters.launches, counters.work_items, counters.time),
            (2, 10, Duration::from_nanos(14))
        );
    }
}
