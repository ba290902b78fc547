"""Writes the codebooks that DequantizePacked's IQ formats are defined by.

The tables are part of the ONNX specification, which has them from ggml (MIT licence, copyright the ggml
authors). They are read from the `onnx` package.
"""

from pathlib import Path

from onnx.reference.ops._gguf_codebooks import CODEBOOKS

ORDER = ["iq2xxs", "iq2xs", "iq2s", "iq3xxs", "iq3s", "iq1s"]
TARGET = Path(__file__).parents[1] / "crates/ops/src/standard/quantize/gguf_codebooks.bin"

if __name__ == "__main__":
    TARGET.write_bytes(b"".join(bytes.fromhex(CODEBOOKS[f"{name}_grid"][3]) for name in ORDER))
