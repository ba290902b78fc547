//! Rotary position embedding, as exporters write it: `x·cos + [−x₂, x₁]·sin` for the halves of each head.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Name, NodeRef, Rule, Val};
use sardonyx_ops::fused::{Rotary, RotaryInputs};
use sardonyx_ops::standard::movement::{Concat, Slice, Split};

use crate::matching::{f32_result, replace_with, with_rank};

pub const RULES: &[Rule] = &[Rule("fusing a rotary embedding", fuse_rotary)];

/// `x`, if `value` is half number `which` of its last axis.
fn half_of(value: Val<'_>, which: usize) -> Option<Val<'_>> {
    let node = value.producer()?;
    let x = node.input(0)?;
    let ((size, leading), (half, own_leading)) = (x.shape()?.split_last()?, value.shape()?.split_last()?);
    let starts_right = match (node.geometry::<Slice>(), node.geometry::<Split>()) {
        (Some(axes), _) => {
            axes.iter().all(|axis| axis.step == 1) && axes.last()?.start == half * which as i64
        }
        (_, Some(split)) => split.lengths.len() == 2 && node.output(which) == Some(value),
        _ => false,
    };
    (starts_right && half * 2 == *size && leading == own_leading).then_some(x)
}

/// `x`, if `value` is its second half negated followed by its first half.
fn turned(value: Val<'_>) -> Option<Val<'_>> {
    let join = value.producer().filter(|join| join.node().inputs.len() == 2)?;
    let x = half_of(join.input(1)?, 0)?;
    (join.geometry::<Concat>()? + 1 == x.rank()?
        && half_of(join.input(0)?.made_by("Neg")?.input(0)?, 1)? == x)
        .then_some(x)
}

/// A table as `[batch, tokens, size]`, if it is the same for all of the heads on `head_axis`.
fn table(value: Val<'_>, x: &[Dim], head_axis: usize, b: &Builder<'_>) -> Option<Name> {
    let own = value.shape().filter(|own| own.len() <= 4)?;
    let mut shape = with_rank(own, 4);
    (shape.remove(head_axis) == 1 && shape[1] == x[3 - head_axis] && shape[2] == x[3])
        .then(|| b.reshape(value.name(), &shape))
}

fn fuse_rotary(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let shape = f32_result(root.only("Add")?)?.shape().filter(|shape| shape.len() == 4)?;
    root.either_way().find_map(|(straight, crossed)| {
        let (x, sines) =
            crossed.made_by("Mul")?.either_way().find_map(|(value, sines)| Some((turned(value)?, sines)))?;
        let (_, cosines) = straight.made_by("Mul")?.either_way().find(|(value, _)| *value == x)?;
        [1, 2].into_iter().find_map(|head_axis| {
            let [cosines, sines] = [cosines, sines].map(|own| table(own, shape, head_axis, b));
            let inputs =
                RotaryInputs { x: x.name().clone(), cosines: cosines?, sines: sines?, ..Default::default() };
            let rotary = Rotary { heads_first: head_axis == 1, interleaved: false, per_element: true };
            replace_with(b, &b.emit(rotary, inputs).out())
        })
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn halves_that_are_swapped_and_negated_are_a_rotation() {
        rule("fusing a rotary embedding")
            .turns(
                "(float[1, 2, n, 8] x, float[n, 8] cosines, float[n, 8] sines) => (y) {
                    first, second = Split<axis = 3, num_outputs = 2>(x)  negated = Neg(second)
                    turned = Concat<axis = 3>(negated, first)
                    a = Mul(x, cosines)  b = Mul(turned, sines)  y = Add(a, b)
                }",
            )
            .into("Rotary")
            .but_not_with("first, second =", "second, first =")
            .but_not_with("float[n, 8] sines", "float[2, n, 8] sines");
    }
}
