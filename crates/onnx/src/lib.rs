//! The ONNX file format, in and out.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
