use super::*;
use crate::{Attention, AttentionSpec, GrowingCache, Heads, KeysAndValues, Mask, TokenSpan};

fn floats([query, key, value]: [Heads; 3]) -> (Heads, KeysAndValues) {
    (query, KeysAndValues::Floats([key, value]))
}

/// Dense strides for a shape whose axes are stored in the given order.
fn strides(shape: [usize; 4], order: [usize; 4]) -> [usize; 4] {
    let (mut strides, mut size) = ([0; 4], 1);
    for axis in order.into_iter().rev() {
        (strides[axis], size) = (size, size * shape[axis]);
    }
    strides
}

fn at<T: Copy>(heads: &Heads<T>, index: [usize; 4]) -> T {
    heads.data[(0..4).map(|axis| index[axis] * heads.strides[axis]).sum::<usize>()]
}

fn naive_row(spec: &AttentionSpec, [q, k, v]: &[Heads; 3], [item, head, query]: [usize; 3]) -> Vec<f64> {
    let (length, key_head) = (
        spec.key_lengths.map_or(spec.keys, |lengths| lengths[item]),
        head / (spec.query_heads / spec.key_heads),
    );
    let padding = if spec.right_padded { spec.queries.saturating_sub(length) } else { 0 };
    let last_at_end = (length + padding) as isize - spec.queries as isize;
    let position = spec.first_position.unwrap_or(last_at_end) + query as isize;
    let score = |key: usize| {
        let term = |i| f64::from(at(q, [item, head, query, i])) * f64::from(at(k, [item, key_head, key, i]));
        let score = f64::from(spec.scale) * (0..spec.head_size).map(term).sum::<f64>();
        let score = spec.softcap.map(f64::from).map_or(score, |cap| cap * (score / cap).tanh());
        let score =
            if spec.kept.is_none_or(|kept| at(&kept, [item, head, query, key]) != 0) { score } else { 0.0 };
        let within =
            |reach: Option<usize>, distance: isize| reach.is_none_or(|reach| distance <= reach as isize);
        match &spec.mask {
            _ if !within(spec.look_back, position - key as isize)
                || !within(spec.look_ahead, key as isize - position) =>
            {
                f64::NEG_INFINITY
            }
            Mask::Additive(mask) => score + f64::from(at(mask, [item, head, query, key])),
            Mask::Boolean(mask) if at(mask, [item, head, query, key]) == 0 => f64::NEG_INFINITY,
            _ => score,
        }
    };
    let weights: Vec<f64> = (0..length).map(score).map(f64::exp).collect();
    let total = weights.iter().sum::<f64>() + spec.sinks.map_or(0.0, |sinks| f64::from(sinks[head]).exp());
    let column = |i| {
        (0..length).map(|key| weights[key] * f64::from(at(v, [item, key_head, key, i]))).sum::<f64>() / total
    };
    (0..spec.value_size).map(|i| if total == 0.0 && spec.zero_if_masked { 0.0 } else { column(i) }).collect()
}

#[test]
fn attention_matches_naive_attention() {
    let random = &mut Random(11);
    for _ in cases(250) {
        let (batch, key_heads, keys) =
            (1 + random.below(2), 1 + random.below(2), random.pick(&[0, 1, 5, 16, 37, 100, 1100]));
        let (query_heads, queries) = (
            key_heads * random.pick(&[1, 3]),
            random.pick(&[0, 1, 1, 2, 7, 30, 61, if key_heads * batch < 3 { 140 } else { 13 }]),
        );
        let (head_size, value_size) =
            (random.pick(&[0, 1, 8, 19, 32, 32, 48]), random.pick(&[1, 8, 21, 70, 16, 16, 80]));
        let shapes = [
            [batch, query_heads, queries, head_size],
            [batch, key_heads, keys, head_size],
            [batch, key_heads, keys, value_size],
        ];
        let orders = [[0, 1, 2, 3], [0, 2, 1, 3], [0, 1, 3, 2]];
        let data = shapes.map(|shape| random.values(shape.iter().product()));
        let inputs = [0, 1, 2].map(|i| Heads {
            data: &data[i],
            strides: strides(shapes[i], random.pick(&orders[..2 + i.min(1)])),
        });

        let mask_shape = [batch, query_heads, queries, keys];
        let mask_strides = strides(mask_shape, orders[0]).map(|stride| random.pick(&[stride, stride, 0]));
        let mut additive = random.values(mask_shape.iter().product());
        additive.iter_mut().filter(|value| **value < -0.4).for_each(|value| *value = f32::NEG_INFINITY);
        let boolean: Vec<u8> = additive.iter().map(|value| value.is_finite().into()).collect();
        let masks = [
            Mask::None,
            Mask::Additive(Heads { data: &additive, strides: mask_strides }),
            Mask::Boolean(Heads { data: &boolean, strides: mask_strides }),
        ];
        let kept: Vec<u8> = additive.iter().map(|_| random.flip().into()).collect();
        let sinks = random.values(query_heads);
        let lengths: Vec<_> = (0..batch).map(|_| random.below(keys + 1)).collect();
        let spec = AttentionSpec {
            batch,
            query_heads,
            key_heads,
            queries,
            keys,
            head_size,
            value_size,
            scale: random.pick(&[0.3, 2.0, -1.0]),
            softcap: random.pick(&[None, None, Some(1.5)]),
            mask: random.pick(&masks),
            kept: random.pick(&[None, None, Some(Heads { data: &kept, strides: mask_strides })]),
            key_lengths: random.pick(&[None, None, Some(&lengths[..])]),
            first_position: random.pick(&[None, None, Some(0), Some(-3), Some(500)]),
            right_padded: random.flip(),
            look_back: random.pick(&[None, None, Some(0), Some(20), Some(600)]),
            look_ahead: random.pick(&[None, Some(0), Some(3)]),
            sinks: random.pick(&[None, None, Some(&sinks[..])]),
            zero_if_masked: random.flip(),
            zero_if_nan: false,
        };
        let shape = [batch, query_heads, queries, value_size];
        let [per_item, per_head, per_row, _] = strides(shape, random.pick(&orders[..2]));
        let mut expected = vec![0.0; shape.iter().product()];
        for row in 0..batch * query_heads * queries {
            let index @ [item, head, query] = unravel(row, &shape[..3]).try_into().unwrap();
            expected[item * per_item + head * per_head + query * per_row..][..value_size]
                .copy_from_slice(&naive_row(&spec, &inputs, index));
        }
        for kernel in Attention::supported() {
            let output = on_any_threads(kernel, |kernel, executor| {
                let mut output = vec![GAP; expected.len()];
                kernel.attend(executor, &spec, floats(inputs), &mut output, [per_item, per_head, per_row]);
                output
            });
            assert_close(
                &output,
                &expected,
                1e-5,
                &(kernel, AttentionSpec { mask: Mask::None, kept: None, ..spec }),
            );
        }
        let new_keys = random.pick(&[1, queries, 20]);
        if spec.suits_growing(new_keys) {
            check_growing(&spec, &inputs, new_keys, [per_item, per_head, per_row], &expected);
        }
    }
}

