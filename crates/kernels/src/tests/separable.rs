use super::conv::{pixels, sizes};
use super::*;
use crate::{After, Before, Codes, Conv, ConvShape, ConvWeights, Quantize, RowsMut, Stage, WindowAxis};

fn random_axis(random: &mut Random) -> WindowAxis {
    let (input, kernel) = (random.pick(&[1, 5, 14, 41]), random.pick(&[1usize, 2, 3, 3, 5]));
    let (stride, dilation, pad) = (random.pick(&[1, 1, 2, 3]), random.pick(&[1, 1, 2]), random.below(4));
    let output = (input + 2 * pad).saturating_sub((kernel - 1) * dilation).div_ceil(stride);
    WindowAxis { input, output, kernel, stride, dilation, pad_begin: pad as isize, pad_end: pad as isize }
}

/// One convolution, which can be run by itself.
struct Layer {
    window: Vec<WindowAxis>,
    channels: [usize; 2],
    weights: ConvWeights,
    epilogue: OwnedEpilogue,
}

impl Layer {
    fn new(
        random: &mut Random,
        conv: Conv,
        window: Vec<WindowAxis>,
        channels: [usize; 2],
        groups: usize,
    ) -> Self {
        let shape = ConvShape {
            input_channels: channels[0],
            output_channels: channels[1],
            groups,
            kernel: &sizes(&window, |axis| axis.kernel),
            strides: &sizes(&window, |axis| axis.stride),
            dilations: &sizes(&window, |axis| axis.dilation),
            transposed: false,
            output_pixels: None,
        };
        let values =
            random.values(channels[0] * channels[1] / groups * shape.kernel.iter().product::<usize>());
        let weights = conv.pack(Executor::serial(), &shape, &values).unwrap();
        Self {
            epilogue: OwnedEpilogue::new(random, pixels(&window, 2)[1], channels[1]),
            window,
            channels,
            weights,
        }
    }

    fn stage(&self) -> Stage<'_> {
        Stage { weights: &self.weights, epilogue: self.epilogue.borrow() }
    }

    fn apply(&self, conv: Conv, images: usize, x: &[f32]) -> Vec<f32> {
        let mut y = vec![0.0; pixels(&self.window, images)[1] * self.channels[1]];
        let (from, to) = (Rows::new(x, self.channels[0]), RowsMut::new(&mut y, self.channels[1]));
        conv.convolve(
            Executor::serial(),
            &self.weights,
            images,
            &self.window,
            from,
            to,
            &self.epilogue.borrow(),
        );
        y
    }
}

#[test]
fn separable_convolutions_equal_their_separate_steps() {
    let (random, serial) = (&mut Random(22), Executor::serial());
    let codes = Codes { signed: true, zero_point: 3, scale: 0.02 };
    for conv in Conv::supported().flat_map(|conv| cases(80).map(move |_| conv)) {
        let (window, images) = (vec![random_axis(random), random_axis(random)], 1 + random.below(2));
        let ([inputs, outputs], channels) = (pixels(&window, images), random.pick(&[2, 16, 43, 72]));
        let point = |size| WindowAxis {
            input: size,
            output: size,
            kernel: 1,
            stride: 1,
            dilation: 1,
            pad_begin: 0,
            pad_end: 0,
        };
        let expand =
            Layer::new(random, conv, window.iter().map(|axis| point(axis.input)).collect(), [5, channels], 1);
        let project = Layer::new(
            random,
            conv,
            window.iter().map(|axis| point(axis.output)).collect(),
            [channels, 19],
            1,
        );
        let depthwise = Layer::new(random, conv, window.clone(), [channels; 2], channels);

        let (narrow, mut wide) = (random.values(inputs * 5), random.values(inputs * channels));
        let bytes: Vec<u8> = wide.iter().map(|x| x.to_bits() as u8).collect();
        let (start, end) = (random.below(3), random.below(3));
        match start {
            1 => Quantize::select().dequantize(serial, &codes.as_lists(), 1, &bytes, &mut wide),
            2 => wide = expand.apply(conv, images, &narrow),
            _ => {}
        }
        let (mut expected, mut rounded) = (depthwise.apply(conv, images, &wide), vec![0; outputs * channels]);
        Quantize::select().quantize(serial, &codes.as_lists(), 1, &expected, &mut rounded);
        match end {
            1 => expected = rounded.iter().map(|&byte| byte.into()).collect(),
            2 => expected = project.apply(conv, images, &expected),
            _ => {}
        }
        let before =
            [Before::Floats(&wide), Before::Codes(&bytes, codes), Before::Pointwise(&narrow, expand.stage())]
                [start];
        let actual = on_any_threads(|executor| {
            let (mut floats, mut bytes) = (vec![GAP; expected.len()], vec![0; expected.len()]);
            let after = match end {
                0 => After::Floats(&mut floats),
                1 => After::Codes(&mut bytes, codes),
                _ => After::Pointwise(&mut floats, project.stage()),
            };
            conv.convolve_separable(executor, images, &window, before, &depthwise.stage(), after);
            if end == 1 { bytes.into_iter().map(f32::from).collect() } else { floats }
        });
        assert!(actual == expected, "{conv:?} {window:?} {channels} {start} {end}");
    }
}
