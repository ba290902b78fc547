//! Tree ensembles in reports.

use sardonyx::tools::TreeEnsemble;
use serde_json::{Value, json};

pub fn describe(ensemble: &TreeEnsemble) -> String {
    let TreeEnsemble { node, trees, branches, leaves, depth, comparisons, outputs, .. } = ensemble;
    format!(
        "`{node}`: {trees} trees of depth up to {depth}, {branches} branches, {leaves} leaves, {outputs} {}; \
         at most {comparisons} comparisons a row",
        if *outputs == 1 { "output" } else { "outputs" }
    )
}

pub fn to_json(all: &[TreeEnsemble]) -> Value {
    let one =
        |TreeEnsemble { node, trees, branches, leaves, depth, comparisons, outputs, .. }: &TreeEnsemble| {
            json!({
                "node": node.as_str(),
                "trees": trees,
                "branches": branches,
                "leaves": leaves,
                "depth": depth,
                "comparisons": comparisons,
                "outputs": outputs,
            })
        };
    all.iter().map(one).collect()
}