/// Checks attention that is given the last `new_keys` apart from the others.
fn check_growing(
    spec: &AttentionSpec,
    inputs: &[Heads; 3],
    new_keys: usize,
    strides: [usize; 3],
    expected: &[f64],
) {
    let dense = |side: usize, keys: std::ops::Range<usize>| {
        let shape = [spec.batch, spec.key_heads, keys.len(), [spec.head_size, spec.value_size][side]];
        Vec::from_iter((0..shape.iter().product()).map(|index| {
            let [item, head, key, column] = unravel(index, &shape).try_into().unwrap();
            at(&inputs[1 + side], [item, head, keys.start + key, column])
        }))
    };
    let [past, new, whole] = [0..spec.keys - new_keys, spec.keys - new_keys..spec.keys, 0..spec.keys]
        .map(|keys| [0, 1].map(|side| dense(side, keys.clone())));
    for kernel in Attention::supported() {
        let output = on_any_threads(kernel, |kernel, executor| {
            let (mut output, mut joined) =
                (vec![GAP; expected.len()], whole.each_ref().map(|side| vec![GAP; side.len()]));
            let [keys, values] = &mut joined;
            let sides = [(0, keys), (1, values)].map(|(side, present)| GrowingCache {
                past: &past[side],
                new: &new[side],
                present,
            });
            kernel.attend_growing(executor, spec, (inputs[0], sides, new_keys), &mut output, strides);
            assert!(joined == whole, "{kernel:?} joined the cache wrongly");
            output
        });
        assert_close(
            &output,
            expected,
            1e-5,
            &(kernel, new_keys, AttentionSpec { mask: Mask::None, kept: None, ..*spec }),
        );
    }
}

#[test]
fn keys_past_an_items_length_are_never_read() {
    let mut data = Random(12).values(40 * 8);
    data[33 * 8..].fill(f32::NAN);
    for (kernel, queries) in Attention::supported().flat_map(|kernel| [(kernel, 1), (kernel, 30)]) {
        let spec = AttentionSpec {
            batch: 1,
            query_heads: 1,
            key_heads: 1,
            queries,
            keys: 40,
            head_size: 8,
            value_size: 8,
            scale: 1.0,
            key_lengths: Some(&[33]),
            ..AttentionSpec::default()
        };
        let mut output = vec![f32::NAN; queries * 8];
        kernel.attend(
            Executor::serial(),
            &spec,
            floats([Heads { data: &data, strides: [0, 0, 8, 1] }; 3]),
            &mut output,
            [0, 0, 8],
        );
        assert!(output.iter().all(|value| value.is_finite()));
    }
}

/// Self-attention of two heads over `[batch, tokens, heads, 16]`.
fn self_attention<'a>(batch: usize, tokens: usize) -> (AttentionSpec<'a>, [usize; 4]) {
    let spec = AttentionSpec {
        batch,
        query_heads: 2,
        key_heads: 2,
        queries: tokens,
        keys: tokens,
        head_size: 16,
        value_size: 16,
        scale: 0.25,
        ..AttentionSpec::default()
    };
    (spec, [tokens * 32, 16, 32, 1])
}

