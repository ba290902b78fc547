//! Keeping the work of analysis in proportion to the size of the model.
//!
//! Everything here is counted, never timed, so a model gets the same plan on every machine.

use sardonyx_dim::Budget;

use super::Inference;
use crate::claims::claim_nodes;
use crate::limits::{
    EXACT_REPEATS, FREE_REPEATS, MAX_NODES, PROOF_STEPS, PROOF_STEPS_PER_NODE, PROOF_STEPS_PER_OPERAND,
    RANKED_REPEATS,
};
use crate::{Result, check_cancelled, ensure};

/// The work so far on a model, subgraphs included.
pub(super) struct Effort {
    proofs: Budget,
    /// The nodes that have been inferred.
    nodes: usize,
    /// How often one has been inferred again, in a later pass over a loop's body.
    repeats: usize,
}

impl Default for Effort {
    fn default() -> Self {
        Self { proofs: proof_budget(), nodes: 0, repeats: 0 }
    }
}

/// The steps of proving that one task starts with. They end early if the task is cancelled.
pub(super) fn proof_budget() -> Budget {
    Budget::new(PROOF_STEPS, || check_cancelled().is_err())
}

/// How much may still be found out about the values that a loop carries. The less is assumed of them, the fewer
/// passes over the body it takes to confirm it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    /// Which sizes stay the same.
    Sizes,
    /// Only types and ranks.
    Ranks,
    /// Nothing, which one pass always confirms.
    Nothing,
}

impl Inference {
    /// The steps that are left for proving, after adding the share of `nodes` with `operands` among them.
    pub(crate) fn proofs_for(&self, nodes: usize, operands: usize) -> Budget {
        let budget = self.shared().effort.proofs.clone();
        budget.grant(nodes * PROOF_STEPS_PER_NODE + operands * PROOF_STEPS_PER_OPERAND);
        budget
    }

    pub(super) fn count_node(&self) -> Result<()> {
        let mut shared = self.shared();
        let Effort { nodes, repeats, .. } = &mut shared.effort;
        *if self.is_repeat { &mut *repeats } else { &mut *nodes } += 1;
        ensure!(*nodes <= MAX_NODES, Limit, "the model expands to more than {MAX_NODES} nodes");
        // Now and then, room for the tables to double.
        claim_nodes(if (*nodes + *repeats).is_multiple_of(1024) { self.values().len() } else { 2 });
        drop(shared);
        check_cancelled()
    }

    pub(crate) fn loop_precision(&self) -> Precision {
        let Effort { nodes, repeats, .. } = self.shared().effort;
        match repeats.saturating_sub(FREE_REPEATS) / nodes.max(1) {
            ..EXACT_REPEATS => Precision::Sizes,
            EXACT_REPEATS..RANKED_REPEATS => Precision::Ranks,
            _ => Precision::Nothing,
        }
    }
}

#[cfg(test)]
mod tests {
    use sardonyx_cpu::{Cancel, Executor};
    use sardonyx_dim::{Dim, Symbol};

    use super::*;
    use crate::{ContextBuilder, ErrorKind, Scope};

    fn context() -> Inference {
        Inference::nested(&Scope::new(&ContextBuilder::default().build(), Executor::serial()), 0)
    }

    #[test]
    fn subgraphs_count_towards_the_limit_on_nodes_only_once() {
        let outer = context();
        outer.shared().effort.nodes = MAX_NODES - 1;
        assert!(outer.child(&"body".into(), false).count_node().is_ok());
        assert!(outer.child(&"body".into(), true).child(&"inner".into(), false).count_node().is_ok());
        let refusal = outer.count_node().unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Limit);
        assert!(refusal.to_string().contains("more than 4000000 nodes"));
    }

    #[test]
    fn repeated_passes_lower_the_precision_of_loops() {
        let outer = context();
        outer.count_node().unwrap();
        let again = outer.child(&"body".into(), true);
        let mut precisions = Vec::new();
        for _ in 0..FREE_REPEATS + RANKED_REPEATS {
            again.count_node().unwrap();
            precisions.push(outer.loop_precision());
        }
        precisions.dedup();
        assert_eq!(precisions, [Precision::Sizes, Precision::Ranks, Precision::Nothing]);
    }

    #[test]
    fn cancellation_reaches_the_prover() {
        let (budget, cancel) = (context().proofs_for(1, 1), Cancel::new());
        let _installed = cancel.install();
        let size = Dim::from(Symbol::size("n"));
        budget.during(|| size.min(3).le(&size));
        assert!(budget.remaining() > PROOF_STEPS);
        cancel.cancel();
        budget.during(|| size.min(3).le(&size));
        assert_eq!(budget.remaining(), 0);
    }
}
