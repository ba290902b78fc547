//! Bounding the work of proving and simplifying.
//!
//! Work is counted in steps, each about the handling of one term, so the same calls give the same answers on
//! every machine. Whatever is optional asks [`spend`] first. When that refuses, a proof ends as "unknown" and a
//! formula stays as it is, which is never wrong.
//!
//! The count belongs to the thread, because the operators of a [`Dim`](crate::Dim) take no context.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The most steps of one call into this crate.
pub(crate) const QUESTION_STEPS: usize = 20_000;

/// Steps that many calls share. Clones draw on the same steps.
///
/// Each call into this crate is bounded by itself; a budget bounds their total, and lets them be cancelled.
#[derive(Clone, Debug)]
pub struct Budget {
    steps: Arc<AtomicUsize>,
    is_cancelled: fn() -> bool,
}

thread_local! {
    static INSTALLED: RefCell<Option<Budget>> = const { RefCell::new(None) };
    /// What is left of the open question's steps, if one is open.
    static STEPS_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

impl Budget {
    /// A budget of `steps`, which is emptied whenever `is_cancelled` says so. That is asked after each call
    /// that takes any steps.
    pub fn new(steps: usize, is_cancelled: fn() -> bool) -> Self {
        Self { steps: Arc::new(steps.into()), is_cancelled }
    }

    /// The steps that are left.
    pub fn remaining(&self) -> usize {
        self.steps.load(Relaxed)
    }

    /// Adds steps.
    pub fn grant(&self, steps: usize) {
        self.steps.store(self.remaining().saturating_add(steps), Relaxed);
    }

    /// Runs `work`, charging this budget for what the calling thread proves and simplifies.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Budget>);
        impl Drop for Restore {
            fn drop(&mut self) {
                INSTALLED.set(self.0.take());
            }
        }
        let _restore = Restore(INSTALLED.replace(Some(self.clone())));
        work()
    }
}

/// One call into this crate, until it is dropped. A question begun within another is part of that one.
pub(crate) struct Question {
    /// The steps that the outermost question began with.
    allowed: Option<usize>,
}

impl Question {
    pub fn begin() -> Self {
        if STEPS_LEFT.get().is_some() {
            return Self { allowed: None };
        }
        let remaining = INSTALLED.with_borrow(|budget| budget.as_ref().map_or(usize::MAX, Budget::remaining));
        let allowed = Some(remaining.min(QUESTION_STEPS));
        STEPS_LEFT.set(allowed);
        Self { allowed }
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        let Some(allowed) = self.allowed else { return };
        let spent = allowed - STEPS_LEFT.take().unwrap_or(0);
        // The borrow ends first, since asking about cancellation may run the host's code.
        if spent > 0
            && let Some(budget) = INSTALLED.with_borrow(Clone::clone)
        {
            let left = if (budget.is_cancelled)() { 0 } else { budget.remaining().saturating_sub(spent) };
            budget.steps.store(left, Relaxed);
        }
    }
}

/// What is left of the open question's steps.
pub(crate) fn steps_left() -> usize {
    STEPS_LEFT.get().unwrap_or(0)
}

/// Whether the open question can afford `steps`. Once it cannot, it can afford nothing more.
#[must_use]
pub(crate) fn spend(steps: usize) -> bool {
    let left = STEPS_LEFT.get();
    debug_assert!(left.is_some(), "steps are spent only within a question");
    STEPS_LEFT.set(left.map(|left| left.saturating_sub(steps)));
    left > Some(steps)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cond, Dim, Facts, Symbol};

    fn size(name: &str) -> Dim {
        Symbol::size(name).into()
    }

    fn steps_of(work: impl FnOnce()) -> usize {
        let budget = Budget::new(usize::MAX, || false);
        budget.during(work);
        usize::MAX - budget.remaining()
    }

    /// A question that takes a search, and whose answer is yes.
    fn transitive() -> (Facts, Cond) {
        let mut facts = Facts::default();
        facts.learn(&size("a").le(size("b")));
        facts.learn(&size("b").le(size("c")));
        (facts, size("a").le(size("c")))
    }

    #[test]
    fn without_steps_the_answer_is_unknown_until_more_are_granted() {
        let ((facts, question), budget) = (transitive(), Budget::new(0, || false));
        assert_eq!(budget.during(|| facts.prove(&question)), None);
        budget.grant(QUESTION_STEPS);
        assert_eq!(budget.during(|| facts.prove(&question)), Some(true));
        assert!((1..QUESTION_STEPS).contains(&budget.remaining()));
    }

    #[test]
    fn cancellation_empties_the_budget() {
        let ((facts, question), budget) = (transitive(), Budget::new(usize::MAX, || true));
        budget.during(|| {
            facts.prove(&size("a").le(7));
            assert_eq!(facts.prove(&question), None);
        });
        assert_eq!(budget.remaining(), 0);
        assert_eq!(facts.prove(&question), Some(true));
    }

    #[test]
    fn one_question_cannot_take_the_whole_budget() {
        let mut facts = Facts::default();
        (0..2000).for_each(|index| facts.learn(&size(&format!("n{index}")).le(size("z") + index)));
        // Every one of those facts would be restated.
        assert_eq!(steps_of(|| facts.learn(&size("z").equals(5))), QUESTION_STEPS);
        assert_eq!(facts.simplify(&size("z")), 5);
    }

    #[test]
    fn a_sum_of_minimums_takes_steps_in_proportion_to_its_terms() {
        for count in [10, 20, 91, 400] {
            let counts = Vec::from_iter((0..count).map(|index| size(&format!("count{index}"))));
            let (total, picked) = (Dim::sum(counts.iter().map(|n| n.min(300))), size("picked"));
            let mut facts = Facts::default();
            let steps = steps_of(|| {
                facts.learn(&picked.le(&total));
                assert_eq!(facts.prove(&total.equals(0)), None);
                assert_eq!(facts.prove(&total.le(300 * count)), Some(true));
                assert_eq!(facts.prove(&picked.le(&total + 1)), Some(true));
            });
            assert!(steps < 150 * count as usize, "{steps} steps for {count} terms");
        }
    }
}
