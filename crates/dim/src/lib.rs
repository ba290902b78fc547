//! Symbolic integers: canonical forms, proofs and the evaluation tape.
//!
//! This crate is internal to Sardonyx; depend on `sardonyx` instead.
//!
//! A [`Dim`] is a formula over [`Symbol`]s and a [`Cond`] is a statement about such formulas. Both are
//! simplified as they are built. [`Facts`] simplifies them further with what is known to hold, and a
//! [`Tape`] evaluates many of them in one pass. Simplifying and proving take a bounded number of steps, and a
//! [`Budget`] bounds their total.
//!
//! ```
//! use sardonyx_dim::{Dim, Facts, Symbol};
//!
//! let seq = Dim::from(Symbol::size("seq"));
//! let limit = seq.min(512).equals(&seq);
//! assert_eq!(limit.to_string(), "seq <= 512");
//!
//! let mut facts = Facts::default();
//! facts.learn(&limit);
//! assert_eq!(facts.simplify(&seq.min(512)), seq);
//! ```
//!
//! Formulas mean what they would on unbounded integers, with three conventions:
//!
//! - `x//0` is 0, and so `x % 0` is `x`.
//! - `broadcast(a, b)` is only formed where [`Cond::broadcastable`] is required of `a` and `b`.
//! - Sizes, and formulas of sizes with moderate coefficients, stay within ±2⁶². That is what makes
//!   `INT64_MAX` mean "to the end" of an axis of `past + seq`. Integer symbols take any `i64`.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod atom;
mod bounds;
mod budget;
mod compare;
mod cond;
mod dim;
mod evaluate;
mod facts;
mod interval;
mod known;
mod memo;
mod parse;
mod periodic;
mod polynomial;
mod rewrite;
mod simplify;
mod summary;
mod symbol;
mod tape;
mod text;

pub use budget::Budget;
pub use cond::Cond;
pub use dim::Dim;
pub use facts::Facts;
pub use interval::Interval;
pub use parse::ParseError;
pub use symbol::Symbol;
pub use tape::{Register, Registers, Tape, TapeBuilder};
