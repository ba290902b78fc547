//! Reshape and Flatten.

use sardonyx_dim::Facts;
use sardonyx_ir::limits::MAX_RANK;

use super::describe_reshaped;
use crate::support::prelude::*;

/// Gives the elements another shape.
pub struct Reshape {
    /// Whether 0 is a size, rather than "as in the input".
    pub allow_zero: bool,
    /// Before opset 5, the shape was an attribute.
    shape: Option<Vec<i64>>,
}

impl Reshape {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { allow_zero: attrs.or("allowzero", false)?, shape: attrs.get("shape")? })
    }

    /// What an entry of the requested shape means if it is 0, when the input has `old` on that axis.
    fn resolve_zero(&self, cx: &mut Infer, entry: Dim, old: Option<&Dim>) -> Result<Dim> {
        if self.allow_zero || old == Some(&entry) || entry.as_const().is_some_and(|size| size != 0) {
            return Ok(entry);
        }
        let Some(old) = old else {
            cx.require(entry.differs(0), "a size of 0 copies an axis that the input does not have")?;
            return Ok(entry);
        };
        let is_multiple = || {
            let mut not_empty = Facts::default();
            not_empty.learn(&old.ge(1));
            not_empty.simplify(&entry.floor_div(old)).ge(1)
        };
        // Copying changes nothing if the entry is 0 only when the old size is, as a multiple of that size is.
        let holds = |condition: Cond| cx.prove(&condition) == Some(true);
        if holds(entry.differs(0).or(old.equals(0))) || holds(is_multiple()) || cx.assume(entry.differs(0)) {
            return Ok(entry);
        }
        Ok(cx.simplify(&Dim::select(&entry.equals(0), old, &entry)))
    }
}

/// The element counts of two shapes without the sizes that they share, and the product of those sizes.
fn cancel(old: &[Dim], new: &[Dim]) -> (Dim, Dim, Dim) {
    let (mut old, mut rest, mut shared) = (old.to_vec(), Dim::ONE, Dim::ONE);
    for size in new {
        match old.iter().position(|other| other == size) {
            Some(position) => shared = shared * old.swap_remove(position),
            None => rest = rest * size,
        }
    }
    (Dim::product(old), rest, shared)
}

/// The size that -1 stands for beside `others`. If one of them is 0 any size would do, so they cancel.
fn remaining_size(old: &[Dim], others: &[Dim]) -> Dim {
    let (count, divisor, _) = cancel(old, others);
    if divisor.as_const().is_some() {
        return count.floor_div(divisor);
    }
    let mut not_empty = Facts::default();
    for size in others.iter().filter(|size| size.as_const().is_none()) {
        not_empty.learn(&size.ge(1));
    }
    not_empty.simplify(&count.floor_div(divisor))
}

impl Op for Reshape {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let dtype = cx.dtype(0)?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        let entries = match &self.shape {
            Some(shape) => shape.iter().copied().map(Dim::from).collect(),
            None => cx.dims(1)?,
        };
        ensure!(entries.len() <= MAX_RANK, Limit, "rank {} is above the limit of {MAX_RANK}", entries.len());
        let old = cx.shape(0).inspect_err(|_| {
            let describe = |entry: &Dim| match cx.prove(&entry.ge(1)) {
                Some(true) => entry.clone(),
                _ => cx.fresh("Reshape", None),
            };
            let shape: Vec<Dim> = entries.iter().map(describe).collect();
            cx.output(0, dtype, shape);
        })?;

        let (mut sizes, mut wildcards) = (Vec::new(), Vec::new());
        for (axis, entry) in entries.into_iter().enumerate() {
            let wildcard = if cx.assume(entry.ge(0)) { Cond::from(false) } else { entry.equals(-1) };
            cx.require(entry.ge(-1), format_args!("{entry} is not a size"))?;
            let size = self.resolve_zero(cx, entry, old.get(axis))?;
            sizes.push(Dim::select(&wildcard, 1, size));
            wildcards.push(wildcard);
        }
        cx.require(Dim::sum(wildcards.iter().map(Cond::to_dim)).le(1), "at most one size may be -1")?;
        if wildcards.iter().any(|wildcard| wildcard.as_const() != Some(false)) {
            let remaining = remaining_size(old, &sizes);
            for (size, wildcard) in sizes.iter_mut().zip(&wildcards) {
                *size = cx.simplify(&Dim::select(wildcard, &remaining, &*size));
            }
        }
        let (before, after, shared) = cancel(old, &sizes);
        if before != after {
            let (total, new_total) = (&before * &shared, &after * &shared);
            let reason = format_args!("the new shape has {new_total} elements, but the input has {total}");
            cx.require(before.equals(&after).or(shared.equals(0)), reason)?;
        }
        describe_reshaped(cx, sizes)
    }

    fn lower(&self, _: &(), _: &mut Lower) -> Result<Lowered> {
        Ok(Lowered::Alias(0))
    }
}

/// Makes a matrix. Its geometry is the number of axes that become rows.
pub struct Flatten {
    axis: i64,
}

impl Flatten {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { axis: attrs.or("axis", 1)? })
    }
}

impl Op for Flatten {
    type Geometry = usize;

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        cx.set(0, TensorDescriptor::unranked(cx.dtype(0)?));
        let shape = cx.shape(0)?;
        let axis =
            if self.axis == shape.len() as i64 { shape.len() } else { resolve_axis(self.axis, shape.len())? };
        describe_reshaped(cx, vec![Dim::product(&shape[..axis]), Dim::product(&shape[axis..])])?;
        Ok(axis)
    }

    fn lower(&self, _: &usize, _: &mut Lower) -> Result<Lowered> {
        Ok(Lowered::Alias(0))
    }
}
