//! The registry of kernels: their names, attributes and counters, and which of them are chosen here.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, PoisonError, RwLock};
use std::time::Duration;

use sardonyx_cpu::Selector;

use crate::isa::{InstructionSet, Isa};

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

/// Entries are never removed, so they are leaked and can be lent for ever.
static ENTRIES: RwLock<Vec<&'static Entry>> = RwLock::new(Vec::new());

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
        Self::push(&mut ENTRIES.write().unwrap_or_else(PoisonError::into_inner), name, attributes, chosen)
    }

    /// The entry of a plain scalar kernel that lives in another crate, registered once per name.
    pub fn portable(name: &str) -> Self {
        let mut entries = ENTRIES.write().unwrap_or_else(PoisonError::into_inner);
        match entries.iter().position(|entry| entry.name == name && entry.attributes.types.is_empty()) {
            Some(index) => Self(index as u32),
            None => {
                let (instruction_set, selector) = (InstructionSet::Portable, Selector::any());
                let attributes =
                    Attributes { instruction_set, types: &[], tile: None, scratch: false, selector };
                Self::push(&mut entries, name, attributes, true)
            }
        }
    }

    fn push(entries: &mut Vec<&'static Entry>, name: &str, attributes: Attributes, chosen: bool) -> Self {
        let [launches, work_items, nanoseconds] = Default::default();
        let entry = Entry { name: name.to_owned(), attributes, chosen, launches, work_items, nanoseconds };
        entries.push(Box::leak(Box::new(entry)));
        Self(entries.len() as u32 - 1)
    }

    /// The number of entries, which include all of this crate's kernels.
    pub fn count() -> usize {
        crate::register_all();
        ENTRIES.read().unwrap_or_else(PoisonError::into_inner).len()
    }

    /// Every entry, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::count() as u32).map(Self)
    }

    /// The entry at a position, if there is one.
    pub fn from_index(index: usize) -> Option<Self> {
        (index < Self::count()).then_some(Self(index as u32))
    }

    /// The position in the registry.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    fn entry(self) -> &'static Entry {
        ENTRIES.read().unwrap_or_else(PoisonError::into_inner)[self.index()]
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

/// One source, compiled for every instruction set.
pub(crate) struct Family {
    pub name: &'static str,
    pub types: &'static [&'static str],
    /// The rows of the register tile, and its width in vectors.
    pub tile: Option<fn(InstructionSet) -> (usize, usize)>,
    pub scratch: bool,
    /// The extended sets that it has members for, besides the usual ones.
    pub extensions: &'static [InstructionSet],
    /// Runs the kernel on a small fixed problem.
    pub probe: fn(Isa) -> Vec<f32>,
}

impl Family {
    /// The sets of its members in this build, the portable one first.
    pub fn sets(&self) -> impl Iterator<Item = InstructionSet> {
        let extensions = self.extensions.iter().filter(|set| InstructionSet::COMPILED.contains(&set.base()));
        InstructionSet::COMPILED.iter().chain(extensions).copied()
    }

    /// Registers every member, and returns those that run here with the chosen one first.
    pub fn register(&self) -> Vec<(Isa, KernelId)> {
        let mut usable: Vec<_> = self.sets().filter_map(Isa::detect).collect();
        let portable = usable[0];
        // No emulator runs AVX-512, so these kernels must earn trust where they are used.
        usable.retain(|&isa| isa.set().base() != InstructionSet::Avx512 || self.agree(isa, portable));
        usable.sort_by_key(|isa| std::cmp::Reverse(isa.set().selector().specificity()));
        let mut members = Vec::new();
        for set in self.sets() {
            let tile = self.tile.map(|tile| tile(set)).map(|(rows, vectors)| (rows, vectors * set.lanes()));
            let shape = tile.map_or(String::new(), |(rows, columns)| format!("_{rows}x{columns}"));
            let (types, scratch, selector) = (self.types, self.scratch, set.selector());
            let attributes = Attributes { instruction_set: set, types, tile, scratch, selector };
            let name = format!("{}{shape}_{}", self.name, set.name());
            members.push((set, KernelId::register(&name, attributes, set == usable[0].set())));
        }
        let with_id =
            |isa: Isa| members.iter().find(|member| member.0 == isa.set()).map(|member| (isa, member.1));
        usable.into_iter().filter_map(with_id).collect()
    }

    pub fn agree(&self, isa: Isa, reference: Isa) -> bool {
        let (ours, theirs) = ((self.probe)(isa), (self.probe)(reference));
        ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() <= 1e-4 * (1.0 + b.abs()))
    }
}

/// Fixed, irregular values between −1 and 1, for probes.
pub(crate) fn probe_values(len: usize) -> Vec<f32> {
    (1..=len as u32).map(|i| i.wrapping_mul(i ^ 0x9e37_79b9) as i32 as f32 / i32::MAX as f32).collect()
}

/// Declares the handle of a family of kernels. The type must have a method `probe(self) -> Vec<f32>`.
macro_rules! kernel {
    ($(#[$doc:meta])* $handle:ident: $name:literal, $types:expr, tile: $tile:expr, scratch: $scratch:literal
        $(, also: $($extension:ident)+)?) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $handle {
            pub(crate) isa: $crate::isa::Isa,
        }

        impl $handle {
            pub(crate) const FAMILY: $crate::registry::Family = $crate::registry::Family {
                name: $name,
                types: &$types,
                tile: $tile,
                scratch: $scratch,
                extensions: &[$($($crate::InstructionSet::$extension),+)?],
                probe: |isa| Self { isa }.probe(),
            };

            fn members() -> &'static [($crate::isa::Isa, $crate::KernelId)] {
                static MEMBERS: std::sync::OnceLock<Vec<($crate::isa::Isa, $crate::KernelId)>> =
                    std::sync::OnceLock::new();
                MEMBERS.get_or_init(|| Self::FAMILY.register())
            }

            /// The best kernel for this processor.
            pub fn select() -> Self {
                Self { isa: Self::members()[0].0 }
            }

            /// Every kernel that this processor can run, the best first.
            pub fn supported() -> impl Iterator<Item = Self> {
                Self::members().iter().map(|&(isa, _)| Self { isa })
            }

            /// Its entry in the registry.
            pub fn id(self) -> $crate::KernelId {
                let member = Self::members().iter().find(|member| member.0 == self.isa);
                member.expect("handles are made from members").1
            }
        }
    };
}
pub(crate) use kernel;
