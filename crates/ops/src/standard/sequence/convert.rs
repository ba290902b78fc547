//! ConcatFromSequence and SplitToSequence.

use sardonyx_ir::SequenceDescriptor;
use sardonyx_tensor::{Budget, Charge, Value};

use super::describe::{MAX_ITEMS, any_item, listing, sequence};
use crate::support::prelude::*;
use crate::support::strided::Mover;

/// Joins the items of a sequence along one of their axes, or along a new one.
pub struct ConcatFromSequence {
    axis: i64,
    stack: bool,
}

impl ConcatFromSequence {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { axis: attrs.require("axis")?, stack: attrs.or("new_axis", false)? })
    }
}

impl Op for ConcatFromSequence {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let all = sequence(cx, 0)?;
        let mut joined = any_item(cx, &all);
        if let Some((common, shape)) = all.shape.as_ref().zip(joined.shape.take()) {
            let (mut shape, axis) =
                (shape.to_vec(), resolve_axis(self.axis, common.len() + usize::from(self.stack))?);
            let size = if self.stack {
                shape.insert(axis, Dim::ONE);
                all.length
            } else if let Some(items) = &all.items {
                items
                    .iter()
                    .map(|item| item.shape.as_ref()?.get(axis))
                    .collect::<Option<Vec<_>>>()
                    .map(Dim::sum)
            } else {
                all.length.zip(common[axis].as_ref()).map(|(length, size)| length * size)
            };
            shape[axis] = size.unwrap_or_else(|| cx.fresh("ConcatFromSequence_n", None));
            joined.shape = Some(shape.into());
        }
        cx.set(0, joined);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let (axis, stack, mover) = (self.axis, self.stack, Mover::new(cx));
        cx.kernel(move |io| mover.join_into(io, 0, io.value(0).sequence()?, axis, stack))
    }
}

/// Cuts a tensor into a sequence. Its geometry is the axis, and where it is cut.
pub struct SplitToSequence {
    axis: i64,
    keep_axis: bool,
}

/// Where a [`SplitToSequence`] cuts.
pub enum Cuts {
    /// Into parts of this length, of which the last may be shorter.
    Every(Dim),
    /// Into parts of these lengths.
    Lengths(Vec<Dim>),
}

impl SplitToSequence {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let has_lengths = attrs.node().inputs.get(1).is_some_and(|name| !name.is_empty());
        Ok(Self { axis: attrs.or("axis", 0)?, keep_axis: attrs.or("keepdims", true)? || has_lengths })
    }

    fn cuts(cx: &mut Infer, size: &Dim) -> Result<Cuts> {
        if !cx.has(1) {
            return Ok(Cuts::Every(Dim::ONE));
        }
        if cx.rank(1)? == 0 {
            let length = cx.dim(1)?;
            return cx
                .require(length.gt(0), "a part's length must be positive")
                .map(|()| Cuts::Every(length));
        }
        let lengths = cx.dims(1)?;
        crate::standard::movement::require_parts(cx, &lengths, size).map(|()| Cuts::Lengths(lengths))
    }
}

impl Op for SplitToSequence {
    type Geometry = (usize, Cuts);

    fn infer(&self, cx: &mut Infer) -> Result<(usize, Cuts)> {
        let (dtype, mut parts) = (cx.dtype(0)?, SequenceDescriptor::default());
        parts.dtype = Some(dtype);
        cx.set(0, parts.clone());
        let shape = cx.shape(0)?;
        let axis = resolve_axis(self.axis, shape.len())?;
        let (size, kept) = (&shape[axis], usize::from(self.keep_axis));
        let part = |length: &Dim| [&shape[..axis], &[length.clone()][..kept], &shape[axis + 1..]].concat();
        let listed = |lengths: &[Dim]| {
            listing(
                Some(dtype),
                lengths.iter().map(|length| TensorDescriptor::new(dtype, part(length))).collect(),
            )
        };
        let cuts = Self::cuts(cx, size)?;
        match &cuts {
            Cuts::Lengths(lengths) if lengths.len() > MAX_ITEMS => {
                // Only what the parts have in common is kept, which two of them show.
                let other = lengths.iter().find(|length| **length != lengths[0]).unwrap_or(&lengths[0]);
                parts = listed(&[lengths[0].clone(), other.clone()]);
                (parts.items, parts.length) = (None, Some(lengths.len().into()));
            }
            Cuts::Lengths(lengths) => parts = listed(lengths),
            Cuts::Every(length) => match cx.simplify(&size.ceil_div(length)) {
                count if count.as_const().is_some_and(|count| (1..=MAX_ITEMS as i64).contains(&count)) => {
                    let lengths = (0..count.as_const().unwrap_or(0))
                        .map(|index| cx.simplify(&length.min(size - length * index)));
                    parts = listed(&Vec::from_iter(lengths));
                }
                count => {
                    let mut common: Vec<_> = part(length).into_iter().map(Some).collect();
                    if cx.prove(&size.modulo(length).equals(0)) != Some(true) && self.keep_axis {
                        common[axis] = None;
                    }
                    (parts.shape, parts.length) = (Some(common), Some(count));
                }
            },
        }
        cx.set(0, parts);
        Ok((axis, cuts))
    }

    fn lower(&self, (axis, cuts): &(usize, Cuts), cx: &mut Lower) -> Result<Lowered> {
        let (lengths, count) = match cuts {
            Cuts::Every(length) => (cx.params([length]), cx.shape(0)?[*axis].ceil_div(length)),
            Cuts::Lengths(lengths) => (cx.params(lengths), lengths.len().into()),
        };
        let (axis, keep_axis, count, mover) = (*axis, self.keep_axis, cx.param(count), Mover::new(cx));
        cx.kernel(move |io| {
            let (x, count) = (io.input(0)?, io.param(count) as usize);
            let mut listed = Charge::default();
            listed.add(count.saturating_mul(size_of::<Value>()));
            Budget::admit(0)?;
            let (mut parts, mut start) = (try_with_capacity::<Value>(count)?, 0);
            for &length in io.params(lengths).iter().cycle().take(count) {
                sardonyx_ir::check_cancelled()?;
                let end = x.shape()[axis].min(start + length as usize);
                parts.push(mover.part(io.executor(), x, axis, start..end, keep_axis)?.into());
                start = end;
            }
            io.set(0, parts)
        })
    }
}
