//! SequenceMap.

use sardonyx_ir::{Error, SequenceDescriptor};
use sardonyx_tensor::ValueRef;

use super::body;
use super::iteration::BODY;
use crate::standard::sequence::{any_item, sequence};
use crate::support::prelude::*;

/// Runs a subgraph on the items at each position of some sequences. Tensors among the inputs go to every run.
pub struct SequenceMap;

impl SequenceMap {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        body(attrs, BODY, 0).map(|_| Self)
    }
}

impl Op for SequenceMap {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let first = sequence(cx, 0)?;
        let mut inputs = vec![any_item(cx, &first).into()];
        for index in 1..cx.input_count() {
            inputs.push(match cx.descriptor(index)? {
                Descriptor::Sequence(items) => any_item(cx, items).into(),
                tensor @ Descriptor::Tensor(_) => tensor.clone(),
                _ => return Err(Error::deferred("the kind of an input")),
            });
        }
        let outputs = cx.subgraph(BODY, inputs)?.unwrap_or_default();
        cx.require_body(BODY, &first.length.as_ref().map_or(Cond::FALSE, |length| length.gt(0)))?;
        for index in 0..cx.output_count() {
            let (mut mapped, item) = (SequenceDescriptor::default(), outputs.get(index));
            let common = |dim: &Dim| Some(dim.clone()).filter(|dim| !cx.is_fresh(dim));
            mapped.shape = item.and_then(Descriptor::shape).map(|shape| shape.iter().map(common).collect());
            (mapped.dtype, mapped.length) = (item.and_then(Descriptor::dtype), first.length.clone());
            cx.set(index, mapped);
        }
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let count = cx.output_count();
        cx.kernel(move |io| {
            let (length, mut mapped) = (io.value(0).sequence()?.len(), vec![Vec::new(); count]);
            for other in io.inputs.iter().filter_map(|input| input.sequence().ok()) {
                ensure!(
                    other.len() == length,
                    InvalidInput,
                    "the sequences have {length} and {} items",
                    other.len()
                );
            }
            for position in 0..length {
                let inputs: Vec<ValueRef> = io
                    .inputs
                    .iter()
                    .map(|input| input.sequence().map_or(*input, |items| items[position].view()))
                    .collect();
                mapped
                    .iter_mut()
                    .zip(io.run_body(BODY, &inputs)?)
                    .try_for_each(|(items, item)| try_push(items, item))?;
            }
            mapped.into_iter().enumerate().try_for_each(|(index, items)| io.set(index, items))
        })
    }
}
