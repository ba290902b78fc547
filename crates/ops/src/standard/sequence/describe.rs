//! What is known about sequences.

use sardonyx_ir::SequenceDescriptor;

use crate::support::prelude::*;

/// The most items that are described one by one.
pub const MAX_ITEMS: usize = 256;

/// What is known about an input that must be a sequence, which may be nothing.
pub fn sequence(inputs: &Operands, index: usize) -> Result<SequenceDescriptor> {
    match inputs.descriptor(index)? {
        Descriptor::Sequence(sequence) => Ok((**sequence).clone()),
        Descriptor::Unknown | Descriptor::Optional(_) => Ok(SequenceDescriptor::default()),
        other => bail!(InvalidModel, "input `{}` must be a sequence, but is {other}", inputs.name(index)),
    }
}

/// A sequence of exactly these tensors, which have type `dtype` even if there are none.
pub fn listing(dtype: Option<DType>, items: Vec<TensorDescriptor>) -> SequenceDescriptor {
    let mut sequence = SequenceDescriptor::of(items);
    sequence.dtype = sequence.dtype.or(dtype);
    sequence.items.take_if(|items| items.len() > MAX_ITEMS);
    sequence
}

/// A tensor that may be any item, with a fresh size for each axis on which they differ.
pub fn any_item(cx: &mut Infer, sequence: &SequenceDescriptor) -> TensorDescriptor {
    let mut item = TensorDescriptor::unranked(sequence.dtype);
    let mut size = |dim: &Option<Dim>| dim.clone().unwrap_or_else(|| cx.fresh("item_n", None));
    item.shape = sequence.shape.as_ref().map(|shape| shape.iter().map(&mut size).collect());
    item
}

/// What the items of two sequences have in common, as a sequence of unknown length.
pub fn common_items(a: &SequenceDescriptor, b: &SequenceDescriptor) -> SequenceDescriptor {
    let mut common = SequenceDescriptor::default();
    (common.dtype, common.shape) = match [a, b].map(|sequence| sequence.length == Some(Dim::ZERO)) {
        [true, _] => (b.dtype, b.shape.clone()),
        [_, true] => (a.dtype, a.shape.clone()),
        _ => (
            a.dtype.filter(|_| a.dtype == b.dtype),
            SequenceDescriptor::common_shape(a.shape.as_deref(), b.shape.as_deref()),
        ),
    };
    common
}
