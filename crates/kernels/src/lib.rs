//! Vector kernels on plain slices.
//!
//! A kernel is a small `Copy` handle, such as [`Gemm`], that exists only for instruction sets that the
//! processor has: `select` gives the best one for a target. Its methods are safe. They panic if lengths and
//! strides disagree, accept empty operands, divide their work among an executor's threads without
//! changing a bit of the result, and allocate nothing once a thread has run them.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
#![warn(missing_docs)]
// Tiles index small arrays by constants, which is what keeps them in registers.
#![allow(clippy::needless_range_loop)]

mod attention;
mod binary;
mod blocking;
mod chain;
mod conv;
mod cpu;
mod doubles;
mod elementwise;
mod epilogue;
mod family;
mod gemm;
mod math;
mod moments;
mod norm;
mod planes;
mod quantized;
mod recurrence;
mod reduce;
mod scratch;
mod simd;
mod softmax;
mod stored;
mod tally;
#[cfg(test)]
mod tests;
mod transpose;
mod unary;
mod view;

pub use attention::{Attention, AttentionSpec, GrowingCache, Heads, KeysAndValues, Mask, TokenSpan};
pub use binary::{Binary, Operand};
pub use blocking::shared_grain;
pub use chain::{Chain, ChainInput, Link, Source};
pub use conv::integer::{IntegerConv, IntegerFilters, IntegerImages, PackedFilters};
pub use conv::pool::{Pool, Pooling};
pub use conv::separable::{After, Before, Stage};
pub use conv::window::WindowAxis;
pub use conv::winograd::WinogradWeights;
pub use conv::{Conv, ConvShape, ConvWeights};
pub use elementwise::Elementwise;
pub use epilogue::Epilogue;
pub use gemm::double::{DoubleGemm, PackedDoubles};
pub use gemm::pack::PackedMatrix;
pub use gemm::siblings::Sibling;
pub use gemm::{BatchAxis, Gemm};
pub use moments::Groups;
pub use norm::{Norm, Normalize};
pub use quantized::block::{BlockGemm, BlockWeights, BlockZeroPoints, PackedBlocks};
pub use quantized::convert::Quantize;
pub use quantized::integer::pack::PackedIntegers;
pub use quantized::integer::requantize::Shortcut;
pub use quantized::integer::sink::IntegerOutput;
pub use quantized::integer::{IntegerGemm, IntegerMatrix, IntegerProduct};
pub use quantized::{Codes, Quantization};
pub use recurrence::{Recurrence, Token};
pub use reduce::{Reduce, Reduction};
pub use scratch::Temporary;
pub use softmax::Softmax;
pub use transpose::{CopyAxis, Transpose};
pub use unary::Unary;
pub use view::{Matrix, Rows, RowsMut};

macro_rules! packed {
    ($($weights:ty),*) => {$(
        impl sardonyx_tensor::Packed for $weights {
            fn packed_bytes(&self) -> Option<usize> {
                Some(self.bytes())
            }

            fn codec() -> Option<sardonyx_tensor::Codec<Self>> {
                sardonyx_tensor::Codec::STORED
            }
        }
    )*};
}
packed!(ConvWeights, PackedBlocks, PackedFilters, PackedIntegers, PackedMatrix);
