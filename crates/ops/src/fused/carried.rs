//! `sardonyx.Carried` and `sardonyx.Extend`: a value that one run hands to the next, and appending to it.

use sardonyx_ir::model::Node;

use crate::standard::shape::Identity;
use crate::support::prelude::*;

/// Only marks its input as carried, for the rules that append to it in place.
#[derive(Debug)]
pub struct Carried {
    /// Whether the user has asked that what is appended be rounded to 16 bits.
    pub rounds: bool,
}

impl Carried {
    /// A node that marks `stored`, and calls the result `marked`.
    pub fn node(self, stored: &Name, marked: &Name) -> Node {
        let mut node = self.into_node(stored.clone());
        node.outputs.push(marked.clone());
        node
    }
}

impl Internal for Carried {
    type Inputs = Name;

    fn schema() -> Schema {
        Schema::new("Carried")
    }
}

impl Op for Carried {
    type Geometry = <Identity as Op>::Geometry;

    fn infer(&self, cx: &mut Infer) -> Result<Self::Geometry> {
        Identity.infer(cx)
    }

    fn lower(&self, geometry: &Self::Geometry, cx: &mut Lower) -> Result<Lowered> {
        Identity.lower(geometry, cx)
    }
}

/// Concat along the first axis, which leaves the first input's rows where they are if it can.
#[derive(Debug)]
pub struct Extend;

impl Internal for Extend {
    type Inputs = [Name; 2];

    fn schema() -> Schema {
        Schema::new("Extend").stands_for("a Concat that appends to carried state in place")
    }
}

impl Op for Extend {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(0, |dtype| dtype != DType::String)?;
        let (old, new) = (cx.shape(0)?, cx.shape(1)?);
        ensure!(
            !old.is_empty() && old.len() == new.len(),
            InvalidModel,
            "the inputs must have one rank, of at least 1"
        );
        let mut shape = vec![&old[0] + &new[0]];
        for (old, new) in old.iter().zip(new).skip(1) {
            shape.push(cx.require_equal(old, new, "the new rows must match the old")?);
        }
        cx.output(0, cx.same_dtype(0, [1])?, shape);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        cx.supplies_outputs();
        cx.kernel(|io| io.set(0, io.input(0)?.extended(io.input(1)?)?))
    }
}
