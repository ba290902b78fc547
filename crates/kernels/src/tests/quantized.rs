use super::gemm::{COLUMNS, ROWS, element, layout};
use super::integer_result::OwnedResult;
use super::*;
use crate::gemm::operands::Format;
use crate::{
    BlockGemm, BlockWeights, BlockZeroPoints, Codes, IntegerGemm, IntegerMatrix, IntegerOutput,
    IntegerProduct, Matrix, Quantization, Quantize, RowsMut,
};

/// Bytes that are often extreme, where a kernel would saturate.
pub(super) fn bytes(random: &mut Random, len: usize) -> Vec<u8> {
    let extreme = random.pick(&[None, None, Some(0x7f), Some(0x80), Some(0xff)]);
    (0..len).map(|_| extreme.unwrap_or(random.next() as u8)).collect()
}

/// Weights of six to eight bits, a few of which may be extreme all the same.
pub(super) fn weight_bytes(random: &mut Random, len: usize, signed: bool) -> Vec<u8> {
    let (shift, rarity) = (random.below(3), random.pick(&[300, 1000]));
    let mut weights = bytes(random, len);
    for weight in &mut weights {
        let value =
            if random.below(rarity) == 0 { random.pick(&[-128, 127]) } else { *weight as i8 >> shift };
        *weight = value as u8 ^ if signed { 0 } else { 0x80 };
    }
    weights
}

struct OwnedQuantization(bool, Vec<u8>, Vec<f32>);

impl OwnedQuantization {
    fn new(random: &mut Random, channels: usize) -> Self {
        let [zeros, scales] = [(); 2].map(|()| random.pick(&[0, 1, channels, channels]));
        Self(
            random.flip(),
            bytes(random, zeros),
            random.values(scales).iter().map(|x| 0.01 + x / 200.0).collect(),
        )
    }

    fn borrow(&self) -> Quantization<'_> {
        Quantization { signed: self.0, zero_points: &self.1, scales: &self.2 }
    }

    fn steps(&self, byte: u8, channel: usize) -> i32 {
        let value = |byte: u8| if self.0 { i32::from(byte as i8) } else { i32::from(byte) };
        value(byte) - value(*self.1.get(channel).or(self.1.first()).unwrap_or(&0))
    }

    fn scale(&self, channel: usize) -> f32 {
        *self.2.get(channel).or(self.2.first()).unwrap_or(&1.0)
    }

    fn quantize(&self, value: f32, channel: usize) -> u8 {
        let code = (value / self.scale(channel)).round_ties_even() - self.steps(0, channel) as f32;
        let code = if value.is_nan() { f32::NEG_INFINITY } else { code };
        if self.0 { code as i8 as u8 } else { code as u8 }
    }
}

#[test]
fn slices_are_quantised_and_dequantised_exactly() {
    let random = &mut Random(13);
    for _ in cases(200) {
        let (channels, inner) = (random.pick(&[1, 3, 70]), random.pick(&[1, 1, 5, 67]));
        let (quantization, len) =
            (OwnedQuantization::new(random, channels), random.below(3) * channels * inner);
        let channel = |index: usize| index / inner % channels;
        let value = |i| match random.below(40) {
            0 => random.pick(&[f32::NAN, 1e30, -1e30]),
            _ => (random.below(1200) as f32 - 600.0) / 2.0 * quantization.scale(channel(i)),
        };
        let values: Vec<f32> = (0..len).map(value).collect();
        let codes: Vec<u8> = (0..len).map(|i| quantization.quantize(values[i], channel(i))).collect();
        let restored: Vec<f32> = (0..len)
            .map(|i| quantization.steps(codes[i], channel(i)) as f32 * quantization.scale(channel(i)))
            .collect();
        let range = [f32::min, f32::max].map(|extreme| values.iter().copied().fold(0.0, extreme));
        for kernel in Quantize::supported() {
            let floats = on_any_threads(kernel, |kernel, executor| {
                let (mut bytes, mut floats) = (vec![0; len], vec![0.0; len]);
                kernel.quantize(executor, &quantization.borrow(), inner, &values, &mut bytes);
                kernel.dequantize(executor, &quantization.borrow(), inner, &codes, &mut floats);
                assert_eq!((&bytes, kernel.range(executor, &values)), (&codes, range.into()));
                floats
            });
            assert_eq!(floats, restored);
        }
    }
}

