use bytemuck::{cast_slice, cast_slice_mut};

use super::*;
use crate::Source::{Input, Link as After};
use crate::{Binary, Chain, ChainInput, Codes, Elementwise, Link};

/// The rows of `width` elements, with `gap` others between them.
fn with_gaps<T: Copy + Default>(values: &[T], width: usize, gap: usize) -> Vec<T> {
    Vec::from_iter(values.chunks(width)).join(&vec![T::default(); gap][..])
}

#[test]
fn chains_match_their_functions_one_by_one() {
    let random = &mut Random(21);
    for _ in cases(100) {
        let sizes = [random.below(3), random.pick(&[1, 2, 50]), random.pick(&[1, 7, 24, 1500])];
        let (len, varies) = (sizes.iter().product::<usize>(), [(); 3].map(|()| random.flip()));
        let codes = Codes { signed: random.flip(), zero_point: random.next() as u8, scale: 1.0 / 64.0 };
        let own: Vec<usize> = (0..3).map(|axis| if varies[axis] { sizes[axis] } else { 1 }).collect();
        let (x, spread) = (random.values(len), random.values(own.iter().product()));
        let bytes: Vec<u8> = (0..len).map(|_| random.next() as u8).collect();
        let links = vec![
            Link::Binary(Binary::Sub, [Input(1), Input(0)]),
            Link::Unary(Unary::Relu, [After(0)]),
            Link::Quantize(codes, [After(1)]),
            Link::Dequantize(codes, [After(2)]),
            Link::Dequantize(codes, [Input(2)]),
            Link::Binary(Binary::Mul, [After(3), After(4)]),
            Link::Binary(Binary::Add, [After(5), After(0)]),
        ];
        let number = |byte: u8| if codes.signed { f32::from(byte as i8) } else { f32::from(byte) };
        let (zero, highest) = (number(codes.zero_point), if codes.signed { 127.0 } else { 255.0 });
        let element = |index: usize| {
            let at =
                unravel(index, &sizes).iter().zip(&own).fold(0, |outer, (at, size)| outer * size + at % size);
            let difference = spread[at] - x[index];
            let steps = (difference.max(0.0) * 64.0).round_ties_even().min(highest - zero);
            steps / 64.0 * ((number(bytes[index]) - zero) / 64.0) + difference
        };
        let (chain, in_place) = (Chain::new(links).unwrap(), random.flip());
        let whole = |bytes| ChainInput { bytes, varies: [true; 3], stride: None };
        let gap = random.below(3);
        let (apart, bytes) = (with_gaps(&x, sizes[2], gap), with_gaps(&bytes, sizes[2], gap));
        let part = |bytes| ChainInput { stride: (gap > 0).then_some(sizes[2] + gap), ..whole(Some(bytes)) };
        let first = if in_place { whole(None) } else { part(cast_slice(&apart)) };
        let inputs = [first, ChainInput { varies, ..whole(Some(cast_slice(&spread))) }, part(&bytes)];
        for kernel in Elementwise::supported() {
            let output = on_any_threads(kernel, |kernel, executor| {
                let mut output = if in_place { x.clone() } else { vec![GAP; len] };
                kernel.chain(executor, &chain, sizes, &inputs, cast_slice_mut(&mut output));
                output
            });
            assert!(output.into_iter().eq((0..len).map(element)), "{kernel:?} {sizes:?} {varies:?}");
        }
    }
}

#[test]
fn ill_formed_chains_are_refused() {
    let codes = Codes { signed: false, zero_point: 0, scale: 1.0 };
    assert!(Chain::new(Vec::new()).is_none());
    assert!(Chain::new(vec![Link::Unary(Unary::Relu, [After(0)])]).is_none());
    assert!(
        Chain::new(vec![Link::Quantize(codes, [Input(0)]), Link::Unary(Unary::Relu, [After(0)])]).is_none()
    );
}
