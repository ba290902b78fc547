use allocation_counter::measure;
use sardonyx_tensor::{OutOfMemory, TensorError, catch_refusal};

use super::*;
use crate::scratch::Scratch;
use crate::{Attention, AttentionSpec, Conv, ConvShape, Gemm, Heads, Matrix, RowsMut, WindowAxis};

#[test]
fn warm_calls_allocate_nothing_and_return_their_scratch() {
    let (executor, epilogue) = (Executor::serial(), &Epilogue::default());
    let (data, mut output) = (Random(16).values(400 * 32), vec![0.0; 400 * 32]);
    let window =
        [WindowAxis { input: 20, output: 20, kernel: 3, stride: 1, dilation: 1, pad_begin: 1, pad_end: 1 };
            2];
    let weights = [1, 2, 32].map(|groups| {
        let (kernel, ones) = (&[3, 3], &[1, 1]);
        let shape = ConvShape {
            input_channels: 32,
            output_channels: 32,
            groups,
            kernel,
            strides: ones,
            dilations: ones,
            transposed: false,
            output_pixels: None,
        };
        let (conv, weights) = (Conv::select(&Target::host(1)), &data[..32 * 32 * 9 / groups]);
        (
            conv.pack(executor, &shape, weights).unwrap(),
            conv.pack_winograd(executor, &shape, weights).unwrap(),
        )
    });
    let mut run = || {
        let a = Matrix::new(&data, 400, 32);
        Gemm::select(&Target::host(1)).multiply(
            executor,
            &[],
            a.transposed(),
            a,
            RowsMut::new(&mut output, 32),
            epilogue,
        );
        for (direct, sampled) in &weights {
            let (conv, input) = (Conv::select(&Target::host(1)), Rows::new(&data, 32));
            conv.convolve(executor, direct, 1, &window, input, RowsMut::new(&mut output, 32), epilogue);
            if let Some(sampled) = sampled {
                let (output, direct) =
                    (RowsMut::new(&mut output, 32), || Err("ordinary data needs no direct weights"));
                conv.convolve_winograd(executor, sampled, direct, 1, &window, input, output, epilogue)
                    .unwrap();
            }
        }
        for queries in [1, 50] {
            let spec = AttentionSpec {
                batch: 1,
                query_heads: 1,
                key_heads: 1,
                queries,
                keys: 400,
                head_size: 32,
                value_size: 32,
                ..AttentionSpec::default()
            };
            let heads = Heads { data: &data, strides: [0, 0, 32, 1] };
            Attention::select(&Target::host(1)).attend(
                executor,
                &spec,
                (heads, crate::KeysAndValues::Floats([heads; 2])),
                &mut output,
                [0, 0, 32],
            );
        }
        Scratch::<u8>::new(1).ptr()
    };
    let top = run();
    assert_eq!(measure(|| assert_eq!(run(), top)).count_total, 0);
}

#[test]
fn scratch_beyond_the_stack_comes_from_the_heap() {
    let small = Scratch::filled(3, 7u8);
    let allocations = measure(|| {
        let large = Scratch::filled(5 << 20, 9u32);
        // SAFETY: both were filled.
        assert_eq!(unsafe { (*small.ptr().add(2), *large.ptr().add((5 << 20) - 1)) }, (7, 9));
    });
    assert_eq!((allocations.count_total, allocations.count_current), (1, 0));
}

#[test]
fn refused_scratch_unwinds_with_its_size() {
    let refusal = catch_refusal(|| Ok::<_, TensorError>(Scratch::<u8>::new(1 << 60).ptr()));
    let with_slack = (1 << 60) + size_of::<[f32; crate::simd::MAX_LANES]>();
    assert_eq!(refusal, Err(OutOfMemory { bytes: with_slack }.into()));
}
