//! Limits that keep a hostile model from exhausting the stack, memory or time.

use std::collections::{HashMap, HashSet};

use sardonyx_dim::Dim;

use crate::model::{Function, Node};
use crate::{Constant, ConstantId, Result, bail, ensure};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;

/// How deeply subgraphs, function calls and expansions may nest, taken together.
pub const MAX_NESTING: usize = 48;

/// The most nodes that a model's function calls may stand for.
pub const MAX_INLINED_NODES: usize = 1_000_000;

/// The most nodes that a model may have once its functions and composite operators are expanded.
pub const MAX_NODES: usize = 4_000_000;

/// The steps of proving and simplifying that the analysis of a model starts with, and so does lowering a node.
pub(crate) const PROOF_STEPS: usize = 200_000;

/// The steps that each node adds when it is inferred, and again when its graph is rewritten. A part of a model that
/// uses up the budget therefore leaves some for the rest.
pub(crate) const PROOF_STEPS_PER_NODE: usize = 100;

/// The further steps that each of its inputs and outputs adds when it is inferred.
pub(crate) const PROOF_STEPS_PER_OPERAND: usize = 50;

/// How many nodes may be inferred again while loops are solved, whatever the size of the model.
pub(crate) const FREE_REPEATS: usize = 512;

/// Beyond [`FREE_REPEATS`], the average repeats of a node after which loops keep only the ranks of carried values.
pub(crate) const EXACT_REPEATS: usize = 16;

/// The same, after which nothing is known of carried values.
pub(crate) const RANKED_REPEATS: usize = 64;

/// Whether a size had better be a symbol that a run reads off its tensor, because its formula is invalid or
/// would slow down every later node. A formula of the inputs alone may be longer, since it serves forecasts and limits.
pub fn is_unwieldy(size: &Dim) -> bool {
    let mut symbols = 0;
    size.for_each_symbol(&mut |_| symbols += 1);
    !size.is_valid() || symbols > if size.epoch() == 0 { 256 } else { 32 }
}

/// One fold may produce a tensor of this size.
pub const FOLD_BYTES: usize = 16 << 20;

/// Beyond [`FOLD_BYTES`], one fold may produce this many times the size of its inputs.
pub const FOLD_GROWTH: usize = 8;

/// All of a model's folds together may produce this much.
pub const TOTAL_FOLD_BYTES: usize = 512 << 20;

/// Beyond [`TOTAL_FOLD_BYTES`], they may produce this many times the size of the weights that they read.
pub const TOTAL_FOLD_GROWTH: usize = 64;

/// What has been folded for one model. A fold that is repeated, as in a later plan, counts once.
#[derive(Default)]
pub(crate) struct FoldBudget {
    seen: HashSet<ConstantId>,
    read: usize,
    produced: usize,
}

impl FoldBudget {
    /// Whether the constant `id` may be made from `inputs`; if so its `bytes` are spent.
    pub fn spend<'a>(
        &mut self,
        id: ConstantId,
        bytes: usize,
        inputs: impl Iterator<Item = &'a Constant>,
    ) -> bool {
        // Shape arithmetic must go on whatever else has been folded.
        const FREE: usize = 1 << 10;
        if bytes <= FREE || self.seen.contains(&id) {
            return true;
        }
        for input in inputs.filter(|input| input.len() > FREE && self.seen.insert(input.id())) {
            self.read = self.read.saturating_add(input.len() * input.dtype().size());
        }
        let produced = self.produced.saturating_add(bytes);
        let fits = produced <= self.read.saturating_mul(TOTAL_FOLD_GROWTH).saturating_add(TOTAL_FOLD_BYTES);
        if fits {
            self.produced = produced;
            self.seen.insert(id);
        }
        fits
    }
}

/// Checks the function calls in `nodes` against the limits, without expanding any.
pub(crate) fn check_calls<'a>(nodes: &[Node], callee: &dyn Fn(&Node) -> Option<&'a Function>) -> Result<()> {
    let inlined = Calls { callee, sizes: HashMap::new() }.count(nodes, 0, false)?;
    ensure!(
        inlined <= MAX_INLINED_NODES,
        Limit,
        "the model's functions expand to more than {MAX_INLINED_NODES} nodes"
    );
    Ok(())
}

struct Calls<'a, 'f> {
    callee: &'f dyn Fn(&Node) -> Option<&'a Function>,
    /// The inlined size of each function that has been met; `None` while it is being counted.
    sizes: HashMap<*const Function, Option<usize>>,
}

impl Calls<'_, '_> {
    fn count(&mut self, nodes: &[Node], depth: usize, in_function: bool) -> Result<usize> {
        ensure!(depth <= MAX_NESTING, Limit, "subgraphs and functions nest more than {MAX_NESTING} deep");
        let mut total = if in_function { nodes.len() } else { 0 };
        for node in nodes {
            for graph in node.subgraphs() {
                total = total.saturating_add(self.count(&graph.nodes, depth + 1, in_function)?);
            }
            let Some(function) = (self.callee)(node) else { continue };
            let size = match self.sizes.insert(function, None) {
                Some(Some(size)) => size,
                Some(None) => bail!(InvalidModel, "function `{}` calls itself", function.name),
                None => self.count(&function.nodes, depth + 1, true)?,
            };
            self.sizes.insert(function, Some(size));
            total = total.saturating_add(size);
        }
        Ok(total)
    }
}
