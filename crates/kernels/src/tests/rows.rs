use super::*;
use crate::{CopyAxis, Norm, Normalize, Reduce, Reduction, Softmax, Transpose};

const LENGTHS: [usize; 9] = [1, 2, 7, 8, 17, 32, 65, 197, 9001];

fn widened(values: &[f32]) -> impl Iterator<Item = f64> + Clone {
    values.iter().map(|&x| f64::from(x))
}

#[test]
fn softmax_survives_large_and_special_values() {
    for (len, logarithm) in LENGTHS.into_iter().flat_map(|len| [(len, false), (len, true)]) {
        let mut input: Vec<f32> = Random(4).values(5 * len).iter().map(|x| 60.0 * x - 500.0).collect();
        (input[len], input[2 * len], input[4 * len - 1]) = (f32::NEG_INFINITY, f32::NAN, f32::INFINITY);
        let rows = input.chunks(len).flat_map(|row| {
            let peak = widened(row).fold(f64::NEG_INFINITY, f64::max);
            let log_sum = widened(row).map(|x| (x - peak).exp()).sum::<f64>().ln();
            widened(row).map(move |x| x - peak - log_sum).map(move |x| if logarithm { x } else { x.exp() })
        });
        let expected: Vec<_> = rows.collect();
        for (kernel, in_place) in Softmax::supported().flat_map(|kernel| [(kernel, false), (kernel, true)]) {
            let output = on_any_threads(kernel, |kernel, executor| {
                let (from, mut output) =
                    if in_place { (None, input.clone()) } else { (Some(&input[..]), vec![0.0; 5 * len]) };
                (if logarithm { Softmax::log_softmax } else { Softmax::softmax })(
                    kernel,
                    executor,
                    len,
                    from,
                    &mut output,
                );
                output
            });
            assert_close(&output, &expected, 5e-7, &(kernel, len, logarithm));
        }
    }
}

#[test]
fn log_softmax_keeps_small_log_probabilities() {
    for kernel in Softmax::supported() {
        let mut row = [0.0, -18.0, -18.0];
        kernel.log_softmax(Executor::serial(), 3, None, &mut row);
        assert_close(&[row[0] * 1e8], &[-2e8 * (-18f64).exp()], 5e-7, &kernel);
    }
}

#[test]
fn norms_do_not_cancel() {
    let random = &mut Random(5);
    for _ in cases(100) {
        let (len, rms, in_place, keep_sum) =
            (random.pick(&LENGTHS[2..]), random.flip(), random.flip(), random.flip());
        let input: Vec<f32> = random.values(3 * len).iter().map(|x| x + 100.0).collect();
        let [scale, bias, residual] =
            [len, len, 3 * len].map(|len| random.flip().then(|| random.values(len)));
        let at = |data: &Option<Vec<f32>>, index: usize, absent: f32| {
            data.as_ref().map_or(absent, |data| data[index])
        };
        let sum: Vec<f32> = (0..3 * len).map(|i| input[i] + at(&residual, i, 0.0)).collect();
        let (mut expected, mut statistics) = (Vec::new(), [0.0; 6]);
        for (index, row) in sum.chunks(len).enumerate() {
            let mean = if rms { 0.0 } else { widened(row).sum::<f64>() / len as f64 };
            let inverse =
                (widened(row).map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64 + 0.01).sqrt().recip();
            let affine =
                |(i, x)| (x - mean) * inverse * f64::from(at(&scale, i, 1.0)) + f64::from(at(&bias, i, 0.0));
            expected.extend(widened(row).enumerate().map(affine));
            (statistics[index], statistics[3 + index]) = (mean, inverse);
        }
        expected.extend(statistics);
        for kernel in Normalize::supported() {
            let output = on_any_threads(kernel, |kernel, executor| {
                let (mut output, mut kept) =
                    (if in_place { input.clone() } else { vec![0.0; 3 * len] }, vec![0.0; 3 * len]);
                let (mut mean, mut inverse) = ([0.0; 3], [0.0; 3]);
                let norm = Norm {
                    len,
                    rms,
                    epsilon: 0.01,
                    scale: scale.as_deref(),
                    bias: bias.as_deref(),
                    residual: residual.as_deref(),
                    sum: keep_sum.then_some(&mut kept),
                    mean: Some(&mut mean),
                    inverse_deviation: Some(&mut inverse),
                };
                kernel.normalize(executor, norm, (!in_place).then_some(&input), &mut output);
                assert!(!keep_sum || kept == sum);
                [&output[..], &mean, &inverse].concat()
            });
            // The mean, near 100, is itself rounded to about 1e-5.
            assert_close(&output, &expected, 1e-4, &(kernel, len, rms));
        }
    }
}

