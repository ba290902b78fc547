//! Limits that keep a hostile model from exhausting the stack, memory or time.

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;

/// How deeply subgraphs, function calls and expansions may nest, taken together.
pub const MAX_NESTING: usize = 48;

/// The most nodes that one inference may visit, counting function bodies at each call.
pub const MAX_NODES: usize = 4_000_000;

/// Folding may always produce a tensor of this size.
pub const FOLD_BYTES: usize = 16 << 20;

/// Beyond [`FOLD_BYTES`], folding may produce this many times the size of its inputs.
pub const FOLD_GROWTH: usize = 8;
