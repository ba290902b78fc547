use super::*;
use crate::{Conv, ConvShape, Pool, Pooling, RowsMut, WindowAxis};

/// Sizes need not be consistent: whatever lies outside the input is padding.
pub(super) fn random_window(random: &mut Random) -> Vec<WindowAxis> {
    let rank = random.pick(&[1, 2, 2, 2, 3]);
    let (largest, pointwise) = ([40, 10, 4][rank - 1], random.below(8) == 0);
    let axis = |_| {
        let (input, output) = (random.below(largest * 8).div_ceil(8), random.below(largest * 8).div_ceil(8));
        let [pad_begin, pad_end] = [(); 2].map(|()| random.pick(&[0, 0, 1, 1, 2, 3, -1]));
        let (kernel, stride, dilation) =
            (1 + random.below(largest.min(6) - 1), random.pick(&[1, 1, 2, 3, 4]), random.pick(&[1, 1, 2]));
        match pointwise {
            true => {
                WindowAxis { input, output: input, kernel: 1, stride: 1, dilation, pad_begin: 0, pad_end: 0 }
            }
            false => WindowAxis { input, output, kernel, stride, dilation, pad_begin, pad_end },
        }
    };
    (0..rank).map(axis).collect()
}

pub(super) fn sizes(window: &[WindowAxis], size: fn(&WindowAxis) -> usize) -> Vec<usize> {
    window.iter().map(size).collect()
}

pub(super) fn pixels(window: &[WindowAxis], images: usize) -> [usize; 2] {
    [sizes(window, |axis| axis.input), sizes(window, |axis| axis.output)]
        .map(|sizes| images * sizes.iter().product::<usize>())
}

/// For each tap of an output pixel, the input pixel that it reads and whether it is within the pads.
pub(super) fn taps(window: &[WindowAxis], transposed: bool, pixel: usize) -> Vec<(Option<usize>, bool)> {
    let (kernel, outputs) = (sizes(window, |axis| axis.kernel), sizes(window, |axis| axis.output));
    let (image, at) = (pixel / outputs.iter().product::<usize>(), unravel(pixel, &outputs));
    let tap = |tap| {
        let (mut source, mut padded) = (Some(image), true);
        for ((axis, &at), tap) in window.iter().zip(&at).zip(unravel(tap, &kernel)) {
            let (at, stride, reach) =
                (at as isize, axis.stride as isize, (tap * axis.dilation) as isize - axis.pad_begin);
            let position = if transposed { (at - reach) / stride } else { at * stride + reach };
            let inside =
                (0..axis.input as isize).contains(&position) && (!transposed || (at - reach) % stride == 0);
            source = source.filter(|_| inside).map(|outer| outer * axis.input + position as usize);
            padded &= position < axis.input as isize + axis.pad_end;
        }
        (source, padded)
    };
    (0..kernel.iter().product()).map(tap).collect()
}

/// How a convolution is computed.
#[derive(Clone, Copy, PartialEq)]
enum Method {
    Direct,
    Transposed,
    /// Winograd's, with this value in place of a run of the input's pixels. The outputs that read a huge one are
    /// left unchecked, since their sums cancel.
    Winograd(Option<f32>),
}

