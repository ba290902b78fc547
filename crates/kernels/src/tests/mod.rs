//! Every kernel against a naive one, on each instruction set that runs here.
//!
//! These are unit tests because the 16-lane stand-in for AVX-512 exists only in test builds.

mod allocation;
mod attention;
mod chain;
mod conv;
mod elementwise;
mod gemm;
mod integer_conv;
mod integer_result;
mod microkernel;
mod quantized;
mod registry;
mod rows;
mod separable;

use std::sync::LazyLock;

use sardonyx_cpu::Executor;
use sardonyx_target::{InstructionSet, Target};

pub(crate) use self::microkernel::check_microkernel;
pub(crate) use self::registry::check_family;
use crate::cpu::Cpu;
use crate::{Epilogue, Rows, Unary};

/// The handle of any family of kernels.
pub(crate) trait Handle: Copy {
    fn cpu(&mut self) -> &mut Cpu;
}

/// A reproducible source of test data.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        self.0 >> 32
    }

    fn below(&mut self, limit: usize) -> usize {
        self.next() as usize % limit
    }

    fn flip(&mut self) -> bool {
        self.below(2) == 0
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    /// Values between −1 and 1.
    fn values(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| self.next() as i32 as f32 / i32::MAX as f32).collect()
    }
}

/// Whether the tests run under an emulator or valgrind, where they are a hundred times slower.
fn is_slow() -> bool {
    std::env::var_os("SARDONYX_FEWER_CASES").is_some()
}

/// Counts the random cases of a test.
fn cases(all: usize) -> std::ops::Range<usize> {
    0..if is_slow() { all / 8 } else { all }
}

/// Runs a kernel on one thread, and then on three with tiny blocks, and checks that no bit differs.
fn on_any_threads<K: Handle, T: bytemuck::Pod>(
    mut kernel: K,
    run: impl Fn(K, &Executor) -> Vec<T>,
) -> Vec<T> {
    static THREE: LazyLock<Executor> = LazyLock::new(|| Executor::new(3));
    let alone = run(kernel, Executor::serial());
    let tuning = &mut kernel.cpu().tuning;
    (tuning.depth_block, tuning.row_block_bytes, tuning.parallel_products, tuning.parallel_elements) =
        (32, 2048, 1, 1);
    let shared = run(kernel, &THREE);
    assert!(
        bytemuck::cast_slice::<T, u8>(&alone) == bytemuck::cast_slice::<T, u8>(&shared),
        "the division of work shows"
    );
    alone
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f64], tolerance: f64, case: &dyn std::fmt::Debug) {
    assert_eq!(actual.len(), expected.len());
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let same = f64::from(actual) == expected || (actual.is_nan() && expected.is_nan());
        let close = expected.is_finite()
            && (f64::from(actual) - expected).abs() <= tolerance * (1.0 + expected.abs());
        assert!(same || close, "element {index} is {actual}, not {expected}, in {case:?}");
    }
}

/// What fills the gaps between output rows, which must survive.
const GAP: f32 = 77.0;

/// The length of rows that end with their last element.
fn extent(rows: usize, columns: usize, stride: usize) -> usize {
    if rows == 0 || columns == 0 { 0 } else { (rows - 1) * stride + columns }
}

/// An output with gaps, whose elements are given by row and column.
fn with_gaps(rows: usize, columns: usize, stride: usize, element: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    let at =
        |index| if index % stride < columns { element(index / stride, index % stride) } else { GAP.into() };
    (0..extent(rows, columns, stride)).map(at).collect()
}

/// A random epilogue that owns its operands.
struct OwnedEpilogue {
    alpha: f32,
    activation: Unary,
    bias: Option<Vec<f32>>,
    matrices: [Option<Vec<f32>>; 3],
    stride: usize,
}

impl OwnedEpilogue {
    fn new(random: &mut Random, rows: usize, columns: usize) -> Self {
        let stride = columns + random.below(3);
        Self {
            alpha: random.pick(&[1.0, 1.0, -0.5]),
            activation: random.pick(&[
                Unary::Identity,
                Unary::Relu,
                Unary::Silu,
                Unary::Clip { low: -0.5, high: 2.0 },
            ]),
            bias: random.flip().then(|| random.values(columns)),
            matrices: [(); 3].map(|()| random.flip().then(|| random.values(extent(rows, columns, stride)))),
            stride,
        }
    }

    fn borrow(&self) -> Epilogue<'_> {
        let [residual, gate, addend] =
            self.matrices.each_ref().map(|data| Some(Rows::new(data.as_ref()?, self.stride)));
        Epilogue {
            alpha: self.alpha,
            bias: self.bias.as_deref(),
            residual,
            activation: self.activation,
            gate,
            addend,
        }
    }

    fn apply(&self, sum: f64, row: usize, column: usize) -> f64 {
        let operand =
            |index: usize| Some(f64::from(self.matrices[index].as_ref()?[row * self.stride + column]));
        let bias = self.bias.as_ref().map_or(0.0, |bias| f64::from(bias[column]));
        let value = elementwise::exact(
            self.activation,
            f64::from(self.alpha) * sum + bias + operand(0).unwrap_or(0.0),
        );
        value * operand(1).unwrap_or(1.0) + operand(2).unwrap_or(0.0)
    }
}

/// The coordinates of a flat index.
fn unravel(mut index: usize, sizes: &[usize]) -> Vec<usize> {
    let mut coordinates = vec![0; sizes.len()];
    for (coordinate, size) in coordinates.iter_mut().zip(sizes).rev() {
        (*coordinate, index) = (index % size, index / size);
    }
    coordinates
}
