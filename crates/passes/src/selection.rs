//! Consecutive positions on one axis, however a model selects them.

use sardonyx_dim::Dim;
use sardonyx_ir::elements::to_floats;
use sardonyx_ir::{Builder, Constant, Name, ShapedNode};
use sardonyx_ops::standard::index::Gather;
use sardonyx_ops::standard::movement::{Slice, SplitGeometry};

/// Consecutive positions on one axis.
pub struct Selection {
    pub axis: usize,
    pub start: Dim,
    pub length: Dim,
}

impl Selection {
    /// What a Slice, or a Gather of one constant `index`, takes of its first input, which has the given shape.
    pub fn made_by(node: &ShapedNode, shape: &[Dim], index: Option<&Constant>) -> Option<Self> {
        if let Some(&axis) = node.geometry::<Gather>() {
            let index =
                to_floats(index.filter(|index| index.len() == 1)?.load().ok()?.view()).ok()?.pop()? as i64;
            let start = if index < 0 { &shape[axis] + index } else { index.into() };
            return Some(Self { axis, start, length: Dim::ONE });
        }
        let axes = node.geometry::<Slice>()?.iter().enumerate();
        let mut cut = axes.filter(|(axis, own)| own.length != shape[*axis] || own.step != 1);
        let (axis, own) = cut.next().filter(|(_, own)| own.step == 1 && cut.next().is_none())?;
        Some(Self { axis, start: own.start.clone(), length: own.length.clone() })
    }

    /// What one output of a Split takes.
    pub fn part_of(split: &SplitGeometry, index: usize) -> Self {
        Self {
            axis: split.axis,
            start: Dim::sum(&split.lengths[..index]),
            length: split.lengths[index].clone(),
        }
    }

    /// Emits these positions of `value` on `axis`.
    pub fn of(&self, value: &Name, axis: usize, b: &Builder<'_>) -> Name {
        let [start, end] = [self.start.clone(), &self.start + &self.length].map(|bound| b.dims(&[bound]));
        b.apply("Slice", &[value, &start, &end, &b.ints(&[axis as i64])])
    }
}
