//! Checks every kind of output that integer products and convolutions have.

use super::quantized::bytes;
use super::*;
use crate::{Codes, IntegerOutput, RowsMut, Shortcut};

pub(super) fn random_codes(random: &mut Random, scale: f32) -> Codes {
    Codes { signed: random.flip(), zero_point: random.pick(&[0, 3, 0x7f, 0x80, 0xff]), scale }
}

/// How many steps a byte is from the zero point.
pub(super) fn steps(signed: bool, byte: u8, zero_point: u8) -> i64 {
    let value = |byte: u8| if signed { i64::from(byte as i8) } else { i64::from(byte) };
    value(byte) - value(zero_point)
}

fn value(codes: Codes, byte: u8) -> f64 {
    steps(codes.signed, byte, codes.zero_point) as f64 * f64::from(codes.scale)
}

/// The bytes for `value` if it is rounded a little low, and a little high.
fn nearest(codes: Codes, value: f64) -> [u8; 2] {
    [-1e-3, 1e-3].map(|error| {
        let code = (value / f64::from(codes.scale) + error).round()
            - steps(codes.signed, 0, codes.zero_point) as f64;
        if codes.signed { code as i8 as u8 } else { code as u8 }
    })
}

/// A random epilogue, quantisation and shortcut that own their operands.
pub(super) struct OwnedResult {
    size: [usize; 2],
    epilogue: OwnedEpilogue,
    codes: [Codes; 3],
    shortcut: Vec<u8>,
    clip: (f32, f32),
    gap: usize,
}

impl OwnedResult {
    pub fn new(random: &mut Random, rows: usize, columns: usize) -> Self {
        let mut epilogue = OwnedEpilogue::new(random, rows, columns);
        if random.flip() {
            epilogue.matrices = Default::default();
        }
        Self {
            size: [rows, columns],
            epilogue,
            codes: [0.021, 0.013, 0.029].map(|scale| random_codes(random, scale)),
            shortcut: bytes(random, rows * columns),
            clip: random.pick(&[(f32::NEG_INFINITY, f32::INFINITY), (0.0, 2.5)]),
            gap: random.pick(&[0, 0, 1]),
        }
    }

    /// Has `run` give each kind of output, and compares that with the exact `sums`.
    #[track_caller]
    pub fn check<K: Handle>(
        &self,
        kernel: K,
        sums: &[f64],
        scale: impl Fn(usize, usize) -> f32,
        case: &dyn std::fmt::Debug,
        run: impl Fn(K, &Executor, IntegerOutput),
    ) {
        let ([rows, columns], [codes, other, sum]) = (self.size, self.codes);
        let (epilogue, stride) = (&self.epilogue.borrow(), columns + self.gap);
        let integers = on_any_threads(kernel, |kernel, executor| {
            let mut integers = vec![0; sums.len()];
            run(kernel, executor, IntegerOutput::Sums(RowsMut::new(&mut integers, columns)));
            integers
        });
        assert!(integers.into_iter().map(f64::from).eq(sums.iter().copied()), "the sums of {case:?}");

        let scaled = with_gaps(rows, columns, stride, |row, column| {
            self.epilogue.apply(sums[row * columns + column] * f64::from(scale(row, column)), row, column)
        });
        let floats = on_any_threads(kernel, |kernel, executor| {
            let mut floats = vec![GAP; scaled.len()];
            run(kernel, executor, IntegerOutput::Float(RowsMut::new(&mut floats, stride), epilogue));
            floats
        });
        assert_close(&floats, &scaled, 2e-6, case);

        let shortcut =
            Shortcut { rows: Rows::new(&self.shortcut, columns), codes: other, clip: self.clip, sum };
        let [alone, added] = [None, Some(shortcut)].map(|shortcut| {
            on_any_threads(kernel, |kernel, executor| {
                let mut bytes = vec![GAP as u8; scaled.len()];
                run(
                    kernel,
                    executor,
                    IntegerOutput::Quantized(RowsMut::new(&mut bytes, stride), epilogue, codes, shortcut),
                );
                bytes
            })
        });
        for (index, &exact) in scaled.iter().enumerate() {
            let mut allowed = [[GAP as u8; 2]; 2];
            if index % stride < columns {
                let total = value(codes, alone[index])
                    + value(other, self.shortcut[index - index / stride * self.gap]);
                allowed = [
                    nearest(codes, exact),
                    nearest(sum, total.clamp(self.clip.0.into(), self.clip.1.into())),
                ];
            }
            assert!(allowed[0].contains(&alone[index]), "byte {index} of {case:?}");
            assert!(allowed[1].contains(&added[index]), "byte {index} with a shortcut, of {case:?}");
        }
    }
}
