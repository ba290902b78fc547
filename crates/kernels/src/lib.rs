//! Vector kernels on plain slices, and their registry.
//!
//! A kernel is a small `Copy` handle, such as [`Gemm`], that exists only for instruction sets that the
//! processor has: `select()` gives the best one. Its methods are safe. They panic if lengths and
//! strides disagree, accept empty operands, divide their work among an executor's threads without
//! changing a bit of the result, and allocate nothing once a thread has run them.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
#![warn(missing_docs)]
// Tiles index small arrays by constants, which is what keeps them in registers.
#![allow(clippy::needless_range_loop)]

mod attention;
mod binary;
mod chain;
mod conv;
mod elementwise;
mod epilogue;
mod gemm;
mod isa;
mod math;
mod moments;
mod norm;
mod quantized;
mod reduce;
mod registry;
mod scratch;
mod simd;
mod softmax;
#[cfg(test)]
mod tests;
mod transpose;
mod tuning;
mod unary;
mod view;

pub use attention::{Attention, AttentionSpec, Heads, Mask};
pub use binary::{Binary, Operand};
pub use chain::{Chain, ChainInput, Link, Source};
pub use conv::integer::{IntegerConv, IntegerFilters, IntegerImages, PackedFilters};
pub use conv::pool::{Pool, Pooling};
pub use conv::separable::{After, Before, Stage};
pub use conv::window::WindowAxis;
pub use conv::winograd::WinogradWeights;
pub use conv::{Conv, ConvShape, ConvWeights};
pub use elementwise::Elementwise;
pub use epilogue::Epilogue;
pub use gemm::pack::PackedMatrix;
pub use gemm::{BatchAxis, Gemm};
pub use isa::InstructionSet;
pub use moments::Groups;
pub use norm::{Norm, Normalize};
pub use quantized::block::{BlockGemm, BlockWeights, BlockZeroPoints, PackedBlocks};
pub use quantized::convert::Quantize;
pub use quantized::integer::pack::PackedIntegers;
pub use quantized::integer::requantize::Shortcut;
pub use quantized::integer::sink::IntegerOutput;
pub use quantized::integer::{IntegerGemm, IntegerMatrix, IntegerProduct};
pub use quantized::{Codes, Quantization};
pub use reduce::{Reduce, Reduction};
pub use registry::{Attributes, Counters, KernelId, counting, set_counting};
pub use softmax::Softmax;
pub use transpose::{CopyAxis, Transpose};
pub use tuning::Tuning;
pub use unary::Unary;
pub use view::{Matrix, Rows, RowsMut};

macro_rules! families {
    ($($handle:ident),*) => {
        /// Makes sure that the registry lists every kernel of this crate.
        fn register_all() {
            $($handle::select();)*
        }

        #[cfg(test)]
        const FAMILIES: &[registry::Family] = &[$($handle::FAMILY),*];
    };
}
families!(
    Gemm,
    IntegerGemm,
    BlockGemm,
    Attention,
    Conv,
    IntegerConv,
    Pool,
    Quantize,
    Elementwise,
    Softmax,
    Normalize,
    Reduce,
    Transpose
);
