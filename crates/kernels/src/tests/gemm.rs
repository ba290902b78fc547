use sardonyx_tensor::{bf16, f16};

use super::*;
use crate::{BatchAxis, DoubleGemm, Gemm, Matrix, RowsMut};

pub const ROWS: [usize; 14] = [0, 1, 1, 2, 3, 4, 5, 6, 7, 11, 16, 25, 49, 200];
pub const COLUMNS: [usize; 14] = [0, 1, 3, 7, 8, 9, 16, 17, 24, 33, 57, 64, 100, 131];

/// A matrix in a random layout, without its elements, and how many it spans.
pub fn layout<T>(random: &mut Random, rows: usize, columns: usize) -> (Matrix<'static, T>, usize) {
    let (row_stride, column_stride) =
        random.pick(&[(columns, 1), (columns + 3, 1), (1, rows + 1), (2 * columns, 2)]);
    let len =
        if rows * columns == 0 { 0 } else { (rows - 1) * row_stride + (columns - 1) * column_stride + 1 };
    (Matrix { data: &[], rows, columns, row_stride, column_stride }, len)
}

pub fn element<T: Copy>(matrix: &Matrix<T>, row: usize, column: usize) -> T {
    matrix.data[row * matrix.row_stride + column * matrix.column_stride]
}

fn dot(a: Matrix, b: Matrix, row: usize, column: usize) -> f64 {
    (0..a.columns).map(|k| f64::from(element(&a, row, k)) * f64::from(element(&b, k, column))).sum()
}

#[test]
fn products_match_naive_ones_packed_or_not() {
    let random = &mut Random(1);
    for _ in cases(400) {
        let (m, n, k) =
            (random.pick(&ROWS), random.pick(&COLUMNS), random.pick(&[0, 1, 2, 5, 8, 19, 70, 300, 600]));
        let ((a, a_len), (b, b_len)) = (layout(random, m, k), layout(random, k, n));
        let round = random.pick::<fn(f32) -> f32>(&[
            |x| x,
            |x| f16::from_f32(x).into(),
            |x| bf16::from_f32(x).into(),
        ]);
        let (a_data, b_data): (_, Vec<_>) =
            (random.values(a_len), random.values(b_len).into_iter().map(round).collect());
        let (a, b) = (Matrix { data: &a_data, ..a }, Matrix { data: &b_data, ..b });
        let (epilogue, stride) = (OwnedEpilogue::new(random, m, n), n + random.below(3));
        let expected =
            with_gaps(m, n, stride, |row, column| epilogue.apply(dot(a, b, row, column), row, column));
        for kernel in Gemm::supported() {
            let results = [false, true].map(|packed| {
                on_any_threads(kernel, |kernel, executor| {
                    let mut c = vec![GAP; expected.len()];
                    let to = RowsMut::new(&mut c, stride);
                    match packed {
                        true => kernel.multiply_packed(
                            executor,
                            a,
                            &kernel.pack(executor, b).unwrap(),
                            to,
                            &epilogue.borrow(),
                        ),
                        false => kernel.multiply(executor, &[], a, b, to, &epilogue.borrow()),
                    }
                    c
                })
            });
            assert_close(&results[0], &expected, 2e-5, &(kernel, m, n, k));
            assert_eq!(results[0], results[1]);
        }
    }
}

#[test]
fn long_sums_of_few_outputs_are_cut_into_parts() {
    let random = &mut Random(16);
    for [m, n, k] in [[1, 19, 4096], [1, 241, 961], [1, 700, 300], [7, 3, 4501], [13, 33, 6200]] {
        let (a, b, epilogue) = (random.values(m * k), random.values(k * n), OwnedEpilogue::new(random, m, n));
        let (a, b) = (Matrix::new(&a, m, k), Matrix::new(&b, k, n));
        let expected =
            with_gaps(m, n, n + 1, |row, column| epilogue.apply(dot(a, b, row, column), row, column));
        for kernel in Gemm::supported() {
            let packed = kernel.pack(Executor::serial(), b).unwrap();
            let both = on_any_threads(kernel, |kernel, executor| {
                let [mut plain, mut quick] = [(); 2].map(|()| vec![GAP; expected.len()]);
                kernel.multiply(executor, &[], a, b, RowsMut::new(&mut plain, n + 1), &epilogue.borrow());
                kernel.multiply_packed(
                    executor,
                    a,
                    &packed,
                    RowsMut::new(&mut quick, n + 1),
                    &epilogue.borrow(),
                );
                [plain, quick].concat()
            });
            assert_close(&both, &expected.repeat(2), 1e-4, &(kernel, m, n, k));
        }
    }
}

