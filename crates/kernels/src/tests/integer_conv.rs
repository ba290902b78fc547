use super::conv::{pixels, random_window, sizes, taps};
use super::integer_result::{OwnedResult, random_codes, steps};
use super::quantized::{bytes, weight_bytes};
use super::*;
use crate::{
    Codes, ConvShape, IntegerConv, IntegerFilters, IntegerImages, IntegerOutput, Pool, Quantization, RowsMut,
    WindowAxis,
};

/// Extremes in any pattern, which are what make Winograd's samples largest, or else [`bytes`].
fn patterned_bytes(random: &mut Random, len: usize) -> Vec<u8> {
    match random.pick(&[None, None, Some([0, 0xff]), Some([0x7f, 0x80])]) {
        Some(ends) => (0..len).map(|_| random.pick(&ends)).collect(),
        None => bytes(random, len),
    }
}

fn check_convolution(random: &mut Random, window: &[WindowAxis], [groups, ins, outs]: [usize; 3]) {
    let (images, kernel) = (random.pick(&[0, 1, 1, 2, 2]), sizes(window, |axis| axis.kernel));
    let ([inputs, outputs], size, channels) =
        (pixels(window, images), kernel.iter().product::<usize>(), groups * outs);
    let shape = ConvShape {
        input_channels: groups * ins,
        output_channels: channels,
        groups,
        kernel: &kernel,
        strides: &sizes(window, |axis| axis.stride),
        dilations: &sizes(window, |axis| axis.dilation),
        transposed: false,
        output_pixels: None,
    };
    let (x, codes, signed) =
        (patterned_bytes(random, inputs * groups * ins), random_codes(random, 0.011), random.flip());
    let weights = match random.flip() {
        true => weight_bytes(random, channels * ins * size, signed),
        false => patterned_bytes(random, channels * ins * size),
    };
    let zeros =
        if random.flip() { bytes(random, channels) } else { vec![if signed { 0 } else { 0x80 }; channels] };
    let filters = IntegerFilters {
        bytes: &weights,
        quantization: Quantization { signed, zero_points: &zeros, scales: &[] },
    };
    let bias: Vec<i32> = (0..channels).map(|_| random.below(999) as i32 - 500).collect();
    let scales = Vec::from_iter(
        random.values(channels).iter().map(|x| (2.0 + x) / (300 * (1 + ins * size).isqrt()) as f32),
    );

    let mut sums = Vec::new();
    for sources in (0..outputs).map(|pixel| taps(window, false, pixel)) {
        sums.extend((0..channels).map(|output| {
            let term = |index: usize| {
                let byte = x[(sources[index % size].0? * groups + output / outs) * ins + index / size];
                Some(
                    steps(codes.signed, byte, codes.zero_point)
                        * steps(signed, weights[output * ins * size + index], zeros[output]),
                )
            };
            ((0..ins * size).filter_map(term).sum::<i64>() + i64::from(bias[output])) as f64
        }));
    }
    let result = OwnedResult::new(random, outputs, channels);
    for kernel in IntegerConv::supported() {
        let filters = &kernel.pack(&Executor::new(2), &shape, &filters).unwrap();
        let images =
            IntegerImages { images, window, pixels: &x, codes, filters, scales: &scales, bias: Some(&bias) };
        let case = (kernel, window, groups, ins, outs);
        result.check(
            kernel,
            &sums,
            |_, output| codes.scale * scales[output],
            &case,
            |kernel, executor, output| kernel.convolve(executor, &images, output),
        );
    }
}

#[test]
fn integer_convolutions_are_exact() {
    let random = &mut Random(30);
    for _ in cases(120) {
        let (window, groups) = (random_window(random), random.pick(&[1, 1, 1, 2, 6]));
        let channels = [groups, random.pick(&[0, 1, 3, 4, 18, 32, 40]), random.pick(&[0, 1, 2, 4, 16, 37])];
        check_convolution(random, &window, channels);
    }
}