#[test]
fn reductions_match_naive_ones() {
    use Reduction::*;
    let random = &mut Random(6);
    for _ in cases(300) {
        let shape @ [outer, len, inner] =
            [random.below(4), random.pick(&[0, 1, 7, 33, 70, 600]), random.pick(&[0, 1, 1, 1, 3, 8, 37, 70])];
        let (reduction, mut input) =
            (random.pick(&[Sum, Mean, SumOfSquares, Max, Min]), random.values(outer * len * inner));
        if let Some(value) = input.get_mut(random.below(200)) {
            *value = f32::NAN;
        }
        let expected = with_gaps(outer, inner, inner, |row, column| {
            let values = (0..len).map(|i| f64::from(input[(row * len + i) * inner + column]));
            match reduction {
                _ if values.clone().any(f64::is_nan) => f64::NAN,
                Sum => values.sum(),
                Mean => values.sum::<f64>() / len as f64,
                SumOfSquares => values.map(|x| x * x).sum(),
                Max => values.fold(f64::NEG_INFINITY, f64::max),
                Min => values.fold(f64::INFINITY, f64::min),
            }
        });
        for kernel in Reduce::supported() {
            let output = on_any_threads(kernel, |kernel, executor| {
                let mut output = vec![GAP; outer * inner];
                kernel.reduce(executor, reduction, shape, &input, &mut output);
                output
            });
            assert_close(&output, &expected, 2e-5, &(kernel, reduction, shape));
        }
    }
}

#[test]
fn permutations_and_strided_copies_move_every_element() {
    let random = &mut Random(7);
    for _ in cases(300) {
        let rank = random.below(5);
        let sizes: &[usize] = if rank <= 2 { &[0, 1, 3, 8, 19, 150, 300] } else { &[1, 2, 3, 9, 17] };
        let shape: Vec<_> = (0..rank).map(|_| random.pick(sizes)).collect();
        let mut order: Vec<_> = (0..rank).collect();
        (0..rank).for_each(|axis| order.swap(axis, random.below(axis + 1)));
        let (bytes, len, plain) =
            (random.pick(&[1, 2, 4, 4, 4, 8, 16]), shape.iter().product::<usize>(), random.flip());
        let input: Vec<u8> = (0..len * bytes).map(|_| random.next() as u8).collect();
        let permuted: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
        let spread = if plain { 1 } else { 1 + random.below(2) };
        let axes: Vec<_> = (0..rank)
            .map(|i| CopyAxis {
                size: permuted[i],
                from: shape[order[i] + 1..].iter().product::<usize>() as isize
                    * if plain { 1 } else { random.pick(&[1, 1, 0, -1]) },
                to: permuted[i + 1..].iter().product::<usize>() * spread,
            })
            .collect();
        let origin: isize =
            axes.iter().map(|axis| (axis.size as isize - 1).max(0) * (-axis.from).max(0)).sum();
        let mut expected = vec![0; len * spread * bytes];
        for index in 0..len {
            let from: isize =
                unravel(index, &permuted).iter().zip(&axes).map(|(&at, axis)| at as isize * axis.from).sum();
            expected[index * spread * bytes..][..bytes]
                .copy_from_slice(&input[(origin + from) as usize * bytes..][..bytes]);
        }
        for kernel in Transpose::supported() {
            let output = on_any_threads(kernel, |kernel, executor| {
                let mut output = vec![0; expected.len()];
                match plain {
                    true => kernel.permute(executor, bytes, &shape, &order, &input, &mut output),
                    false => kernel.copy(executor, bytes, &axes, &input, origin as usize, &mut output),
                }
                output
            });
            assert!(output == expected, "{kernel:?} {bytes} {axes:?}");
        }
    }
}

#[test]
fn groups_of_channels_have_their_moments() {
    let random = &mut Random(32);
    for _ in cases(40) {
        let (images, pixels) = (random.below(3), random.pick(&[1, 7, 64, 200]));
        let (groups, size, offset) =
            (random.pick(&[1, 3, 20]), random.pick(&[1, 2, 9]), random.pick(&[0.0, 30.0]));
        let shape = crate::Groups { images, pixels, channels: groups * size, groups, epsilon: 0.1 };
        let input: Vec<f32> =
            random.values(images * pixels * groups * size).iter().map(|x| x + offset).collect();
        let statistics = |index: usize| {
            let (image, group) = (index / shape.channels, index % shape.channels / size);
            let at = |at: usize| (image * pixels + at / size) * shape.channels + group * size + at % size;
            let own = Vec::from_iter((0..pixels * size).map(|index| f64::from(input[at(index)])));
            let mean = own.iter().sum::<f64>() / own.len() as f64;
            let variance = own.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / own.len() as f64;
            (mean, (variance + 0.1).sqrt().recip())
        };
        let (means, factors): (Vec<f64>, Vec<f64>) = (0..images * shape.channels).map(statistics).unzip();
        for kernel in Normalize::supported() {
            let both = on_any_threads(kernel, |kernel, executor| {
                let mut both = vec![GAP; 2 * means.len()];
                kernel.moments(executor, &shape, &input, both.split_at_mut(means.len()).into());
                both
            });
            assert_close(&both, &[&means[..], &factors].concat(), 2e-6, &(kernel, shape));
        }
    }
}