#[test]
fn siblings_give_the_bits_of_separate_products() {
    let (random, depth, widths) = (&mut Random(17), 45, [19, 300, 300, 64]);
    for (kernel, rows) in Gemm::supported().flat_map(|kernel| [(kernel, 1), (kernel, 50)]) {
        let (a, serial) = (random.values(rows * depth), Executor::serial());
        let a = Matrix::new(&a, rows, depth);
        let weights = widths.map(|width| {
            kernel.pack(serial, Matrix::new(&random.values(depth * width), depth, width)).unwrap()
        });
        let silu = Epilogue { activation: Unary::Silu, ..Epilogue::default() };
        let alone = |index: usize, epilogue: &Epilogue| {
            let mut c = vec![GAP; rows * widths[index]];
            kernel.multiply_packed(serial, a, &weights[index], RowsMut::new(&mut c, widths[index]), epilogue);
            c
        };
        let gated = alone(2, &Epilogue { gate: Some(Rows::new(&alone(1, &silu), 300)), ..silu });
        let together = on_any_threads(kernel, |kernel, executor| {
            let mut outputs = [0, 2, 3].map(|index| vec![GAP; rows * widths[index]]);
            let siblings = [0, 2, 3].into_iter().zip(&mut outputs).map(|(index, c)| crate::Sibling {
                gate: (index == 2).then_some((&weights[1], silu)),
                ..crate::Sibling::new(&weights[index], RowsMut::new(c, widths[index]), silu)
            });
            kernel.multiply_siblings(executor, a, siblings);
            outputs.concat()
        });
        assert_eq!(together, [alone(0, &silu), gated, alone(3, &silu)].concat());
    }
}

#[test]
fn batches_broadcast() {
    let (random, [m, n, k]) = (&mut Random(2), [7, 19, 5]);
    let (a, b, epilogue) =
        (random.values(2 * m * k), random.values(3 * k * n), OwnedEpilogue::new(random, 6 * m, n));
    let (a, b) = (Matrix::new(&a, m, k), Matrix::new(&b, k, n));
    let batch = [
        BatchAxis { size: 2, a_stride: m * k, b_stride: 0 },
        BatchAxis { size: 3, a_stride: 0, b_stride: k * n },
    ];
    let expected = with_gaps(6 * m, n, n, |row, column| {
        epilogue.apply(
            dot(a.skip(row / m / 3 * m * k), b.skip(row / m % 3 * k * n), row % m, column),
            row,
            column,
        )
    });
    for kernel in Gemm::supported() {
        let c = on_any_threads(kernel, |kernel, executor| {
            let mut c = vec![GAP; expected.len()];
            kernel.multiply(executor, &batch, a, b, RowsMut::new(&mut c, n), &epilogue.borrow());
            c
        });
        assert_close(&c, &expected, 1e-6, &kernel);
    }
}

#[test]
fn weights_are_narrowed_only_if_all_are_exact() {
    for kernel in Gemm::supported()
        .filter(|kernel| kernel.id().attributes().instruction_set != InstructionSet::Portable)
    {
        for (last, bytes) in
            [(1e30f32.log2().floor().exp2(), 2), (1.0 + 1.0 / 1024.0, 2), (0.1, 4), (f32::NAN, 4)]
        {
            let mut values = vec![0.5; 32 * 32];
            values[32 * 32 - 1] = last;
            assert_eq!(
                kernel.pack(Executor::serial(), Matrix::new(&values, 32, 32)).unwrap().bytes(),
                32 * 32 * bytes
            );
        }
    }
}