fn check_convolution(
    random: &mut Random,
    window: &[WindowAxis],
    [groups, ins, outs]: [usize; 3],
    method: Method,
    tolerance: f64,
) {
    let transposed = method == Method::Transposed;
    let (images, kernel) = (1 + random.below(2), sizes(window, |axis| axis.kernel));
    let ([inputs, outputs], size) = (pixels(window, images), kernel.iter().product::<usize>());
    let shape = ConvShape {
        input_channels: groups * ins,
        output_channels: groups * outs,
        groups,
        kernel: &kernel,
        strides: &sizes(window, |axis| axis.stride),
        dilations: &sizes(window, |axis| axis.dilation),
        transposed,
        output_pixels: random.pick(&[None, Some(1000)]),
    };
    let (pitch, stride) = (groups * ins + random.pick(&[0, 0, 2]), groups * outs + random.below(2));
    let (mut input, mut weights) =
        (random.values(extent(inputs, groups * ins, pitch)), random.values(groups * ins * outs * size));
    let mut filled = 0..0;
    if let Method::Winograd(Some(filler)) = method {
        let (first, len) = (random.below(inputs), random.pick(&[1, inputs / 3]));
        filled = first..first + len;
        input.iter_mut().skip(first * pitch).take(len * pitch).for_each(|value| *value = filler);
    }
    if !matches!(method, Method::Winograd(_)) && random.flip() {
        weights.iter_mut().for_each(|weight| *weight = (*weight * 64.0).round() / 64.0);
    }
    let epilogue = OwnedEpilogue::new(random, outputs, groups * outs);
    let sources: Vec<_> = (0..outputs).map(|pixel| taps(window, transposed, pixel)).collect();
    let mut expected = with_gaps(outputs, groups * outs, stride, |pixel, channel| {
        let (group, mut sum) = (channel / outs, 0.0);
        for (tap, source) in
            sources[pixel].iter().enumerate().filter_map(|(tap, source)| Some((tap, source.0?)))
        {
            for i in 0..ins {
                let pair =
                    if transposed { (group * ins + i) * outs + channel % outs } else { channel * ins + i };
                sum += f64::from(input[source * pitch + group * ins + i])
                    * f64::from(weights[pair * size + tap]);
            }
        }
        epilogue.apply(sum, pixel, channel)
    });
    for conv in Conv::supported() {
        let mut output = on_any_threads(conv, |conv, executor| {
            let (packed, mut output) =
                (conv.pack(executor, &shape, &weights).unwrap(), vec![GAP; expected.len()]);
            let (from, to) = (Rows::new(&input, pitch), RowsMut::new(&mut output, stride));
            if let Method::Winograd(_) = method {
                let (sampled, direct) =
                    (conv.pack_winograd(executor, &shape, &weights).unwrap().unwrap(), || {
                        Ok::<_, ()>(&packed)
                    });
                conv.convolve_winograd(
                    executor,
                    &sampled,
                    direct,
                    images,
                    window,
                    from,
                    to,
                    &epilogue.borrow(),
                )
                .unwrap();
            } else {
                conv.convolve(executor, &packed, images, window, from, to, &epilogue.borrow());
            }
            // The sign of a NaN is unspecified.
            output.into_iter().map(|value| if value.is_nan() { f32::NAN } else { value }).collect()
        });
        for pixel in (0..outputs)
            .filter(|&pixel| sources[pixel].iter().any(|tap| tap.0.is_some_and(|at| filled.contains(&at))))
        {
            output[pixel * stride..][..outs].fill(0.0);
            expected[pixel * stride..][..outs].fill(0.0);
        }
        assert_close(&output, &expected, tolerance, &(conv, shape, window));
    }
}

#[test]
fn convolutions_match_naive_ones() {
    let random = &mut Random(8);
    let channels = [
        [1, 3, 16],
        [1, 1, 5],
        [1, 15, 37],
        [2, 17, 20],
        [1, 0, 3],
        [1, 4, 0],
        [3, 4, 9],
        [5, 1, 2],
        [3, 1, 1],
        [59, 1, 1],
        [16, 1, 1],
        [5, 2, 2],
        [7, 4, 4],
        [3, 8, 8],
        [2, 16, 16],
        [1, 64, 19],
        [1, 16, 1],
        [1, 37, 2],
        [1, 64, 4],
        [1, 48, 8],
    ];
    for _ in cases(850) {
        let (window, channels) = (random_window(random), random.pick(&channels));
        let method = random.pick(&[Method::Direct, Method::Direct, Method::Transposed]);
        check_convolution(random, &window, channels, method, 2e-5);
    }
    let long =
        WindowAxis { input: 320, output: 23, kernel: 300, stride: 1, dilation: 1, pad_begin: 1, pad_end: 1 };
    for channels in [[19, 1, 1], [1, 1, 20]] {
        check_convolution(random, &[long], channels, Method::Direct, 2e-5);
    }
}

