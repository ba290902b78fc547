//! The ONNX file format, in and out.
//!
//! Reading interprets only the fields that a model's structures hold, and leaves each structure a view of
//! the message that it came from. Writing lays the structure over that message. So unknown fields, empty
//! fields, their order and the encodings of tensors all survive, and an unchanged model gives the same bytes.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod data;
mod denotations;
mod foreign;
mod identity;
mod load;
mod ort;
mod read;
mod save;
mod schema;
mod system;
mod text;
mod wire;
mod write;

pub use data::{pack, packed_len, unpack};
pub use denotations::{axis_denotations, denotation};
pub use load::{LoadOptions, external_files, from_text, load, load_bytes, read_tensor, verify_external_data};
pub use ort::read_adapter;
pub use save::{
    ExternalData, SaveOptions, save, to_bytes, to_bytes_inline, to_text, write_atomically, write_tensor,
};

/// How deeply graphs and types may nest in a file, counted together.
pub const MAX_NESTING: usize = 64;