#[test]
fn packing_zeroes_subnormal_weights_and_no_others() {
    let least = f32::MIN_POSITIVE;
    for kernel in Gemm::supported() {
        let b = kernel
            .pack(Executor::serial(), Matrix::new(&[least, least / 2.0, -least / 8.0, -least], 1, 4))
            .unwrap();
        let (a, mut c) = ([1.0 / least], [GAP; 4]);
        kernel.multiply_packed(
            Executor::serial(),
            Matrix::new(&a, 1, 1),
            &b,
            RowsMut::new(&mut c, 4),
            &Epilogue::default(),
        );
        assert_eq!(c, [1.0, 0.0, 0.0, -1.0]);
    }
}

#[test]
#[should_panic(expected = "reaches element 3 of a slice of 3")]
fn a_short_operand_is_refused() {
    let (a, b) = (Matrix::new(&[0.0; 4], 2, 2), Matrix::new(&[0.0; 3], 2, 2));
    Gemm::select(&Target::host(1)).multiply(
        Executor::serial(),
        &[],
        a,
        b,
        RowsMut::new(&mut [0.0; 4], 2),
        &Epilogue::default(),
    );
}

#[test]
fn products_of_doubles_keep_their_precision_packed_or_not() {
    let random = &mut Random(41);
    for _ in cases(120) {
        let (m, n, k) = (random.pick(&ROWS), random.pick(&COLUMNS), random.pick(&[0, 1, 2, 5, 19, 70, 601]));
        let ((a, a_len), (b, b_len)) = (layout::<f64>(random, m, k), layout::<f64>(random, k, n));
        let [a_data, b_data] = [a_len, b_len]
            .map(|len| Vec::from_iter(random.values(len).into_iter().map(|x| f64::from(x) / 3.0)));
        let [a, b] = [(a, &a_data), (b, &b_data)].map(|(own, data)| Matrix {
            data,
            rows: own.rows,
            columns: own.columns,
            row_stride: own.row_stride,
            column_stride: own.column_stride,
        });
        for kernel in DoubleGemm::supported() {
            let [plain, packed] = [false, true].map(|packed| {
                on_any_threads(kernel, |kernel, executor| {
                    let mut c = vec![f64::from(GAP); m * n];
                    match packed {
                        true => {
                            kernel.multiply_packed(executor, a, &kernel.pack(executor, b).unwrap(), &mut c)
                        }
                        false => kernel.multiply(executor, &[], a, b, &mut c),
                    }
                    c
                })
            });
            assert_eq!(plain, packed);
            for (index, sum) in plain.into_iter().enumerate() {
                let exact: f64 = (0..k).map(|i| element(&a, index / n, i) * element(&b, i, index % n)).sum();
                assert!((sum - exact).abs() < 1e-13, "{kernel:?} {m} {n} {k}");
            }
        }
    }
}

#[test]
fn a_single_row_or_column_is_made_of_dot_products() {
    let random = &mut Random(42);
    for _ in cases(100) {
        let (lines, k) = (random.pick(&COLUMNS[1..]), random.pick(&[1, 16, 19, 70, 300]));
        let (m, n) = if random.flip() { (1, lines) } else { (lines, 1) };
        let (size, b_stride) = (random.pick(&[1, 1, 5]), random.pick(&[0, n * k]));
        let (a, b) = (random.values(size * m * k), random.values(size * n * k));
        let (a, b) = (Matrix::new(&a, m, k), Matrix::new(&b, n, k).transposed());
        let (batch, epilogue) =
            ([BatchAxis { size, a_stride: m * k, b_stride }], OwnedEpilogue::new(random, size * m, n));
        let expected = with_gaps(size * m, n, n, |row, column| {
            epilogue.apply(
                dot(a.skip(row / m * m * k), b.skip(row / m * b_stride), row % m, column),
                row,
                column,
            )
        });
        for kernel in Gemm::supported() {
            let c = on_any_threads(kernel, |kernel, executor| {
                let mut c = vec![GAP; size * m * n];
                kernel.multiply_by_dots(executor, &batch, a, b, &mut c, &epilogue.borrow());
                c
            });
            assert_close(&c, &expected, 2e-5, &(kernel, m, n, k));
        }
    }
}
