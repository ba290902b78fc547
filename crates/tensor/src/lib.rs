//! Element types, buffers and tensor views.
//!
//! Every tensor is dense and row-major. Types narrower than a byte take one byte per element in memory,
//! with the code in the low bits, as `ml_dtypes` stores them; only files pack them.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
#![warn(missing_docs)]

mod budget;
mod buffer;
mod bytes;
mod destination;
mod dtype;
mod element;
mod error;
mod growing;
mod headroom;
mod lists;
mod mapping;
mod packed;
mod pages;
mod pool;
mod slab;
mod stored;
mod system;
mod tensor;
mod value;
mod view;

pub use budget::{Budget, Charge};
pub use buffer::{ALIGNMENT, Buffer};
pub use bytes::Bytes;
pub use destination::Destination;
pub use dtype::DType;
pub use element::{Element, Item, Text};
pub use error::{OutOfMemory, TensorError};
pub use half::{bf16, f16};
pub use headroom::{catch_refusal, claim, claim_table, copy_text, refuse, try_claim};
pub use lists::{try_collect, try_collect_results, try_filled, try_push, try_reserve, try_with_capacity};
pub use packed::{Codec, Packed};
pub use pages::Pages;
pub use pool::BufferPool;
pub use stored::{Reader, Stored, Writer};
pub use tensor::{Shape, Tensor, TensorBuf, byte_count, element_count};
pub use value::{Map, Opaque, Sequence, Value, ValueRef};
pub use view::{TensorView, TensorViewMut};
