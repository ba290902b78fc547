use super::*;
use crate::{
    Codes, IntegerConv, IntegerFilters, IntegerImages, IntegerPixels, Quantization, Quantize, WindowAxis,
};

fn steps(signed: bool, byte: u8, zero_point: u8) -> i64 {
    let value = |byte: u8| if signed { i64::from(byte as i8) } else { i64::from(byte) };
    value(byte) - value(zero_point)
}

#[test]
fn integer_convolutions_are_exact() {
    let random = &mut Random(31);
    for _ in cases(40) {
        let (images, inputs, outputs) =
            (random.below(3), random.pick(&[32, 34, 56]), random.pick(&[1, 16, 37]));
        let window = [(); 2].map(|()| {
            let (input, pad_begin) = (3 + random.below(9), random.below(3));
            let output = input + pad_begin + random.below(3) - 2;
            WindowAxis {
                input,
                output,
                kernel: 3,
                stride: 1,
                dilation: 1,
                pad_begin: pad_begin as isize,
                pad_end: 0,
            }
        });
        // Extremes in any pattern are what make the samples largest.
        let mut bytes = |len: usize| {
            let ends = random.pick(&[None, Some([0, 0xff]), Some([0x7f, 0x80]), Some([0xff, 0xff])]);
            Vec::from_iter((0..len).map(|_| ends.map_or(random.next() as u8, |ends| random.pick(&ends))))
        };
        let sizes = [images, window[0].output, window[1].output];
        let (x, weights, zeros) = (
            bytes(images * window[0].input * window[1].input * inputs),
            bytes(9 * inputs * outputs),
            bytes(outputs + 1),
        );
        let codes = Codes { signed: random.flip(), zero_point: zeros[outputs], scale: 1.0 / 1024.0 };
        let quantization =
            Quantization { signed: random.flip(), zero_points: &zeros[..outputs], scales: &[] };
        let (filters, pixels) =
            (IntegerFilters { bytes: &weights, outputs, quantization }, sizes.iter().product());
        let bias: Vec<i32> = (0..outputs).map(|_| random.below(999) as i32 - 500).collect();
        let scales: Vec<f32> = (0..outputs).map(|_| random.pick(&[0.25, 0.5]) / 256.0).collect();
        let scaled = with_gaps(pixels, outputs, outputs, |pixel, output| {
            let at = unravel(pixel, &sizes);
            let term = |index: usize| {
                let tap = unravel(index, &[inputs, 3, 3]);
                let [y, z] = [0, 1]
                    .map(|axis| (at[1 + axis] + tap[1 + axis]).wrapping_add_signed(-window[axis].pad_begin));
                (y < window[0].input && z < window[1].input).then(|| {
                    let byte = x[((at[0] * window[0].input + y) * window[1].input + z) * inputs + tap[0]];
                    steps(codes.signed, byte, codes.zero_point)
                        * steps(quantization.signed, weights[9 * inputs * output + index], zeros[output])
                })
            };
            let sum = (0..9 * inputs).filter_map(term).sum::<i64>() + i64::from(bias[output]);
            f64::from(sum as f32 * codes.scale * scales[output])
        });
        let epilogue = OwnedEpilogue::new(random, pixels, outputs);
        let finished = with_gaps(pixels, outputs, outputs, |row, at| {
            epilogue.apply(scaled[row * outputs + at], row, at)
        });
        for kernel in IntegerConv::supported() {
            let floats = on_any_threads(|executor| {
                let (filters, bias) = (&kernel.pack(executor, &filters).unwrap(), Some(&bias[..]));
                let images =
                    IntegerImages { images, window, pixels: &x, codes, filters, scales: &scales, bias };
                let mut floats = vec![GAP; scaled.len()];
                kernel.convolve(executor, &images, IntegerPixels::Floats(&mut floats), &Epilogue::default());
                assert_close(&floats, &scaled, 0.0, &(kernel, window));

                let (mut got, mut want) = (vec![0; floats.len()], vec![0; floats.len()]);
                let coarse = Codes { scale: 0.02, ..codes };
                kernel.convolve(executor, &images, IntegerPixels::Floats(&mut floats), &epilogue.borrow());
                kernel.convolve(
                    executor,
                    &images,
                    IntegerPixels::Codes(&mut got, coarse),
                    &epilogue.borrow(),
                );
                Quantize::select().quantize(executor, &coarse.as_lists(), 1, &floats, &mut want);
                assert_eq!(got, want);
                floats
            });
            assert_close(&floats, &finished, 2e-6, &(kernel, window));
        }
    }
}

#[test]
fn filters_are_refused_exactly_when_a_sum_can_need_27_bits() {
    let quantization = Quantization::default();
    // 255·255·516 is the last such product below 2²⁵.
    let weights = |live: usize| Vec::from_iter((0..9 * 64).map(|index| if index < live { 255 } else { 0 }));
    let usable = |bytes: &[u8]| IntegerFilters { bytes, outputs: 1, quantization }.are_usable();
    assert!(usable(&weights(516)) && !usable(&weights(517)));
    let axis =
        WindowAxis { input: 3, output: 1, kernel: 3, stride: 1, dilation: 1, pad_begin: 0, pad_end: 0 };
    for kernel in IntegerConv::supported() {
        let filters = IntegerFilters { bytes: &weights(516), outputs: 1, quantization };
        let filters = &kernel.pack(Executor::serial(), &filters).unwrap();
        for (byte, zero_point, sign) in [(255, 0, 1.0), (0, 255, -1.0)] {
            let (codes, pixels, mut sum) =
                (Codes { signed: false, zero_point, scale: 1.0 }, &[byte; 9 * 64], [0.0]);
            let images = IntegerImages {
                images: 1,
                window: [axis; 2],
                pixels,
                codes,
                filters,
                scales: &[],
                bias: None,
            };
            kernel.convolve(
                Executor::serial(),
                &images,
                IntegerPixels::Floats(&mut sum),
                &Epilogue::default(),
            );
            assert_eq!(sum, [sign * 255.0 * 255.0 * 516.0]);
        }
    }
}
