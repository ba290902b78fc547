//! What a session's kernels are chosen and tuned for, and the registry that they are chosen from.
//!
//! This crate holds no kernel, so the crates that only name kernels are not rebuilt when one changes.
//!
//! It is internal to Sardonyx: depend on `sardonyx` instead.
#![warn(missing_docs)]

mod instruction_set;
mod registry;
mod tuning;

pub use instruction_set::InstructionSet;
pub use registry::{Attributes, Counters, KernelId, Registration, counting, set_counting};
use sardonyx_cpu::{Processor, Selector};
pub use tuning::Tuning;

/// The processor, thread count and tuning of one session. They decide which kernels it runs, and how those divide
/// their work.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    processor: &'static Processor,
    threads: usize,
    tuning: Tuning,
}

impl Target {
    /// This machine on so many threads, with the [default tuning](Tuning::current).
    pub fn host(threads: usize) -> Self {
        Self { processor: Processor::usable(), threads, tuning: Tuning::current() }
    }

    /// The same with another tuning, each of whose values is clamped to its useful range.
    pub fn with_tuning(self, tuning: Tuning) -> Self {
        Self { tuning: tuning.clamped(), ..self }
    }

    /// How kernels divide their work.
    pub fn tuning(&self) -> Tuning {
        self.tuning
    }

    /// All that the result of packing can depend on, besides the kernel that was chosen.
    pub fn identity(&self) -> impl std::hash::Hash + use<> {
        (self.processor.features.bits(), self.tuning)
    }

    /// The kernel with the most specific selector that matches; the first of several such.
    pub fn choose<T>(
        &self,
        kernels: impl DoubleEndedIterator<Item = T>,
        selector: impl Fn(&T) -> &Selector,
    ) -> Option<T> {
        let matching = kernels.filter(|kernel| selector(kernel).matches(self.processor, Some(self.threads)));
        matching.rev().max_by_key(|kernel| selector(kernel).specificity())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_match_is_chosen() {
        let [any, many, few] =
            [Selector::any(), Selector::any().min_threads(8), Selector::any().max_threads(2)];
        let kernels = [("first", any.clone()), ("second", any), ("many", many), ("few", few)];
        let chosen =
            |threads| Target::host(threads).choose(kernels.iter(), |kernel| &kernel.1).map(|kernel| kernel.0);
        assert_eq!([1, 4, 8].map(chosen), ["few", "first", "many"].map(Some));
    }
}
