//! Rewrites whose result is standard ONNX, for saving.
