//! What an operator implements, and the contexts that it is called with.

mod attrs;
mod infer;
mod instance;
mod internal;
mod io;
mod lower;
mod operands;
mod schema;

pub use attrs::{Attrs, FromAttribute};
pub use infer::Infer;
pub(crate) use infer::Inferred;
pub(crate) use instance::{AsComposite, AsOp, Geometry, Instance};
pub(crate) use internal::InternalOp;
pub use internal::{Inputs, Internal, Mark};
pub use io::{Bodies, Io, Output, Updated, check_cancelled};
pub use lower::{Kernel, Locate, Lower, Lowered, Packing, Param, Params, Prepared, Scratch, Sizing};
pub use operands::Operands;
pub use schema::{Moves, Schema};

use crate::{Builder, Result};

/// An operator with its attributes parsed: one shape rule and one way to a kernel.
///
/// Only [`infer`](Self::infer) checks shapes or does arithmetic on them. It runs on formulas when a model is
/// loaded and, for the nodes that it [defers](crate::ErrorKind::Deferred), on numbers during the run.
pub trait Op: Send + Sync + 'static {
    /// What `infer` works out for the kernel beyond the output shapes: axes, pads, clamped starts.
    type Geometry: Send + Sync + 'static;

    /// Checks the inputs and describes the outputs.
    fn infer(&self, cx: &mut Infer<'_>) -> Result<Self::Geometry>;

    /// Chooses a kernel and packs weights.
    fn lower(&self, geometry: &Self::Geometry, cx: &mut Lower<'_>) -> Result<Lowered>;

    /// Lets this node be other nodes, by [defining](Builder::define) its outputs. It is asked first.
    fn expand(&self, _inputs: &Operands<'_>, _builder: &Builder<'_>) -> Result<()> {
        Ok(())
    }
}

/// An operator that is always other nodes, whose shape rules and kernels are then its own.
pub trait Composite: Send + Sync + 'static {
    /// Emits the nodes and [defines](Builder::define) every output that is wanted.
    fn expand(&self, inputs: &Operands<'_>, builder: &Builder<'_>) -> Result<()>;
}
