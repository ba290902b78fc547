//! If.

use std::sync::Arc;

use sardonyx_ir::limits::is_unwieldy;
use sardonyx_ir::model::Graph;

use super::join::join;
use super::{body, is_true};
use crate::support::formulas::scalar_value;
use crate::support::prelude::*;

const THEN: &str = "then_branch";
const ELSE: &str = "else_branch";

/// Runs one of two subgraphs.
pub struct If {
    then: Arc<Graph>,
    otherwise: Arc<Graph>,
}

impl If {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { then: body(attrs, THEN, 0)?, otherwise: body(attrs, ELSE, 0)? })
    }
}

impl Op for If {
    type Geometry = ();

    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        if let Ok(condition) = inputs.constant(0) {
            let branch = if is_true(condition.view())? { &self.then } else { &self.otherwise };
            builder.define_all(&builder.inline(branch, &[])?);
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let condition = scalar_value(cx, 0).map(|value| value.differs(0));
        let (then, otherwise) = (cx.subgraph(THEN, Vec::new())?, cx.subgraph(ELSE, Vec::new())?);
        // If the data decides, a branch must be able to run wherever the other cannot.
        let needed = match &condition {
            Some(condition) => [condition.clone(), !condition],
            None => [(ELSE, &then), (THEN, &otherwise)]
                .map(|(other, own)| (!cx.body_condition(other)).and(own.is_some())),
        };
        cx.require_body(THEN, &needed[0])?;
        cx.require_body(ELSE, &needed[1])?;
        for index in 0..cx.output_count() {
            let output = match (&then, &otherwise) {
                (Some(then), Some(otherwise)) => {
                    either(cx, condition.as_ref(), &then[index], &otherwise[index])
                }
                // The elements are left unknown so that the node runs, and fails if it takes the other branch.
                (Some(only), None) | (None, Some(only)) => only[index]
                    .as_tensor()
                    .map_or_else(|| only[index].clone(), |tensor| tensor.without_content().into()),
                (None, None) => Descriptor::Unknown,
            };
            cx.set(index, output);
        }
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        cx.supplies_outputs();
        cx.kernel(|io| {
            let outputs = io.run_body(if is_true(io.input(0)?)? { THEN } else { ELSE }, &[])?;
            outputs.into_iter().enumerate().try_for_each(|(index, value)| io.set(index, value))
        })
    }
}

fn either(cx: &mut Infer, condition: Option<&Cond>, then: &Descriptor, otherwise: &Descriptor) -> Descriptor {
    join(then, otherwise, &mut |a, b| match condition {
        _ if cx.is_fresh(a) || cx.is_fresh(b) => cx.fresh("If_n", None),
        Some(condition) => match cx.simplify(&Dim::select(condition, a, b)) {
            size if is_unwieldy(&size) => cx.fresh("If_n", Some(a.max(b))),
            size => size,
        },
        None => cx.fresh("If_n", Some(a.max(b))),
    })
}
