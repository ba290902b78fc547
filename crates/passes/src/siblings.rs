//! Products of one input that run as one: Q, K and V, or a gate and the value that it multiplies.

use sardonyx_ir::{Builder, Inputs, Name, NodeRef, Rule, Val};
use sardonyx_ops::fused::epilogue::GATE;
use sardonyx_ops::fused::siblings::{MEMBER_INPUTS, Member};
use sardonyx_ops::fused::{BlockInputs, BlockMatMul, MatMul, MatMuls, Norm, NormInputs};

use crate::matching::{f32_result, made_as, replace_with};

/// For when epilogues are complete.
pub const RULES: &[Rule] = &[
    Rule("computing a gate with its product", join_gate),
    Rule("computing products of one input together", join_siblings),
    Rule("normalising in the products that read the result", absorb_norm),
];

const MOST_MEMBERS: usize = 4;
/// A narrower product has a better form of its own.
const LEAST_COLUMNS: i64 = 16;

/// A product as a member with its own inputs, if it has constant weights and no matrix but perhaps a gate.
fn member(node: NodeRef<'_>) -> Option<(Member, [Name; MEMBER_INPUTS])> {
    let floats =
        node.op::<MatMul>().filter(|op| !op.transposed[0] && node.input(1).and_then(Val::rank) == Some(2));
    let member =
        floats.copied().map(Member::Floats).or(node.op::<BlockMatMul>().copied().map(Member::Blocks))?;
    let is_constant = |index| node.input(index).is_none_or(|own| index == GATE || own.constant().is_some());
    let BlockInputs { product, scales, zero_points } = Inputs::of(node.node());
    let is_plain = product.residual.is_empty()
        && product.addend.is_empty()
        && (1..node.node().inputs.len()).all(is_constant);
    let is_wide = f32_result(node)?.shape()?.last()?.as_const()? >= LEAST_COLUMNS;
    (is_plain && is_wide && node.input(0)?.constant().is_none())
        .then_some((member, [product.right, product.bias, scales, zero_points]))
}

fn emit(root: NodeRef<'_>, nodes: &[NodeRef<'_>], is_gated: bool, b: &Builder<'_>) -> Option<Vec<Name>> {
    let (members, own): (Vec<_>, Vec<_>) = nodes.iter().map(|&node| member(node)).collect::<Option<_>>()?;
    members.iter().all(|member| member.goes_with(&members[0])).then_some(())?;
    let inputs = [root.input(0)?.name().clone()].into_iter().chain(own.into_iter().flatten()).collect();
    Some(b.emit(MatMuls { members, is_gated, norm: None }, inputs).outs(nodes.len() - usize::from(is_gated)))
}

fn join_gate(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    member(root)?;
    let gate = root
        .input(GATE)?
        .single_use()?
        .producer()
        .filter(|gate| gate.input(0) == root.input(0) && gate.input(GATE).is_none())?;
    replace_with(b, &emit(root, &[gate, root], true, b)?[0])
}

fn join_siblings(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (first, x) = (member(root)?.0, root.input(0)?);
    let is_sibling = |node: &NodeRef<'_>| {
        let Some(result) = node.output(0).filter(|_| node.input(0) == Some(x) && node.input(GATE).is_none())
        else {
            return false;
        };
        let gates = result.users().any(|user| user.input(GATE) == Some(result) && user.input(0) == Some(x));
        !gates && !result.is_available() && member(*node).is_some_and(|(own, _)| own.goes_with(&first))
    };
    let others = x.users().take(4 * MOST_MEMBERS).filter(|node| *node != root).filter(is_sibling);
    let nodes = Vec::from_iter([root].into_iter().chain(others).take(MOST_MEMBERS));
    (nodes.len() > 1 && is_sibling(&root)).then_some(())?;
    for (node, result) in nodes.iter().zip(emit(root, &nodes, false, b)?) {
        b.redefine(node.output(0)?.name(), &result);
    }
    Some(())
}

/// For a few rows, a step of its own costs a norm more than its arithmetic does.
fn absorb_norm(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let products = root.op::<MatMuls>().filter(|op| op.norm.is_none())?;
    let (node, &norm) = made_as::<Norm>(root.input(0)?.single_use()?)?;
    let NormInputs { x, scale, bias, residual } = Inputs::of(node.node());
    let is_last = *node.geometry::<Norm>()? + 1 == root.input(0)?.rank()?;
    let is_alone = node.output(0) == root.input(0) && (1..4).all(|index| node.output(index).is_none());
    (is_last && is_alone && residual.is_empty()).then_some(())?;
    let mut inputs = root.node().inputs.clone();
    inputs.resize(1 + products.members.len() * MEMBER_INPUTS, Name::default());
    inputs[0] = x;
    inputs.extend([scale, bias]);
    b.define_all(
        &b.emit(MatMuls { norm: Some(norm), ..products.clone() }, inputs).outs(root.node().outputs.len()),
    );
    Some(())
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_gate_is_never_stored() {
        rule("computing a gate with its product")
            .turns(
                "(float[n, 8] x, float[n, 8] z, float[8, 300] G, float[300, 8] U, float[300] B) => (y) {
                    g = MatMul(x, G)  s = Sigmoid(g)  u = Gemm<transB = 1>(x, U, B)  y = Mul(u, s)
                }",
            )
            .into("MatMuls")
            .but_not_with("MatMul(x, G)", "MatMul(z, G)")
            .but_not_with("(y)", "(y, s)");
    }

    #[test]
    fn products_of_one_input_are_one_node() {
        rule("computing products of one input together")
            .turns(
                "(float[2, n, 8] x, float[8, 19] Q, float[8, 40] K, float[8, 16] V, float[8, 19] fed, float[40] B) => (q, k, v) {
                    q = MatMul(x, Q)  p = MatMul(x, K)  k = Add(p, B)  r = MatMul(x, V)  v = Relu(r)
                }",
            )
            .into("MatMuls")
            .but_not_with("MatMul(x, Q)  p = MatMul(x, K)  k = Add(p, B)", "MatMul(x, fed)  k = Neg(x)");
    }

    #[test]
    fn a_norm_that_only_they_read_is_part_of_them() {
        rule("normalising in the products that read the result")
            .turns(
                "(float[n, 8] x, float[8] Scale, float[8] Bias, float[8, 19] Q, float[8, 40] K) => (q, k) {
                    h = LayerNormalization<axis = 1>(x, Scale, Bias)  q = MatMul(h, Q)  k = MatMul(h, K)
                }",
            )
            .into("MatMuls")
            .but_not_with("(q, k)", "(q, k, h)")
            .but_not_with("axis = 1", "axis = 0")
            .but_not_with("(q, k) {\n                    h =", "(q, k, mean) { h, mean =");
    }

    #[test]
    fn quantised_ones_share_their_rounded_input_if_their_blocks_agree() {
        rule("computing products of one input together")
            .turns(
                "(float[n, 32] x, uint8[16, 1, 16] Q, uint8[16, 1, 16] K, float[16] Small) => (q, k) {
                    q = com.microsoft.MatMulNBits<K = 32, N = 16, block_size = 32, accuracy_level = 4>(x, Q, Small)
                    k = com.microsoft.MatMulNBits<accuracy_level = 4, K = 32, N = 16, block_size = 32>(x, K, Small)
                }",
            )
            .into("MatMuls")
            .but_not_with("<accuracy_level = 4, ", "<");
    }
}
