use sardonyx_ir::elements::to_floats;
use sardonyx_tensor::{Tensor, Value};

use super::Padding;
use crate::testing::{assert_close, run_both_ways};

/// Two layers over `x`, and then `head`, which reads `h`.
fn encoder(head: &str) -> String {
    let layer = |from: &str, to: &str| {
        format!(
            "{to}p = MatMul({from}, W)  {to}r = Reshape({to}p, heads)  {to}t = Transpose<perm = [0, 2, 1, 3]>({to}r)
             {to}o = RotaryEmbedding({to}t, table, table)  {to}a = Attention({to}o, {to}o, {to}t, hiding)
             {to}u = Transpose<perm = [0, 2, 1, 3]>({to}a)  {to}m = Reshape({to}u, merged)  {to}s = Add({to}m, {from})
             {to} = LayerNormalization({to}s, Gain)"
        )
    };
    format!(
        "(float[n, 6, 8] x, float[n, 6] mask, float[8, 8] W, float[8] Gain, float[6, 8] Places, float[1, 6, 2] Angles) => (y)
         <int64[4] heads = {{0, 0, 2, 4}}, int64[3] merged = {{0, 0, 8}}, int64[2] middle = {{1, 2}}, int64[1] tokens = {{1}},
          int64[1] last = {{2}}, int64 first = {{0}}, float one = {{1}}, float low = {{-1e4}}, int64[2] rest = {{6, 2}}> {{
            wide = Unsqueeze(mask, middle)  gaps = Sub(one, wide)  hiding = Mul(gaps, low)  e = Add(x, Places)
            items = Shape<end = 1>(x)  size = Concat<axis = 0>(items, rest)  table = Expand(Angles, size)
            {}  {}  {head}
        }}",
        layer("e", "g"),
        layer("g", "h"),
    )
}

const MEAN: &str = "weights = Unsqueeze(mask, last)  kept = Mul(h, weights)  y = ReduceSum(kept, tokens)";
const FIRST: &str = "y = Gather<axis = 1>(h, first)";
/// Padded on the right, on the left, with a hole, and wholly.
const MASK: [u8; 24] = [1, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// Whether the plan skips padding, its output, and the output without any rule.
fn run(head: &str, padding: Padding, spoil: impl Fn(&mut [f32])) -> (bool, Value, Value) {
    let mut x = Vec::from_iter((0..4 * 6 * 8).map(|at| (at as f32 * 0.77).sin()));
    spoil(&mut x);
    let inputs =
        [Tensor::new(&[4, 6, 8], x).unwrap(), Tensor::new(&[4, 6], MASK.map(f32::from).to_vec()).unwrap()];
    let (operators, mut ours, mut plain) = run_both_ways(&encoder(head), padding, &inputs);
    (operators.contains("SkipPadding"), ours.remove(0), plain.remove(0))
}

/// A wholly padded item has scores near −10,000, which keep few digits.
fn without_last_item(value: &Value) -> Value {
    let all = value.view().tensor().unwrap().as_slice::<f32>().unwrap();
    Tensor::vector(all[..all.len() / 4 * 3].to_vec()).into()
}

#[test]
fn padding_is_skipped_where_no_output_shows_it() {
    let by_product = "weights = Unsqueeze(mask, tokens)  y = MatMul(weights, h)";
    let by_choice = "weights = Unsqueeze(mask, last)  gap = Less(weights, one)  c = Where(gap, low, h)  y = ReduceMax(c, tokens)";
    for head in [MEAN, FIRST, by_product, by_choice] {
        let (skips, ours, plain) = run(head, Padding::SkipIfUnseen, |_| ());
        assert!(skips, "{head}");
        assert_close(&without_last_item(&ours), &without_last_item(&plain), head);
    }
    for head in ["y = Identity(h)", "y = ReduceMean(h, tokens)", "y = Softmax<axis = 1>(h)"] {
        assert!(!run(head, Padding::SkipIfUnseen, |_| ()).0, "{head}");
    }
}

#[test]
fn weights_that_disagree_with_the_mask_keep_their_tokens() {
    let head = MEAN.replace(
        "weights = Unsqueeze(mask, last)",
        "other = Sub(one, mask)  weights = Unsqueeze(other, last)",
    );
    let (skips, ours, plain) = run(&head, Padding::SkipIfUnseen, |_| ());
    assert!(skips);
    assert_close(&without_last_item(&ours), &without_last_item(&plain), &head);
}

#[test]
fn a_nan_in_the_padding_spreads_as_the_model_has_it() {
    let (skips, ours, plain) = run(MEAN, Padding::SkipIfUnseen, |x| x[5 * 8] = f32::NAN);
    assert!(skips && to_floats(plain.view().tensor().unwrap()).unwrap()[0].is_nan());
    assert_close(&ours, &plain, MEAN);
}

#[test]
fn on_request_an_output_has_zeros_for_padding() {
    let (skips, ours, plain) = run("y = Tanh(h)", Padding::Skip, |_| ());
    let mut expected = plain.view().tensor().unwrap().as_slice::<f32>().unwrap().to_vec();
    // The item with a hole is computed whole.
    expected
        .chunks_mut(8)
        .zip(&MASK[..12])
        .filter(|(_, real)| **real == 0)
        .for_each(|(row, _)| row.fill(0.0));
    assert!(skips);
    assert_close(&without_last_item(&ours), &without_last_item(&Tensor::vector(expected).into()), "Tanh");
    assert!(!run("y = ReduceMean(h, tokens)", Padding::Skip, |_| ()).0);
}
