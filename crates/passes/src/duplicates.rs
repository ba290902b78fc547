//! Computing a value once.

use sardonyx_ir::{Builder, ConstantId, Content, NodeRef, Operation, Rule, Val};
use sardonyx_ops::standard::shape::Identity;

use crate::operators::is_op;

pub const RULES: &[Rule] = &[Rule("reusing an equal node", reuse_equal_node)];

/// How many other readers of an input are compared with a node, which keeps the pass linear.
const MOST_CANDIDATES: usize = 32;
/// Constants up to this length are compared by their elements.
const MOST_COMPARED: usize = 16;

fn reuse_equal_node(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let node = root.node();
    (root.shaped().is_pure() && !is_op!(root, Identity)).then_some(())?;
    let variable = (0..node.inputs.len())
        .filter_map(|index| root.input(index))
        .find(|input| input.constant().is_none() || input.producer().is_some())?;
    let is_twin = |other: &NodeRef<'_>| {
        other.node().op_type == node.op_type
            && other.output(0).is_some_and(Val::is_available)
            && *other != root
            // Sizes that depend on the data have a symbol for each node.
            && other.output(0).and_then(Val::shape) == root.output(0).and_then(Val::shape)
            && (0..node.inputs.len()).all(|index| match root.input(index).zip(other.input(index)) {
                Some((a, b)) => are_equal(a, b),
                None => true,
            })
            && ConstantId::of(&Operation(node)) == ConstantId::of(&Operation(other.node()))
    };
    let twin = variable.users().take(MOST_CANDIDATES).find(is_twin)?;
    b.define_all(&twin.node().outputs);
    Some(())
}

fn are_equal(a: Val<'_>, b: Val<'_>) -> bool {
    let content = |value: Val<'_>| {
        value.descriptor().as_tensor().map(|tensor| matches!(tensor.content, Content::Dims(_)))
    };
    a == b
        || match a.constant().zip(b.constant()) {
            Some((a, b)) => {
                a == b || (a.len().max(b.len()) <= MOST_COMPARED && a.load().is_ok_and(|a| b.load() == Ok(a)))
            }
            None => content(a) == Some(true) && a.descriptor() == b.descriptor(),
        }
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn equal_nodes_are_computed_once() {
        rule("reusing an equal node")
            .turns(
                "(float[n, 4] x) => (y) {
                    a = Softmax<axis = 0>(x)  b = Softmax<axis = 0>(x)  y = Add(a, b)
                }",
            )
            .into("Softmax Add")
            .but_not_with("b = Softmax<axis = 0>", "b = Softmax<axis = 1>");
    }

    #[test]
    fn products_with_other_epilogues_are_not_equal() {
        rule("reusing an equal node")
            .turns(
                "(float[4, 4] x, float[4, 4] W) => (y) {
                    a = Gemm(x, x)  b = Gemm<transB = 0>(x, x)  y = Concat<axis = 0>(a, b)
                }",
            )
            .into("MatMul Concat")
            .but_not_with("transB = 0", "transB = 1");
    }
}
