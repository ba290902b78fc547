//! Exact products of 8-bit matrices.
//!
//! The tile multiplies the bytes as they are wherever that cannot saturate, and otherwise widens them to 16
//! bits. Zero points come off afterwards, times the sums of the rows and of the columns.

pub(crate) mod left;
pub(crate) mod pack;
pub(crate) mod products;
pub(crate) mod requantize;
pub(crate) mod sink;

use sardonyx_cpu::Executor;
use sardonyx_tensor::OutOfMemory;

use self::left::{Left, Source};
use self::pack::{PackedIntegers, Unpacked};
use self::products::{Products, Rights};
use self::sink::{IntegerOutput, Sink};
use super::Quantization;
use crate::epilogue::Epilogue;
use crate::family::{Members, kernel, probe_values};
use crate::gemm::microkernel::Sums;
use crate::view::{Grid, Matrix, RowsMut};

kernel! {
    /// Exact products of `u8` or `i8` matrices. Sums wrap at 32 bits.
    IntegerGemm: "q8_gemm", ["u8", "i8", "i32", "f32"], Members::Microkernels(Sums::I32), scratch: true
}

/// The right-hand side of an integer product.
#[derive(Clone, Copy, Debug)]
pub enum IntegerMatrix<'a> {
    /// Packed beforehand, by the same kernel.
    Packed(&'a PackedIntegers),
    /// Packed as it is needed.
    Plain(Matrix<'a, u8>),
}

/// The operands of an integer product.
#[derive(Clone, Copy, Debug)]
pub struct IntegerProduct<'a> {
    /// The left-hand side.
    pub a: Matrix<'a, u8>,
    /// Its quantisation; a channel is a row.
    pub a_quantization: Quantization<'a>,
    /// The right-hand side.
    pub b: IntegerMatrix<'a>,
    /// Its quantisation; a channel is a column.
    pub b_quantization: Quantization<'a>,
    /// Added to the sums of each column, before any scale.
    pub bias: Option<&'a [i32]>,
}

impl IntegerGemm {
    /// Whether one instruction multiplies bytes into exact sums of 32 bits, so that any weights are as fast as narrow ones.
    pub fn has_byte_dot(self) -> bool {
        self.cpu.has_byte_dot()
    }

    /// Packs a right-hand side that will be used many times.
    pub fn pack(
        self,
        executor: &Executor,
        b: Matrix<u8>,
        signed: bool,
    ) -> Result<PackedIntegers, OutOfMemory> {
        b.check([]);
        PackedIntegers::build(executor, self.cpu, &Unpacked::new(self.cpu, b, signed))
    }

    /// Multiplies the two sides, each less its zero points.
    pub fn multiply(self, executor: &Executor, product: &IntegerProduct, output: IntegerOutput) {
        let (cpu, a, signed) = (self.cpu, product.a, product.b_quantization.signed);
        let (rights, depth, columns) = match product.b {
            IntegerMatrix::Packed(b) => {
                assert!(b.cpu == cpu && b.signed == signed, "the matrix was packed for another product");
                (Rights::Packed(std::slice::from_ref(b)), b.rows, b.column_sums.len())
            }
            IntegerMatrix::Plain(matrix) => {
                matrix.check([]);
                (Rights::Plain(Unpacked::new(self.cpu, matrix, signed)), matrix.rows, matrix.columns)
            }
        };
        assert_eq!(a.columns, depth, "the inner dimensions differ");
        a.check([]);
        let quantizations = [product.a_quantization, product.b_quantization];
        let sink = &Sink::new(cpu, output, [a.rows, columns], quantizations, product.bias);
        let source = Source::Matrix { rows: Grid::new(a.data.as_ptr(), a.row_stride), step: a.column_stride };
        let left = Left { source, rows: a.rows, depth, quantization: product.a_quantization };
        // SAFETY: the operands were just checked.
        unsafe {
            Products { cpu, left, rights, columns, quantization: product.b_quantization, sink }.run(executor)
        }
    }

    fn probe(self) -> Vec<f32> {
        let bytes: Vec<u8> = probe_values(67 * 75).iter().map(|value| value.to_bits() as u8).collect();
        let quantization = Quantization { signed: false, zero_points: &[7], scales: &[0.5] };
        let mut output = vec![0.0; 3 * 7 * 75];
        // Weights of eight, seven and six bits, which between them reach every format.
        for (shift, output) in output.chunks_mut(7 * 75).enumerate() {
            let weights: Vec<u8> = bytes.iter().map(|&byte| (byte as i8 >> shift) as u8 ^ 0x80).collect();
            if let Ok(b) = self.pack(Executor::serial(), Matrix::new(&weights, 67, 75), false) {
                let (a, b) = (Matrix::new(&bytes, 7, 67), IntegerMatrix::Packed(&b));
                let product = IntegerProduct {
                    a,
                    a_quantization: quantization,
                    b,
                    b_quantization: quantization,
                    bias: None,
                };
                let output = IntegerOutput::Float(RowsMut::new(output, 75), &Epilogue::default());
                self.multiply(Executor::serial(), &product, output);
            }
        }
        output
    }
}
