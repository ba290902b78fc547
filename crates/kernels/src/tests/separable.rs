use super::conv::{pixels, sizes};
use super::*;
use crate::{After, Before, Conv, ConvShape, ConvWeights, RowsMut, Stage, WindowAxis};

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
    let random = &mut Random(22);
    for conv in Conv::supported().flat_map(|conv| cases(80).map(move |_| conv)) {
        let (window, images) = (vec![random_axis(random), random_axis(random)], 1 + random.below(2));
        let (inputs, channels) = (pixels(&window, images)[0], random.pick(&[2, 16, 43, 72]));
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

        let (narrow, expands, projects) = (random.values(inputs * 5), random.flip(), random.flip());
        let wide =
            if expands { expand.apply(conv, images, &narrow) } else { random.values(inputs * channels) };
        let mut expected = depthwise.apply(conv, images, &wide);
        if projects {
            expected = project.apply(conv, images, &expected);
        }
        let before = if expands { Before::Pointwise(&narrow, expand.stage()) } else { Before::Floats(&wide) };
        let actual = on_any_threads(conv, |conv, executor| {
            let mut y = vec![GAP; expected.len()];
            let after =
                if projects { After::Pointwise(&mut y, project.stage()) } else { After::Floats(&mut y) };
            conv.convolve_separable(executor, images, &window, before, &depthwise.stage(), after);
            y
        });
        assert!(actual == expected, "{conv:?} {window:?} {channels} {expands} {projects}");
    }
}
