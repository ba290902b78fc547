//! Making sequences, and reading and changing their items.

use sardonyx_tensor::Value;

use super::describe::{any_item, common_items, listing, sequence};
use crate::support::formulas::scalar_value;
use crate::support::indexed::Indices;
use crate::support::prelude::*;

/// The place that `position` names among `length` items. With `or_end`, it may be just past the last.
fn resolve(position: i64, length: usize, or_end: bool) -> Result<usize> {
    let length = length as i64;
    let fits = (-length..length + i64::from(or_end)).contains(&position);
    ensure!(fits, InvalidInput, "position {position} is out of range for a sequence of {length} items");
    Ok(if position < 0 { position + length } else { position } as usize)
}

/// The place that an input names, or else the last one.
fn place(io: &Io, input: usize, length: usize, or_end: bool) -> Result<usize> {
    let Some(position) = io.optional(input) else {
        return if or_end { Ok(length) } else { resolve(-1, length, false) };
    };
    ensure!(position.len() == 1, InvalidInput, "a position must hold one element, not {}", position.len());
    resolve(Indices::new(position)?.get(0), length, or_end)
}

/// [`place`] before the run, where it is known and valid.
fn known_place(cx: &Infer, input: usize, length: usize, or_end: bool) -> Option<usize> {
    let last = if or_end { length as i64 } else { -1 };
    resolve(if cx.has(input) { scalar_value(cx, input)?.as_const()? } else { last }, length, or_end).ok()
}

fn item(cx: &Infer, index: usize) -> Result<TensorDescriptor> {
    if *cx.descriptor(index)? == Descriptor::Unknown {
        Ok(TensorDescriptor::default())
    } else {
        cx.tensor(index).cloned()
    }
}

/// SequenceConstruct, and SequenceEmpty.
pub struct SequenceConstruct {
    dtype_if_empty: DType,
}

impl SequenceConstruct {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { dtype_if_empty: attrs.or("dtype", DType::F32)? })
    }
}

impl Op for SequenceConstruct {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let items = (0..cx.input_count()).map(|index| item(cx, index)).collect::<Result<Vec<_>>>()?;
        let mut types = items.iter().filter_map(|item| item.dtype);
        let first = types.next();
        ensure!(types.all(|dtype| Some(dtype) == first), InvalidModel, "the items must have one type");
        cx.set(0, listing(items.is_empty().then_some(self.dtype_if_empty), items));
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(|io| {
            let items = (0..io.input_count()).map(|index| io.kept(index)).collect::<Result<Vec<Value>>>()?;
            io.set(0, items)
        })
    }
}

/// Adds an item to a sequence, by default at the end.
pub struct SequenceInsert;

impl Op for SequenceInsert {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let (old, item) = (sequence(cx, 0)?, item(cx, 1)?);
        if let Some((a, b)) = old.dtype.zip(item.dtype) {
            ensure!(a == b, InvalidModel, "a {b} tensor cannot join a sequence of {a}");
        }
        let known = old
            .items
            .as_ref()
            .and_then(|items| Some((items.clone(), known_place(cx, 2, items.len(), true)?)));
        let new = match known {
            Some((mut items, at)) => {
                items.insert(at, item);
                listing(old.dtype, items)
            }
            None => {
                let mut new = common_items(&old, &listing(None, vec![item]));
                new.length = old.length.map(|length| length + 1);
                new
            }
        };
        cx.set(0, new);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(|io| {
            let items = io.value(0).sequence()?;
            let (before, after) = items.split_at(place(io, 2, items.len(), true)?);
            let item = io.input(1).and_then(|_| io.kept(1))?;
            io.set(0, try_collect(before.iter().chain([&item]).chain(after).cloned())?)
        })
    }
}

/// Removes an item from a sequence, by default the last.
pub struct SequenceErase;

impl Op for SequenceErase {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let mut new = sequence(cx, 0)?;
        match new.items.take().and_then(|items| Some((known_place(cx, 1, items.len(), false)?, items))) {
            Some((at, mut items)) => {
                items.remove(at);
                new = listing(new.dtype, items);
            }
            None => new.length = new.length.map(|length| cx.simplify(&(length - 1).max(0))),
        }
        cx.set(0, new);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(|io| {
            let items = io.value(0).sequence()?;
            let at = place(io, 1, items.len(), false)?;
            io.set(0, try_collect(items[..at].iter().chain(&items[at + 1..]).cloned())?)
        })
    }
}

/// One item of a sequence.
pub struct SequenceAt;

impl Op for SequenceAt {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let all = sequence(cx, 0)?;
        let known =
            all.items.as_ref().and_then(|items| items.get(known_place(cx, 1, items.len(), false)?).cloned());
        let item = known.unwrap_or_else(|| any_item(cx, &all));
        cx.set(0, item);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(|io| {
            let items = io.value(0).sequence()?;
            io.set(0, items[place(io, 1, items.len(), false)?].clone())
        })
    }
}

/// The number of items of a sequence.
pub struct SequenceLength;

impl Op for SequenceLength {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let length = sequence(cx, 0)?.length;
        cx.output(0, DType::I64, [0; 0]);
        cx.set_values(0, Vec::from_iter(length));
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(|io| {
            io.write::<i64>(0)?[0] = io.value(0).sequence()?.len() as i64;
            Ok(())
        })
    }
}