#[test]
fn values_beside_a_tie_are_quantised_as_by_division() {
    let random = &mut Random(17);
    for case in cases(3000) {
        // Any exponent, and often a mantissa of nearly all ones, whose reciprocal is the least accurate.
        let bits = random.next() as u32 % 0x7f00_0000;
        let scale = f32::from_bits(if case % 3 == 0 { bits | 0x7f_fffc } else { bits });
        let beside = |step: i32, ulps: i32| {
            f32::from_bits(((step as f32 + 0.5) * scale).to_bits().wrapping_add_signed(ulps))
        };
        let mut values: Vec<f32> =
            (-130..130).flat_map(|step| (-2..=2).map(move |ulps| beside(step, ulps))).collect();
        values.extend([f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN_POSITIVE]);
        let code = |value: &f32| ((value / scale).round_ties_even() + 128.0) as u8;
        let (codes, want) =
            (Codes { signed: false, zero_point: 128, scale }, Vec::from_iter(values.iter().map(code)));
        for kernel in Quantize::supported() {
            let mut bytes = vec![0; values.len()];
            kernel.quantize(Executor::serial(), &codes.as_lists(), 1, &values, &mut bytes);
            assert_eq!(bytes, want, "{kernel:?} {scale:e}");
        }
    }
}

#[test]
fn integer_products_are_exact() {
    let random = &mut Random(14);
    for _ in cases(200) {
        let (m, n, k) = (random.pick(&ROWS), random.pick(&COLUMNS), random.pick(&[0, 1, 2, 5, 32, 131]));
        let ((a, a_len), (b, b_len)) = (layout(random, m, k), layout(random, k, n));
        let [qa, qb] = [m, n].map(|channels| OwnedQuantization::new(random, channels));
        let (a_data, b_data) = (bytes(random, a_len), weight_bytes(random, b_len, qb.0));
        let (a, b) = (Matrix { data: &a_data, ..a }, Matrix { data: &b_data, ..b });
        let bias: Option<Vec<i32>> =
            random.flip().then(|| (0..n).map(|_| random.below(999) as i32 - 500).collect());
        let (result, prepack) = (OwnedResult::new(random, m, n), random.flip());
        let sum = |row, column| {
            let terms =
                (0..k).map(|i| qa.steps(element(&a, row, i), row) * qb.steps(element(&b, i, column), column));
            f64::from(terms.sum::<i32>() + bias.as_ref().map_or(0, |bias| bias[column]))
        };
        let sums = with_gaps(m, n, n, sum);
        for kernel in IntegerGemm::supported() {
            let scale = |row, column| qa.scale(row) * qb.scale(column);
            result.check(kernel, &sums, scale, &(kernel, m, n, k), |kernel, executor, output| {
                let packed = kernel.pack(executor, b, qb.0).unwrap();
                let b = if prepack { IntegerMatrix::Packed(&packed) } else { IntegerMatrix::Plain(b) };
                let (a_quantization, b_quantization) = (qa.borrow(), qb.borrow());
                let product = IntegerProduct { a, a_quantization, b, b_quantization, bias: bias.as_deref() };
                kernel.multiply(executor, &product, output)
            });
        }
    }
}

#[test]
fn outliers_do_not_saturate_the_narrow_formats() {
    let (m, n, k) = (9, 40, 404);
    for (usual, narrow) in
        [(32, Format::I8Octets), (-32, Format::I8Octets), (64, Format::I8Quads), (65, Format::I8Pairs)]
    {
        let weights: Vec<i8> =
            (0..k * n).map(|i| if i % 997 == 0 { [127, -128][i % 2] } else { usual }).collect();
        let expected =
            (0..m * n).map(|i| (0..k).map(|depth| 255 * i32::from(weights[depth * n + i % n])).sum::<i32>());
        let (b, signed) = (
            Matrix::new(bytemuck::cast_slice(&weights), k, n),
            Quantization { signed: true, ..Default::default() },
        );
        for kernel in IntegerGemm::supported() {
            let (packed, mut sums) = (kernel.pack(Executor::serial(), b, true).unwrap(), vec![0; m * n]);
            if matches!(
                kernel.id().attributes().instruction_set,
                InstructionSet::Avx2 | InstructionSet::Emulated16
            ) {
                assert_eq!(packed.format, narrow);
            }
            let (a, b) = (Matrix::new(&[255; 9 * 404], m, k), IntegerMatrix::Packed(&packed));
            let product = IntegerProduct {
                a,
                a_quantization: Quantization::default(),
                b,
                b_quantization: signed,
                bias: None,
            };
            kernel.multiply(Executor::serial(), &product, IntegerOutput::Sums(RowsMut::new(&mut sums, n)));
            assert!(sums.into_iter().eq(expected.clone()), "{kernel:?} with weights of {usual}");
        }
    }
}