#[test]
fn depthwise_integer_convolutions_are_exact() {
    let random = &mut Random(32);
    for _ in cases(120) {
        let (window, channels) = (random_window(random), random.pick(&[2, 16, 24, 64, 67, 144]));
        check_convolution(random, &window, [channels, 1, 1]);
    }
}

fn square_axis(input: usize, output: usize, pad_begin: usize) -> WindowAxis {
    WindowAxis { input, output, kernel: 3, stride: 1, dilation: 1, pad_begin: pad_begin as isize, pad_end: 0 }
}

#[test]
fn integer_convolutions_that_suit_winograd_are_exact() {
    let random = &mut Random(31);
    for _ in cases(32) {
        let window = [(); 2].map(|()| {
            let (input, pad) = (3 + random.below(9), random.below(3));
            square_axis(input, input + pad + random.below(3) - 2, pad)
        });
        let channels = [1, random.pick(&[32, 34, 56]), random.pick(&[32, 37])];
        check_convolution(random, &window, channels);
    }
}

#[test]
fn winograd_is_refused_exactly_when_a_sum_can_need_27_bits() {
    let shape = ConvShape {
        input_channels: 64,
        output_channels: 32,
        groups: 1,
        kernel: &[3, 3],
        strides: &[1, 1],
        dilations: &[1, 1],
        transposed: false,
        output_pixels: None,
    };
    // 255·255·516 is the last such product below 2²⁵.
    for (kernel, live) in IntegerConv::supported().flat_map(|kernel| [(kernel, 516), (kernel, 517)]) {
        let bytes = &Vec::from_iter((0..32 * 576).map(|index| if index % 576 < live { 255 } else { 0 }));
        let filters = IntegerFilters { bytes, quantization: Quantization::default() };
        let filters = &kernel.pack(Executor::serial(), &shape, &filters).unwrap();
        assert_eq!(filters.is_winograd(), live == 516 && !kernel.cpu.has_byte_dot());
        for (byte, zero_point, sign) in [(255, 0, 1), (0, 255, -1)] {
            let (codes, window) =
                (Codes { signed: false, zero_point, scale: 1.0 }, &[square_axis(3, 1, 0); 2]);
            let images = IntegerImages {
                images: 1,
                window,
                pixels: &[byte; 576],
                codes,
                filters,
                scales: &[],
                bias: None,
            };
            let mut sums = [0; 32];
            kernel.convolve(Executor::serial(), &images, IntegerOutput::Sums(RowsMut::new(&mut sums, 32)));
            assert_eq!(sums, [sign * 255 * 255 * live; 32]);
        }
    }
}

#[test]
fn the_largest_byte_of_each_window_is_found() {
    let random = &mut Random(33);
    for case in cases(100) {
        let long = WindowAxis { kernel: 300, ..square_axis(302, 3, 0) };
        let window = if case == 0 { vec![long] } else { random_window(random) };
        let (channels, signed, [inputs, outputs]) =
            (random.pick(&[1, 24, 64, 67]), random.flip(), pixels(&window, 2));
        let (x, least) = (bytes(random, inputs * channels), if signed { 0x80 } else { 0 });
        let expected = Vec::from_iter((0..outputs * channels).map(|index| {
            let sources = taps(&window, false, index / channels).into_iter().filter_map(|tap| tap.0);
            let found = sources.map(|pixel| x[pixel * channels + index % channels]);
            found.max_by_key(|&byte| steps(signed, byte, 0)).unwrap_or(least)
        }));
        for kernel in Pool::supported() {
            let largest = on_any_threads(kernel, |kernel, executor| {
                let mut y = vec![GAP as u8; expected.len()];
                kernel.max_of_bytes(executor, signed, [2, channels], &window, &x, &mut y);
                y
            });
            assert_eq!(largest, expected, "{kernel:?} {window:?}");
        }
    }
}
