"""The inner modules of `onnxruntime` that programs import from."""