/// Rounds each block of a row as `multiply_rounded` promises to.
fn round_blocks(row: &[f32], block: usize) -> impl Iterator<Item = f64> {
    row.chunks(block).flat_map(|values| {
        let peak = values.iter().fold(0f32, |peak, value| peak.max(value.abs()));
        values
            .iter()
            .map(move |value| f64::from((value * (127.0 / peak)).round_ties_even()) * f64::from(peak / 127.0))
    })
}

#[test]
fn block_products_match_those_of_dequantised_weights() {
    let random = &mut Random(15);
    for case in cases(200) {
        // These have their sums cut into parts, and more blocks than a vector has lanes.
        let [m, n, k] = match case % 10 {
            3 => random.pick(&[[1, 130, 576], [1, 97, 1000], [3, 40, 4100]]),
            _ => [random.pick(&ROWS[..12]), random.pick(&COLUMNS), random.pick(&[0, 1, 16, 45, 64, 300])],
        };
        let (bits, block) = (random.pick(&[4, 8]), random.pick(&[16, 32, 32, 64, 256]));
        let count = k.div_ceil(block);
        let (codes, zero_codes) =
            (bytes(random, n * count * block * bits / 8), bytes(random, n * (count * bits).div_ceil(8)));
        let scales: Vec<f32> = random.values(n * count).iter().map(|x| x / (1 << bits) as f32).collect();
        let zero_floats = random.values(n * count);
        let zero_points = random.pick(&[
            BlockZeroPoints::Middle,
            BlockZeroPoints::Codes(&zero_codes),
            BlockZeroPoints::Float(&zero_floats),
        ]);
        let code = |bytes: &[u8], column: usize, i: usize| {
            let bytes = &bytes[column * (bytes.len() / n)..];
            f64::from(if bits == 8 { bytes[i] } else { bytes[i / 2] >> (i % 2 * 4) & 15 })
        };
        let weights = with_gaps(n, k, k, |column, i| {
            let zero = match zero_points {
                BlockZeroPoints::Middle => f64::from(1 << (bits - 1)),
                BlockZeroPoints::Codes(zeros) => code(zeros, column, i / block),
                BlockZeroPoints::Float(zeros) => f64::from(zeros[column * count + i / block]),
            };
            (code(&codes, column, i) - zero) * f64::from(scales[column * count + i / block])
        });
        let a = if random.below(4) == 0 { vec![-0.1; m * k] } else { random.values(m * k) };
        let (epilogue, rounded) = (OwnedEpilogue::new(random, m, n), random.flip());
        let seen: Vec<f64> = match rounded {
            true => a.chunks(k.max(1)).flat_map(|row| round_blocks(row, block)).collect(),
            false => a.iter().map(|&x| x.into()).collect(),
        };
        let expected = with_gaps(m, n, n + 1, |row, column| {
            epilogue.apply((0..k).map(|i| seen[row * k + i] * weights[column * k + i]).sum(), row, column)
        });
        let source =
            BlockWeights { depth: k, columns: n, bits, block, codes: &codes, scales: &scales, zero_points };
        for kernel in BlockGemm::supported() {
            let output = on_any_threads(kernel, |kernel, executor| {
                let (b, mut c) = (kernel.pack(executor, &source).unwrap(), vec![GAP; expected.len()]);
                let product = [crate::Sibling::new(&b, RowsMut::new(&mut c, n + 1), epilogue.borrow())];
                match rounded {
                    true => kernel.multiply_rounded(executor, Matrix::new(&a, m, k), product),
                    false => kernel.multiply(executor, Matrix::new(&a, m, k), product),
                }
                c
            });
            assert_close(&output, &expected, 2e-5, &(kernel, m, n, k, bits, block, rounded));
        }
    }
}

#[test]
fn rounded_activations_keep_nan_and_zero() {
    const DEPTH: usize = 640;
    let weights = BlockWeights {
        depth: DEPTH,
        columns: 1,
        bits: 4,
        block: 32,
        codes: &[0x99; DEPTH / 2],
        scales: &[1.0; DEPTH / 32],
        zero_points: BlockZeroPoints::Middle,
    };
    for (kernel, at) in BlockGemm::supported().flat_map(|kernel| [3, 70, 639].map(|at| (kernel, at))) {
        let mut a = [0.0; 3 * DEPTH];
        (a[DEPTH + at], a[2 * DEPTH + at]) = (f32::NAN, f32::INFINITY);
        let (b, mut c) = (kernel.pack(Executor::serial(), &weights).unwrap(), [GAP; 3]);
        let product = crate::Sibling::new(&b, RowsMut::new(&mut c, 1), Epilogue::default());
        kernel.multiply_rounded(Executor::serial(), Matrix::new(&a, 3, DEPTH), [product]);
        assert!(c[0] == 0.0 && c[1].is_nan() && c[2].is_nan(), "{c:?}");
    }
}