fn attended(kernel: Attention, spec: &AttentionSpec, operands: (Heads, KeysAndValues)) -> Vec<f32> {
    on_any_threads(kernel, |kernel, executor| {
        let mut output = vec![GAP; spec.batch * spec.queries * 32];
        kernel.attend(executor, spec, operands, &mut output, [spec.queries * 32, 16, 32]);
        output.into_iter().map(|value| if value.is_nan() { f32::NAN } else { value }).collect()
    })
}

#[test]
fn leaving_out_masked_keys_changes_no_bit() {
    const TOKENS: usize = 90;
    let (random, (spec, strides)) = (&mut Random(13), self_attention(1, TOKENS));
    let spoilers = [None, Some((1, f32::NAN)), Some((2, f32::INFINITY)), Some((1, 1e7)), Some((0, 1e38))];
    for (low, spoiler) in
        [-1e4, f32::MIN, f32::NEG_INFINITY].into_iter().flat_map(|low| spoilers.map(|own| (low, own)))
    {
        let mut data = [(); 3].map(|()| random.values(TOKENS * 32));
        spoiler.inspect(|&(side, value)| data[side][80 * 32] = value);
        // A sliding window, and a row that sees nothing.
        let is_seen =
            |at: usize| (at % TOKENS..at % TOKENS + 40).contains(&(at / TOKENS)) && at / TOKENS != 50;
        let mask = Vec::from_iter((0..TOKENS * TOKENS).map(|at| if is_seen(at) { 0.0 } else { low }));
        // A mask whose keys are not contiguous is never looked through.
        let spread = Vec::from_iter(mask.iter().flat_map(|&value| [value; 2]));
        for kernel in Attention::supported() {
            let [skipping, plain] = [(&mask, 1), (&spread, 2)].map(|(mask, step)| {
                let mask = Mask::Additive(Heads { data: mask, strides: [0, 0, step * TOKENS, step] });
                let operands = floats([0, 1, 2].map(|side| Heads { data: &data[side], strides }));
                Vec::from_iter(
                    attended(kernel, &AttentionSpec { mask, ..spec }, operands).into_iter().map(f32::to_bits),
                )
            });
            assert!(skipping == plain, "{kernel:?} with a mask of {low} and {spoiler:?}");
        }
    }
}

#[test]
fn a_cache_of_halves_gives_what_its_floats_do() {
    let (random, (spec, strides)) = (&mut Random(14), self_attention(1, 300));
    let halves = [(); 2]
        .map(|()| Vec::from_iter(random.values(300 * 32).into_iter().map(sardonyx_tensor::f16::from_f32)));
    let wide = halves.each_ref().map(|side| Vec::from_iter(side.iter().map(|value| value.to_f32())));
    let query = Heads { data: &wide[1], strides };
    for (kernel, queries) in
        Attention::supported().flat_map(|kernel| [1, 5, 9, 40].map(|queries| (kernel, queries)))
    {
        let spec = AttentionSpec { queries, look_ahead: Some(0), ..spec };
        let caches = [
            KeysAndValues::Halves(halves.each_ref().map(|side| Heads { data: side, strides })),
            KeysAndValues::Floats(wide.each_ref().map(|side| Heads { data: side, strides })),
        ];
        let [narrow, plain] = caches.map(|cache| attended(kernel, &spec, (query, cache)));
        assert_eq!(narrow, plain);
    }
}

#[test]
fn items_without_their_padding_attend_as_with_it() {
    const TOKENS: usize = 40;
    let random = &mut Random(15);
    for (batch, look_back) in [(3, None), (20, Some(7))] {
        let ((spec, strides), data) = (self_attention(batch, TOKENS), random.values(batch * TOKENS * 32));
        let (mut spans, mut mask, mut kept) = (Vec::new(), vec![f32::MIN; batch * TOKENS], Vec::new());
        for item in 0..batch {
            let (start, len) = (random.below(9), random.below(30));
            spans.push(TokenSpan { start, row: kept.len(), len });
            kept.extend(item * TOKENS + start..item * TOKENS + start + len);
        }
        kept.iter().for_each(|&token| mask[token] = random.values(1)[0]);
        let rows_of =
            |all: &[f32]| Vec::from_iter(kept.iter().flat_map(|token| &all[token * 32..][..32]).copied());
        let mask = Mask::Additive(Heads { data: &mask, strides: [TOKENS, 0, 0, 1] });
        let (spec, packed) = (AttentionSpec { mask, look_back, ..spec }, rows_of(&data));
        for kernel in Attention::supported() {
            let expected = rows_of(&attended(kernel, &spec, floats([Heads { data: &data, strides }; 3])));
            let output = on_any_threads(kernel, |kernel, executor| {
                let mut output = vec![GAP; packed.len()];
                kernel.attend_within(
                    executor,
                    &spec,
                    &spans,
                    [Heads { data: &packed, strides }; 3],
                    &mut output,
                    [0, 16, 32],
                );
                output
            });
            assert_close(
                &output,
                &Vec::from_iter(expected.into_iter().map(f64::from)),
                1e-5,
                &(kernel, batch),
            );
        }
    }
}
