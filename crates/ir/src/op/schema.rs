//! What the engine must know about an operator before it sees a node.

use std::ops::{Bound, RangeBounds, RangeInclusive};

use crate::model::Node;
use crate::{Name, Result, ensure};

/// Which inputs an operator only rearranges, without computing on their elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moves {
    /// It computes.
    Nothing,
    /// The first; the others say how.
    First,
    /// All of them.
    All,
}

/// An operator's name, opsets, arity and properties.
#[derive(Clone, Debug)]
pub struct Schema {
    pub(crate) name: Name,
    pub(crate) since: u32,
    inputs: RangeInclusive<usize>,
    outputs: RangeInclusive<usize>,
    attributes: Option<Vec<Name>>,
    pub(crate) pure: bool,
    pub(crate) widens: bool,
    pub(crate) moves: Moves,
    pub(crate) summary: Option<&'static str>,
    pub(crate) channels_last: bool,
}

fn inclusive(range: impl RangeBounds<usize>) -> RangeInclusive<usize> {
    let start = if let Bound::Included(&start) = range.start_bound() { start } else { 0 };
    start..=match range.end_bound() {
        Bound::Included(&end) => end,
        Bound::Excluded(&end) => end.saturating_sub(1),
        Bound::Unbounded => usize::MAX,
    }
}

impl Schema {
    /// A pure operator of every opset, with one input and one output.
    pub fn new(name: &str) -> Self {
        let name = name.into();
        Self {
            name,
            since: 1,
            inputs: 1..=1,
            outputs: 1..=1,
            attributes: None,
            pure: true,
            widens: false,
            moves: Moves::Nothing,
            summary: None,
            channels_last: false,
        }
    }

    /// Tells a profile's reader what an internal operator stands for in their model.
    #[doc(hidden)]
    pub fn stands_for(self, summary: &'static str) -> Self {
        Self { summary: Some(summary), ..self }
    }

    /// Says that an internal operator's pictures have their channels last, where the model's have them second.
    #[doc(hidden)]
    pub fn channels_last(self) -> Self {
        Self { channels_last: true, ..self }
    }

    /// Sets the first opset that has the operator.
    pub fn since(self, opset: u32) -> Self {
        Self { since: opset, ..self }
    }

    /// Sets how many inputs a node may have, over all opsets.
    pub fn inputs(self, count: impl RangeBounds<usize>) -> Self {
        Self { inputs: inclusive(count), ..self }
    }

    /// Sets how many outputs a node may have, over all opsets.
    pub fn outputs(self, count: impl RangeBounds<usize>) -> Self {
        Self { outputs: inclusive(count), ..self }
    }

    /// Lists the attributes that a node may have, over all opsets, so that loading warns of any other.
    pub fn attributes(self, names: impl IntoIterator<Item = impl Into<Name>>) -> Self {
        Self { attributes: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// The attributes that a node may have, if they are listed.
    pub fn attribute_names(&self) -> Option<&[Name]> {
        self.attributes.as_deref()
    }

    /// Says that equal inputs may give different outputs, so that nodes are never folded or merged.
    pub fn impure(self) -> Self {
        Self { pure: false, ..self }
    }

    /// Says that the kernel has no `float16` or `bfloat16` form: the engine casts such inputs to `float32`
    /// and the results back. The shape rule still sees the model's own types.
    pub fn widens(self) -> Self {
        Self { widens: true, ..self }
    }

    /// Says which inputs are only rearranged. Their symbolic elements then pass through the ordinary kernel.
    pub fn moves(self, inputs: Moves) -> Self {
        Self { moves: inputs, ..self }
    }

    /// The operator's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The first opset that has the operator.
    pub fn first_opset(&self) -> u32 {
        self.since
    }

    /// Whether equal inputs give equal outputs.
    pub fn is_pure(&self) -> bool {
        self.pure
    }

    pub(crate) fn check_arity(&self, node: &Node) -> Result<()> {
        for (what, names, allowed) in
            [("input", &node.inputs, &self.inputs), ("output", &node.outputs, &self.outputs)]
        {
            let (least, most) = (*allowed.start(), *allowed.end());
            let given = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
            ensure!(names.len() >= least, InvalidModel, "it has {given} {what}s but needs at least {least}");
            ensure!(given <= most, InvalidModel, "it has {given} {what}s but takes at most {most}");
        }
        Ok(())
    }
}
