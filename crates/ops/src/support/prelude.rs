//! The names that nearly every operator needs.

pub use sardonyx_dim::{Cond, Dim};
pub use sardonyx_ir::{
    Attrs, Builder, Composite, Constant, Descriptor, Dialect, Infer, Inputs, Internal, Io, Lower, Lowered,
    Moves, Name, Op, Operands, Result, Schema, TensorDescriptor, bail, ensure, error, inputs,
};
pub use sardonyx_tensor::{
    DType, Element, Item, Shape, Tensor, TensorBuf, TensorView, TensorViewMut, by_size, claim, claim_table,
    copy_text, refuse, try_collect, try_collect_results, try_filled, try_push, try_reserve,
    try_with_capacity,
};

pub use super::axes::{around_axis, resolve_axes, resolve_axis};
pub use super::cancel::CancelCheck;
pub use super::number::{Number, Real};
pub(crate) use super::number::{by_number, by_real};
