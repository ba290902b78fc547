//! Operators: a folder per domain, and a file per operator or tight family with its shape rule and kernel.
//!
//! The operators' types are public so that rewrites can ask what a node means without regard to its opset.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
#![forbid(unsafe_code)]

pub mod fused;
pub mod microsoft;
pub mod ml;
pub mod preview;
pub mod standard;
pub mod support;

use sardonyx_ir::ContextBuilder;

/// Adds every built-in dialect to a context.
pub fn register(context: ContextBuilder) -> ContextBuilder {
    context
        .dialect("ai.onnx", 29, standard::register)
        .dialect("ai.onnx.ml", 5, ml::register)
        .dialect("ai.onnx.preview", 1, preview::register)
        .dialect("ai.onnx.preview.training", 1, preview::register_training)
        .dialect("com.microsoft", 1, microsoft::register)
        .dialect(microsoft::nchwc::DOMAIN, 1, microsoft::nchwc::register)
}
