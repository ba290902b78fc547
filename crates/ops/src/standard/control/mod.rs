//! Operators that run subgraphs.

mod branch;
mod iteration;
mod join;
mod r#loop;
mod scan;
mod sequence_map;

use std::sync::Arc;

pub use branch::If;
pub use r#loop::{Loop, LoopGeometry};
use sardonyx_ir::model::Graph;
pub use scan::{Scan, ScanGeometry};
pub use sequence_map::SequenceMap;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("If").outputs(1..), If::parse);
    dialect.op(Schema::new("Loop").inputs(0..).outputs(1..), Loop::parse);
    dialect.op(Schema::new("Scan").since(8).inputs(1..).outputs(1..), Scan::parse);
    dialect.op(Schema::new("SequenceMap").since(17).inputs(1..).outputs(1..), SequenceMap::parse);
}

/// The graph in an attribute, which must have the node's outputs after `extra` of its own.
fn body(attrs: &Attrs, attribute: &str, extra: usize) -> Result<Arc<Graph>> {
    let graph: Arc<Graph> = attrs.require(attribute)?;
    let (found, needed) = (graph.outputs.len(), attrs.node().outputs.len() + extra);
    ensure!(found >= needed, InvalidModel, "`{attribute}` has {found} outputs but needs {needed}");
    Ok(graph)
}

/// The value of a condition.
fn is_true(condition: TensorView) -> Result<bool> {
    match condition.as_slice()? {
        &[value] => Ok(value),
        _ => bail!(InvalidInput, "a condition must hold one element, but has shape {:?}", condition.shape()),
    }
}
