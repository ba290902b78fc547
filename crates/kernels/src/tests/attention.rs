use super::*;
use crate::{Attention, AttentionSpec, Heads, Mask};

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
        let (head_size, value_size) = (random.pick(&[0, 1, 8, 19, 32]), random.pick(&[1, 8, 21, 70]));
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
                kernel.attend(executor, &spec, inputs, &mut output, [per_item, per_head, per_row]);
                output
            });
            assert_close(
                &output,
                &expected,
                1e-5,
                &(kernel, AttentionSpec { mask: Mask::None, kept: None, ..spec }),
            );
        }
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
            [Heads { data: &data, strides: [0, 0, 8, 1] }; 3],
            &mut output,
            [0, 0, 8],
        );
        assert!(output.iter().all(|value| value.is_finite()));
    }
}