#[test]
fn winograd_convolutions_match_naive_ones() {
    check_winograd(None);
}

#[test]
fn winograd_lets_nothing_leak_into_other_windows() {
    let fillers = [-1e9, f32::NAN, -1e4, f32::MIN, f32::INFINITY];
    fillers[..if is_slow() { 1 } else { fillers.len() }]
        .iter()
        .for_each(|&filler| check_winograd(Some(filler)));
}

fn check_winograd(filler: Option<f32>) {
    let (random, method) = (&mut Random(10), Method::Winograd(filler));
    for size in [[4, 4], [1, 129], [43, 3], [9, 18], if is_slow() { [13, 12] } else { [50, 51] }] {
        for channels in [[1, 16, 16], [1, 19, 43]] {
            let axis = |output: usize| {
                let pad = random.below(output.min(2) + 1).min(output / 2 + 1);
                let (input, pad_begin) = ((output + 2).saturating_sub(2 * pad), pad as isize);
                WindowAxis { input, output, kernel: 3, stride: 1, dilation: 1, pad_begin, pad_end: pad_begin }
            };
            let window = size.map(axis);
            // Sums are about 4 in size, so this is about 1e-5 of the layer's scale.
            check_convolution(random, &window, channels, method, 5e-5);
        }
    }
    for kernel in [3, 4, 5, 7, 11] {
        for (output, dilation) in [(130, 3), (131, 1), (128, 50), (if is_slow() { 1 } else { 900 }, 2)] {
            let (input, pad_begin) = (output + random.below(9), random.below(kernel * dilation) as isize - 1);
            let window = [WindowAxis { input, output, kernel, stride: 1, dilation, pad_begin, pad_end: 0 }];
            let channels = random.pick(&[[1, 32, 32], [1, 35, 41]]);
            check_convolution(random, &window, channels, method, 5e-5);
        }
    }
}

#[test]
fn pooling_matches_naive_pooling() {
    let random = &mut Random(9);
    let averages = [true, false].map(|count_padding| Pooling::Average { count_padding });
    for _ in cases(600) {
        let (mut window, channels) = (random_window(random), random.pick(&[0, 1, 1, 3, 8, 27, 50]));
        window.iter_mut().for_each(|axis| axis.pad_end = axis.pad_end.max(0));
        if let ([axis], true) = (&mut window[..], random.flip()) {
            (axis.kernel, axis.stride) = (1 + random.below(30), random.pick(&[1, 1, 2, 9]));
        }
        let pooling = random.pick(&[Pooling::Max, Pooling::Max, Pooling::Sum, averages[0], averages[1]]);
        let [inputs, outputs] = pixels(&window, 2);
        let mut input = random.values(inputs * channels);
        if let Some(value) = input.get_mut(random.below(100)) {
            *value = f32::NAN;
        }
        let sources: Vec<_> = (0..outputs).map(|pixel| taps(&window, false, pixel)).collect();
        let stride = channels + usize::from(window.len() > 1);
        let expected = with_gaps(outputs, channels, stride, |pixel, channel| {
            let values =
                sources[pixel].iter().filter_map(|tap| Some(f64::from(input[tap.0? * channels + channel])));
            let sum: f64 = values.clone().sum();
            match pooling {
                Pooling::Max if !sum.is_nan() => values.fold(f64::NEG_INFINITY, f64::max),
                Pooling::Max | Pooling::Sum => sum,
                Pooling::Average { count_padding: true } => {
                    sum / sources[pixel].iter().filter(|tap| tap.1).count() as f64
                }
                Pooling::Average { .. } => sum / values.count() as f64,
            }
        });
        for kernel in Pool::supported() {
            let output = on_any_threads(kernel, |kernel, executor| {
                let mut output = vec![GAP; expected.len()];
                let (from, to) = (Rows::new(&input, channels), RowsMut::new(&mut output, stride));
                kernel.pool(executor, pooling, [2, channels], &window, from, to);
                output
            });
            assert_close(&output, &expected, 2e-6, &(kernel, pooling, &window));
        }
    }
}
